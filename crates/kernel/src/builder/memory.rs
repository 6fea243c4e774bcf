//! Parameters and shared memory, and the loads and stores that reach them.

use tensorlift_core::DType;

use super::{Builder, Operand, Value};
use crate::{
    Param,
    ir::{Memory, Op, Place, Slot, Statement, VECTOR_BYTES},
};

/// Each argument takes 8 of the 4,096 bytes that every CUDA device allows.
const MAX_ARGUMENTS: usize = 512;

/// A buffer or a shared array.
///
/// An index counts elements, and is an i32, u32, i64 or u64. Devices do not check its bounds.
#[derive(Clone, Copy, Debug)]
pub struct Array<'k> {
    builder: &'k Builder,
    memory: Memory,
    dtype: DType,
    writable: bool,
}

/// A parameter that is a fixed number of buffers.
#[derive(Clone, Copy, Debug)]
pub struct ArrayList<'k> {
    list: List<'k>,
    writable: bool,
}

/// A parameter that is a fixed number of scalars.
#[derive(Clone, Copy, Debug)]
pub struct ScalarList<'k>(List<'k>);

#[derive(Clone, Copy, Debug)]
struct List<'k> {
    builder: &'k Builder,
    param: usize,
    dtype: DType,
    count: usize,
}

impl Builder {
    /// Declares the next parameter: a buffer that nothing writes while the kernel runs.
    pub fn input(&self, dtype: DType) -> Array<'_> {
        self.inputs(dtype, 1).only()
    }

    /// Declares the next parameter: a buffer that the kernel may write, and read too.
    pub fn output(&self, dtype: DType) -> Array<'_> {
        self.outputs(dtype, 1).only()
    }

    /// Declares the next parameter: a number.
    pub fn scalar(&self, dtype: DType) -> Value<'_> {
        let param = self.scalars(dtype, 1).0.param;
        self.define(dtype, Op::Scalar(Slot { param, index: None }))
    }

    /// Declares the next parameter: `count` read-only buffers.
    pub fn inputs(&self, dtype: DType, count: usize) -> ArrayList<'_> {
        self.buffers(dtype, false, count)
    }

    /// Declares the next parameter: `count` writable buffers.
    pub fn outputs(&self, dtype: DType, count: usize) -> ArrayList<'_> {
        self.buffers(dtype, true, count)
    }

    /// Declares the next parameter: `count` numbers.
    pub fn scalars(&self, dtype: DType, count: usize) -> ScalarList<'_> {
        ScalarList(self.list(dtype, Param::Scalar { dtype, count }))
    }

    /// An array that the threads of a block share. It starts unwritten, and aligned to 16 bytes.
    pub fn shared(&self, dtype: DType, len: usize) -> Array<'_> {
        let bytes = len.saturating_mul(dtype.size());
        self.require((1..1 << 24).contains(&bytes), || {
            format!("a shared array is not empty and is under 16 MiB, unlike {len} of {dtype}")
        });
        let arrays = &mut self.state.borrow_mut().function.shared_bytes;
        arrays.push(bytes);
        Array { builder: self, memory: Memory::Shared(arrays.len() - 1), dtype, writable: true }
    }

    /// The shared array whose size the launch gives. Every call views the same bytes.
    pub fn dynamic_shared(&self, dtype: DType) -> Array<'_> {
        self.state.borrow_mut().function.has_dynamic_shared = true;
        Array { builder: self, memory: Memory::DynamicShared, dtype, writable: true }
    }

    fn buffers(&self, dtype: DType, writable: bool, count: usize) -> ArrayList<'_> {
        ArrayList { list: self.list(dtype, Param::Buffer { dtype, writable, count }), writable }
    }

    fn list(&self, dtype: DType, param: Param) -> List<'_> {
        let count = param.count();
        let (param, arguments) = {
            let params = &mut self.state.borrow_mut().function.params;
            params.push(param);
            (params.len() - 1, params.iter().map(|p| p.count()).fold(0, usize::saturating_add))
        };
        self.require(count > 0, || format!("parameter {param} is an empty list"));
        self.require(arguments <= MAX_ARGUMENTS, || {
            format!("a kernel takes at most {MAX_ARGUMENTS} arguments, not {arguments}")
        });
        List { builder: self, param, dtype, count }
    }
}

impl<'k> List<'k> {
    fn slot(self, index: impl Operand<'k>) -> Slot {
        let Self { builder, param, count, .. } = self;
        let index = builder.integer("an index", index);
        builder.require(builder.known_bits(index).is_none_or(|bits| bits < count as u64), || {
            format!("an index is outside parameter {param}, a list of {count}")
        });
        Slot { param, index: Some(builder.read(index.cast(DType::U32))) }
    }
}

impl<'k> ArrayList<'k> {
    /// The buffer at `index`, which may differ between threads.
    pub fn at(self, index: impl Operand<'k>) -> Array<'k> {
        self.array(self.list.slot(index))
    }

    fn only(self) -> Array<'k> {
        self.array(Slot { param: self.list.param, index: None })
    }

    fn array(self, slot: Slot) -> Array<'k> {
        let List { builder, dtype, .. } = self.list;
        Array { builder, memory: Memory::Buffer(slot), dtype, writable: self.writable }
    }
}

impl<'k> ScalarList<'k> {
    /// The scalar at `index`, which may differ between threads.
    pub fn at(self, index: impl Operand<'k>) -> Value<'k> {
        self.0.builder.define(self.0.dtype, Op::Scalar(self.0.slot(index)))
    }
}

impl<'k> Array<'k> {
    /// The type of its elements.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The same bytes as elements of another type, to whose size their address must be aligned.
    pub fn view(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Reads one element. A bool is normalised to 0 or 1.
    pub fn load(self, index: impl Operand<'k>) -> Value<'k> {
        self.load_vector(index, 1)[0]
    }

    /// Writes one element.
    pub fn store(self, index: impl Operand<'k>, value: impl Operand<'k>) {
        self.store_vector(index, &[self.builder.operand("a stored value", value, self.dtype)]);
    }

    /// Reads the `lanes` elements from `index` on, in one access.
    ///
    /// `lanes` is a power of two, they fill at most 16 bytes, and their address must be a multiple
    /// of their total size.
    pub fn load_vector(self, index: impl Operand<'k>, lanes: usize) -> Vec<Value<'k>> {
        let place = self.place(index, lanes);
        // A caller that asked for a few lanes too many goes on to use them all.
        let values: Vec<_> =
            (0..lanes.min(1024)).map(|_| self.builder.declare(self.dtype)).collect();
        self.builder.push(Statement::Load(place, values.iter().map(|value| value.id).collect()));
        values
    }

    /// Writes `values` from `index` on, in one access, by the rules of [`Self::load_vector`].
    pub fn store_vector(self, index: impl Operand<'k>, values: &[Value<'k>]) {
        let builder = self.builder;
        builder.require(self.writable, || "a read-only buffer is stored to".into());
        let place = self.place(index, values.len());
        let lanes = values
            .iter()
            .map(|&value| builder.read(builder.operand("a stored value", value, self.dtype)))
            .collect();
        builder.push(Statement::Store(place, lanes));
    }

    /// Copies a vector of a read-only buffer to this shared array, by the rules of
    /// [`Self::load_vector`]. It arrives by the next barrier that is described after it, and until
    /// then no thread may use its place.
    pub(crate) fn stage_vector(
        self,
        index: Value<'k>,
        source: Self,
        from: Value<'k>,
        lanes: usize,
    ) {
        let (from, to) = (source.place(from, lanes), self.place(index, lanes));
        let lanes = (0..lanes).map(|_| self.builder.declare(self.dtype).id).collect();
        self.builder.push(Statement::Stage { from, to, lanes });
    }

    /// Raises one element of a u32 buffer to at least `value`, whatever other threads do to it in
    /// the same way. It orders no other access, so read the result in a later launch.
    pub fn atomic_max(self, index: impl Operand<'k>, value: impl Operand<'k>) {
        let Self { builder, memory, dtype, writable } = self;
        let suits = writable && dtype == DType::U32 && matches!(memory, Memory::Buffer(_));
        builder.require(suits, || "`atomic_max` takes a writable buffer of u32".into());
        let value = builder.read(builder.operand("the value of `atomic_max`", value, dtype));
        builder.push(Statement::AtomicMax(self.place(index, 1), value));
    }

    fn place(self, index: impl Operand<'k>, lanes: usize) -> Place {
        let Self { builder, memory, dtype, .. } = self;
        builder.require(lanes.is_power_of_two() && lanes <= VECTOR_BYTES / dtype.size(), || {
            format!("a vector is a power of two of lanes within 16 bytes, not {lanes} of {dtype}")
        });
        if let Memory::Buffer(Slot { index: Some(id), .. }) = memory {
            builder.read(Value { builder, id, dtype: DType::U32 });
        }
        Place { memory, index: builder.read(builder.integer("an index", index)) }
    }
}
