//! Parameters, addresses, and loads and stores of one instruction each.

use tensorlift_core::DType;

use super::{
    Target,
    printer::{Class, Location, Printer, Register, type_name},
};
use crate::{
    Param,
    ir::{Id, Memory, Place, Slot, VECTOR_BYTES},
};

/// How the lanes of an access lie in registers.
struct Layout {
    class: Class,
    /// The instruction's vector and type suffixes.
    suffix: String,
    lanes_per_register: usize,
}

impl Layout {
    fn of(dtype: DType, lanes: usize) -> Self {
        let bytes = dtype.size() * lanes;
        let register_bytes = bytes.min(dtype.size().max(4));
        let vector = match bytes / register_bytes {
            1 => String::new(),
            registers => format!(".v{registers}"),
        };
        let sign = if lanes == 1 && dtype.is_signed_int() { 's' } else { 'u' };
        Self {
            class: if register_bytes == 8 { Class::B64 } else { Class::B32 },
            suffix: format!("{vector}.{sign}{}", 8 * register_bytes),
            lanes_per_register: register_bytes / dtype.size(),
        }
    }
}

fn register_list(registers: &[Register]) -> String {
    let names: Vec<_> = registers.iter().map(Register::to_string).collect();
    if names.len() == 1 { names.concat() } else { format!("{{{}}}", names.join(", ")) }
}

impl Printer<'_> {
    pub fn scalar(&mut self, slot: Slot, dtype: DType) -> Register {
        let Layout { class, suffix, .. } = Layout::of(dtype, 1);
        let address = self.slot_address(slot);
        let register = self.compute(class, &format!("ld.param{suffix}"), &[&address]);
        self.loaded(register.into(), dtype).register
    }

    pub fn load(&mut self, place: Place, lanes: &[Id]) {
        let dtype = self.dtype(lanes[0]);
        let Layout { class, suffix, lanes_per_register } = Layout::of(dtype, lanes.len());
        let (space, address) = self.address(place, dtype);
        let groups = lanes.chunks(lanes_per_register);
        let registers: Vec<_> = groups.clone().map(|_| self.fresh(class)).collect();
        emit!(self, "ld.{space}{suffix} {}, [{address}]", register_list(&registers));
        for (group, register) in groups.zip(registers) {
            for (position, &lane) in group.iter().enumerate() {
                let location = Location { register, byte: position * dtype.size() };
                let location = self.loaded(location, dtype);
                self.place(lane, location);
            }
        }
    }

    pub fn store(&mut self, place: Place, lanes: &[Id]) {
        let dtype = self.dtype(lanes[0]);
        let Layout { suffix, lanes_per_register, .. } = Layout::of(dtype, lanes.len());
        let registers: Vec<_> =
            lanes.chunks(lanes_per_register).map(|group| self.pack(group)).collect();
        let (space, address) = self.address(place, dtype);
        emit!(self, "st.{space}{suffix} [{address}], {}", register_list(&registers));
    }

    /// An asynchronous copy holds neither registers nor lines of the L1 cache while it is in flight.
    pub fn stage(&mut self, from: Place, to: Place, lanes: &[Id]) {
        let dtype = self.dtype(lanes[0]);
        if dtype.size() * lanes.len() == VECTOR_BYTES && self.try_target(Target::Sm80) {
            let [(_, from), (_, to)] = [from, to].map(|place| self.address(place, dtype));
            // Neighbouring blocks want the rest of the line.
            let hint = if self.try_target(Target::Sm90) { ".L2::128B" } else { "" };
            emit!(self, "cp.async.cg.shared.global{hint} [{to}], [{from}], {VECTOR_BYTES}");
            self.copies_async = true;
        } else {
            self.load(from, lanes);
            self.store(to, lanes);
        }
    }

    pub fn barrier(&mut self) {
        if self.copies_async {
            emit!(self, "cp.async.wait_all");
        }
        emit!(self, "bar.sync 0");
    }

    pub fn atomic_max(&mut self, place: Place, value: Id) {
        let value = self.read(value);
        let (space, address) = self.address(place, DType::U32);
        emit!(self, "red.{space}.max.u32 [{address}], {value}");
    }

    fn loaded(&mut self, location: Location, dtype: DType) -> Location {
        if dtype == DType::Bool { self.is_nonzero(location, dtype).into() } else { location }
    }

    /// A register that holds `lanes` side by side from its lowest byte.
    fn pack(&mut self, lanes: &[Id]) -> Register {
        let location = self.gather(lanes);
        self.shift_down(location)
    }

    /// Brings lanes together by halves, leaving alone those that are neighbours already.
    fn gather(&mut self, lanes: &[Id]) -> Location {
        let dtype = self.dtype(lanes[0]);
        match *lanes {
            [lane] if dtype == DType::Bool => return self.cast(lane, DType::U8),
            [lane] => return self.location(lane),
            _ => {}
        }
        let (low, high) = lanes.split_at(lanes.len() / 2);
        let bytes = dtype.size() * low.len();
        let (low, high) = (self.gather(low), self.gather(high));
        if low.register == high.register && low.byte + bytes == high.byte {
            return low;
        }
        if let Some(pair) = self.round_pair([low, high], bytes) {
            return pair.into();
        }
        let digit = |n: usize| n % bytes + if n < bytes { low.byte } else { 4 + high.byte };
        self.pick_bytes(low.register, high.register, [0, 1, 2, 3].map(digit)).into()
    }

    fn slot_address(&mut self, Slot { param, index }: Slot) -> String {
        let Some(index) = index else { return format!("[param{param}]") };
        if let Some(index) = self.known(index) {
            return format!("[param{param}+{}]", 8 * index);
        }
        let base = self.compute(Class::B64, "mov.u64", &[&format_args!("param{param}")]);
        format!("[{}]", self.offset(base, index, 8))
    }

    /// The state space of an access, and its address there.
    fn address(&mut self, place: Place, dtype: DType) -> (&'static str, Register) {
        let mut shared = |name: String| ("shared", self.compute(Class::B32, "mov.u32", &[&name]));
        let (space, base) = match place.memory {
            Memory::Shared(array) => shared(format!("shared{array}")),
            Memory::DynamicShared => shared("dynamic_shared".into()),
            Memory::Buffer(slot) => {
                let writable =
                    matches!(self.param(slot.param), Param::Buffer { writable: true, .. });
                (if writable { "global" } else { "global.nc" }, self.scalar(slot, DType::U64))
            }
        };
        (space, self.offset(base, place.index, dtype.size()))
    }

    /// `base + index * size`, at the width of `base`.
    fn offset(&mut self, base: Register, index: Id, size: usize) -> Register {
        let (dtype, mut index) = (self.dtype(index), self.read(index));
        let opcode = match (base.class, index.class) {
            (Class::B64, Class::B64) => {
                let bytes = self.compute(Class::B64, "shl.b64", &[&index, &size.ilog2()]);
                return self.compute(Class::B64, "add.s64", &[&base, &bytes]);
            }
            (Class::B64, _) => format!("mad.wide.{}", type_name(dtype)),
            _ => {
                index = self.resize(index, dtype, DType::U32);
                "mad.lo.s32".into()
            }
        };
        self.compute(base.class, &opcode, &[&index, &size, &base])
    }
}
