use tensorlift_core::DType::{U8, U32};
use tensorlift_kernel::{Array, Builder, Value};

use crate::support::{Arg, Launch, blocks, buffer};

#[track_caller]
fn assert_fails(ran: Result<(), String>, expected: &str) {
    let error = ran.unwrap_err();
    assert!(error.contains(expected), "{error}");
}

/// Runs two blocks of four threads, with a global and a shared array of eight u32.
fn run(
    describe: impl for<'k> FnOnce(&'k Builder, Array<'k>, Array<'k>, Value<'k>),
) -> Result<(), String> {
    blocks(2, 4).run([buffer(&mut [0u128; 2])], |k| {
        describe(k, k.output(U32), k.shared(U32, 8), k.thread_id(0));
    })
}

#[test]
fn accesses_stay_in_bounds() {
    let expected = "thread 3: store to parameter 0: 4 bytes at offset 32 are out of bounds";
    assert_fails(run(|_, global, _, t| global.store(t + 5, 1)), expected);
    assert_fails(run(|_, global, _, _| _ = global.load(-1)), "out of bounds");
    assert_fails(run(|_, global, _, _| _ = global.load(1u64 << 62)), "out of bounds");
    assert_fails(run(|_, _, shared, _| shared.store(8, 1)), "out of bounds");
    assert_fails(run(|k, _, _, _| k.dynamic_shared(U8).store(0, 1)), "out of bounds");
    let past_the_list =
        blocks(1, 2).run([Arg::Scalar(0)], |k| _ = k.scalars(U8, 1).at(k.thread_id(0)));
    assert_fails(past_the_list, "index 1 is outside parameter 0");
}

#[test]
fn accesses_are_aligned() {
    assert_fails(run(|_, global, _, _| _ = global.load_vector(2, 4)), "misaligned");
    assert_fails(run(|_, _, shared, t| shared.store_vector(1, &[t, t])), "misaligned");
    let mut words = [0u32; 2];
    let odd = Arg::Buffer(&mut bytemuck::bytes_of_mut(&mut words)[1..]);
    assert_fails(blocks(1, 1).run([odd], |k| _ = k.input(U8).view(U32).load(0)), "misaligned");
}

#[test]
fn barriers_are_reached_by_all_or_none() {
    assert_fails(run(|k, _, _, t| k.when(t.lt(3), || k.barrier())), "only 3 of 4 threads");
    assert_fails(run(|k, _, _, t| k.repeat(0, t + 1, 1, |_| k.barrier())), "only 3 of 4 threads");
    run(|k, _, _, _| k.when(k.block_id(0).eq(1), || k.barrier())).unwrap();
}

#[test]
fn each_block_starts_with_unwritten_shared_memory() {
    let ran = run(|k, _, shared, t| {
        k.when(k.block_id(0).eq(0), || shared.store(t, t));
        shared.load(t);
    });
    assert_fails(ran, "block [1, 0, 0]: thread 0: load from shared array 0: byte 0 is unwritten");
}

#[test]
fn a_missing_barrier_is_a_race() {
    let exchange = |barriers: [bool; 2]| {
        run(|k, _, shared, t| {
            shared.store(t, t);
            barriers[0].then(|| k.barrier());
            let neighbour = shared.load(t ^ 1);
            barriers[1].then(|| k.barrier());
            shared.store(t, neighbour);
        })
    };
    exchange([true, true]).unwrap();
    assert_fails(exchange([false, true]), "a race: another thread wrote");
    assert_fails(exchange([true, false]), "a race: another thread read");
    assert_fails(run(|_, _, shared, t| shared.store(0, t)), "a race: another thread wrote");
    run(|_, _, shared, _| shared.store(0, 7)).unwrap();
}

#[test]
fn a_loop_advances() {
    assert_fails(run(|k, _, _, t| k.repeat(0, 9, t, |_| ())), "step is not positive");
}

#[test]
fn a_launch_suits_its_kernel() {
    assert_fails(blocks(1, 1).run([], |k| _ = k.scalars(U8, 2)), "takes 2 arguments, not 0");
    assert_fails(blocks(1, 1).run([Arg::Scalar(0)], |k| _ = k.input(U8)), "parameter 0 is Buffer");
    assert_fails(blocks(1, 8).run([], |k| k.block_size([4, 1, 1])), "declares blocks of [4, 1, 1]");
    assert_fails(blocks(0, 1).run([], |_| ()), "is empty");
    assert_fails(
        Launch { block: [32, 33, 1], ..blocks(1, 1) }.run([], |_| ()),
        "1 to 1024 threads",
    );
}
