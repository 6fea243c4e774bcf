use tensorlift_core::DType::{self, Bool, F16, I8, I32, U8, U32};
use tensorlift_kernel::{Kernel, Param};

use crate::support::{Arg, Launch, blocks, buffer};

#[test]
fn vectors_of_every_dtype_pass_through_each_kind_of_memory() {
    let mut rng = fastrand::Rng::with_seed(3);
    for dtype in DType::ALL {
        for lanes in [1, 2, 4, 8, 16].into_iter().filter(|lanes| lanes * dtype.size() <= 16) {
            let (mut source, mut out) = ([rng.u128(..), rng.u128(..) << 16], [0u128; 2]);
            let threads = 32 / dtype.size() / lanes;
            let launch = Launch { dynamic_shared_bytes: 32, ..blocks(1, threads as u32) };
            let ran = launch.run([buffer(&mut source), buffer(&mut out)], |k| {
                let (source, out) = (k.input(dtype), k.output(dtype));
                let (fixed, dynamic) = (k.shared(U8, 32).view(dtype), k.dynamic_shared(dtype));
                let own = k.thread_id(0) * lanes;
                let mirrored = -own + (threads - 1) * lanes;
                fixed.store_vector(own, &source.load_vector(own, lanes));
                k.barrier();
                let mut values = fixed.load_vector(mirrored, lanes);
                values.reverse();
                dynamic.store_vector(own, &values);
                out.store_vector(own, &dynamic.load_vector(own, lanes));
            });
            ran.unwrap();
            let normalise = |&byte: &u8| if dtype == Bool { u8::from(byte != 0) } else { byte };
            let reversed = bytemuck::bytes_of(&source).chunks(dtype.size()).rev().flatten();
            let expected: Vec<_> = reversed.map(normalise).collect();
            assert_eq!(bytemuck::bytes_of(&out), expected, "{lanes} of {dtype}");
        }
    }
}

#[test]
fn each_thread_picks_from_lists_of_arguments() {
    let (mut a, mut b, mut first, mut second) = ([10, 11], [20, 21], [0; 2], [0; 2]);
    let [a_arg, b_arg, first_arg, second_arg] =
        [&mut a, &mut b, &mut first, &mut second].map(|x| buffer::<i32>(x));
    let args = [a_arg, b_arg, Arg::Scalar(0xaaff), Arg::Scalar(3), first_arg, second_arg];
    let ran = blocks(2, 5).run(args, |k| {
        let (sources, factors, outs) = (k.inputs(I32, 2), k.scalars(I8, 2), k.outputs(I32, 2));
        let (thread, block) = (k.thread_id(0), k.block_id(0));
        k.when(thread.lt(2), || {
            let product = sources.at(thread).load(block) * factors.at(thread).cast(I32);
            outs.at(block).store(thread, product);
        });
    });
    ran.unwrap();
    assert_eq!([first, second], [[-10, 60], [-11, 63]]);
}

#[test]
fn a_kernel_describes_its_launch() {
    fn shareable(kernel: Kernel) -> impl Clone + Send + Sync + std::fmt::Debug + 'static {
        kernel
    }
    let kernel = Kernel::build("described", |k| {
        k.block_size([8, 4, 1]);
        let _ = (k.inputs(F16, 64), k.scalar(U32), k.output(U8), k.shared(U8, 3), k.shared(U32, 8));
    })
    .unwrap();
    let params = [
        Param::Buffer { dtype: F16, writable: false, count: 64 },
        Param::Scalar { dtype: U32, count: 1 },
        Param::Buffer { dtype: U8, writable: true, count: 1 },
    ];
    assert_eq!((kernel.name(), kernel.params()), ("described", &params[..]));
    assert_eq!((kernel.block_size(), kernel.static_shared_bytes()), (Some([8, 4, 1]), 48));
    shareable(kernel);
}
