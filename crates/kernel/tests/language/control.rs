use tensorlift_core::DType::{I32, U32, U64};

use crate::support::{Launch, blocks, buffer, evaluate};

#[test]
fn threads_branch_and_loop_independently() {
    let rows: Vec<_> = (0..600).map(|n| [n % 41]).collect();
    let sums = evaluate(U32, &rows, |[n]| {
        let k = n.builder();
        let sum = k.variable(1000u32);
        let before = sum.get();
        k.repeat(0, n, 3, |i| {
            k.if_else(
                (i & 1).eq(0),
                || k.repeat(i, n, i + 1, |j| sum.set(sum.get() + j)),
                || sum.set(sum.get() * 2),
            );
        });
        sum.get() - before
    });
    for ([n], found) in rows.into_iter().zip(sums) {
        let step = |sum, i| match i % 2 {
            0 => sum + (i..n).step_by(i as usize + 1).sum::<u64>(),
            _ => sum * 2,
        };
        assert_eq!(found, (0..n).step_by(3).fold(1000, step) - 1000);
    }
}

#[test]
fn a_counter_stops_before_it_would_wrap() {
    let trips = |dtype, bounds| {
        evaluate(dtype, &[bounds], |[start, end]| {
            let trips = start.builder().variable(0u32);
            start.builder().repeat(start, end, 1 << 30, |_| trips.set(trips.get() + 1));
            trips.get()
        })[0]
    };
    assert_eq!(trips(U32, [5, 0xffff_ffff]), 4);
    assert_eq!(trips(I32, [0x8000_0000, 0x7fff_ffff]), 4);
    assert_eq!(trips(I32, [0, 0xffff_ffff]), 0);
    assert_eq!(trips(U64, [u64::MAX - 1, u64::MAX]), 1);
}

#[test]
fn every_thread_of_a_3d_launch_has_its_own_position() {
    let mut out = [[0u64; 3]; 8 * 9 * 10];
    let launch = Launch { grid: [2, 3, 5], block: [4, 3, 2], dynamic_shared_bytes: 0 };
    let ran = launch.run([buffer(&mut out)], |k| {
        let (out, ids) = (k.output(U64), [0, 1, 2].map(|axis| k.global_id(axis)));
        let flat = (ids[2] * k.global_dim(1) + ids[1]) * k.global_dim(0) + ids[0];
        for (axis, id) in ids.into_iter().enumerate() {
            out.store(flat * 3 + axis, id);
        }
    });
    ran.unwrap();
    for (flat, ids) in (0..).zip(out) {
        assert_eq!(ids, [flat % 8, flat / 8 % 9, flat / 72]);
    }
}

#[test]
fn barriers_in_a_loop_order_a_reduction() {
    let (mut numbers, mut sums) = ((0..192).collect::<Vec<u32>>(), [0u32; 3]);
    let ran = blocks(3, 64).run([buffer(&mut numbers), buffer(&mut sums)], |k| {
        k.block_size([64, 1, 1]);
        let (numbers, sums, partial) = (k.input(U32), k.output(U32), k.shared(U32, 64));
        let thread = k.thread_id(0);
        partial.store(thread, numbers.load(k.global_id(0)));
        k.repeat(1, 7, 1, |round| {
            k.barrier();
            let half = k.block_dim(0) >> round;
            k.when(thread.lt(half), || {
                partial.store(thread, partial.load(thread) + partial.load(thread + half));
            });
        });
        k.when(thread.eq(0), || sums.store(k.block_id(0), partial.load(0)));
    });
    ran.unwrap();
    assert_eq!(sums, [0, 64, 128].map(|first| (first..first + 64).sum()));
}
