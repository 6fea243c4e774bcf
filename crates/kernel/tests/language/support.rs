use bytemuck::Pod;
use tensorlift_core::DType;
use tensorlift_kernel::{
    Builder, Kernel, Value,
    interpret::{self, Argument},
};

/// An argument that keeps its memory borrowed.
pub enum Arg<'a> {
    Buffer(&'a mut [u8]),
    Scalar(u64),
}

pub fn buffer<T: Pod>(elements: &mut [T]) -> Arg<'_> {
    Arg::Buffer(bytemuck::cast_slice_mut(elements))
}

pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: usize,
}

pub fn blocks(count: u32, threads: u32) -> Launch {
    Launch { grid: [count, 1, 1], block: [threads, 1, 1], dynamic_shared_bytes: 0 }
}

impl Launch {
    pub fn run<const N: usize>(
        self,
        mut args: [Arg<'_>; N],
        describe: impl FnOnce(&Builder),
    ) -> Result<(), String> {
        let kernel = Kernel::build("test", describe).unwrap();
        let arguments = args.each_mut().map(|arg| match arg {
            Arg::Buffer(bytes) => {
                Argument::Buffer { start: bytes.as_mut_ptr(), bytes: bytes.len() }
            }
            Arg::Scalar(bits) => Argument::Scalar(*bits),
        });
        // SAFETY: each buffer is borrowed exclusively until this returns.
        unsafe {
            interpret::run(&kernel, self.grid, self.block, self.dynamic_shared_bytes, &arguments)
        }
    }
}

/// Applies `f` to each row of `dtype` operands. Operands and results are the low bits of a `u64`.
pub fn evaluate<const N: usize>(
    dtype: DType,
    rows: &[[u64; N]],
    f: impl for<'k> FnOnce([Value<'k>; N]) -> Value<'k>,
) -> Vec<u64> {
    let (mut operands, mut results) = (rows.concat(), vec![0; rows.len()]);
    let args = [buffer(&mut operands), buffer(&mut results)];
    let ran = blocks(rows.len().div_ceil(256) as u32, 256).run(args, |k| {
        let (input, output, row) = (k.input(dtype), k.output(DType::U64), k.global_id(0));
        k.when(row.lt(rows.len()), || {
            let result = f(std::array::from_fn(|n| input.load((row * N + n) * (8 / dtype.size()))));
            output.view(result.dtype()).store(row * (8 / result.dtype().size()), result);
        });
    });
    ran.unwrap();
    results
}
