//! The caching pool.

use std::thread;

use tensorlift::{DeviceKind, ErrorKind, HostBuffer};

use crate::{Subject, assert_fails, support::*};

crate::tests![
    counts_live_reserved_and_peak,
    small_blocks_do_not_strand_a_large_one,
    impossible_sizes_are_refused,
    trim_gives_memory_back,
    a_stream_reuses_its_own_blocks_at_once,
    waits_for_blocks_in_flight_before_giving_up,
    waits_for_pinned_memory_in_flight_before_giving_up,
    a_cap_can_be_used_to_the_last_byte,
    a_held_stream_delays_only_requests_that_need_it
];

fn counts_live_reserved_and_peak(subject: &Subject) {
    let device = subject.open_pooled();
    let stream = device.stream().unwrap();
    let (big, small) = (stream.zeros::<u8>(10 * MIB).unwrap(), stream.zeros::<u8>(MIB).unwrap());
    let share = small.slice(..1).unwrap();
    drop((big, small));
    let stats = device.pool().stats();
    assert_eq!((stats.live, stats.peak_live), (MIB, 11 * MIB));
    assert!(stats.reserved >= 11 * MIB && stats.peak_reserved == stats.reserved);
    drop(share);
    assert_eq!(device.pool().stats().live, 0);
}

fn small_blocks_do_not_strand_a_large_one(subject: &Subject) {
    let device = subject.open_pooled();
    let stream = device.stream().unwrap();
    device.pool().set_cap(256 * MIB);
    stream.fill(&stream.zeros::<u8>(160 * MIB).unwrap(), 1).unwrap();
    let _kept = [(); 4].map(|()| stream.zeros::<u8>(4 * MIB).unwrap());
    stream.zeros::<u8>(160 * MIB).unwrap();
    assert!(device.pool().stats().peak_reserved <= 256 * MIB);
}

fn impossible_sizes_are_refused(subject: &Subject) {
    let device = subject.open();
    let stream = device.stream().unwrap();
    let kept = stream.upload_slice(&[1, 2, 3]).wait().unwrap();
    // The second time, it is the driver that refuses.
    for cap in [device.pool().stats().cap, usize::MAX] {
        device.pool().set_cap(cap);
        assert_fails!(stream.zeros::<u8>(1 << 50), ErrorKind::OutOfMemory { requested, .. } if *requested == 1 << 50);
    }
    let error = stream.zeros::<u32>(usize::MAX / 2).unwrap_err();
    assert!(
        matches!(error.kind(), ErrorKind::SizeOverflow { element_size: 4, len } if *len == usize::MAX / 2)
    );
    assert_eq!((error.device(), error.operation()), (Some(device.id()), "allocate"));
    assert_eq!(contents(&stream, &kept), [1, 2, 3]);
    assert_eq!(contents(&stream, &stream.upload_slice(&[4]).wait().unwrap()), [4]);
}

fn trim_gives_memory_back(subject: &Subject) {
    let device = subject.open_pooled();
    let stream = device.stream().unwrap();
    stream.fill(&stream.zeros::<u8>(64 * MIB).unwrap(), 1).unwrap();
    assert_eq!(device.pool().stats().reserved, 64 * MIB);
    let free_before = device.memory().unwrap().free;
    device.pool().trim();
    assert_eq!(device.pool().stats().reserved, 0);
    // The host's free memory moves for too many other reasons.
    if let (Some(before), DeviceKind::DiscreteGpu) = (free_before, device.kind()) {
        assert!(device.memory().unwrap().free.unwrap() >= before + 64 * MIB);
    }
}

fn a_stream_reuses_its_own_blocks_at_once(subject: &Subject) {
    let device = subject.open_pooled();
    let (stream, other) = (device.stream().unwrap(), device.stream().unwrap());
    let _gate = stream.hold().unwrap();
    for _ in 0..20 {
        stream.fill(&stream.zeros::<u8>(16 * MIB).unwrap(), 1).unwrap();
    }
    assert_eq!(device.pool().stats().reserved, 16 * MIB);
    let fresh = other.zeros::<u8>(16 * MIB).unwrap();
    assert_eq!(
        contents(&other, &fresh.slice(..4).unwrap()),
        [0; 4],
        "another stream must not wait for that block"
    );
}

fn waits_for_blocks_in_flight_before_giving_up(subject: &Subject) {
    let device = subject.open_pooled();
    let (held, other) = (device.stream().unwrap(), device.stream().unwrap());
    device.pool().set_cap(48 * MIB);
    let gate = held.hold().unwrap();
    held.fill(&held.zeros::<u8>(32 * MIB).unwrap(), 1).unwrap();
    let asking = thread::spawn(move || other.zeros::<u8>(40 * MIB));
    thread::sleep(SETTLE);
    assert!(!asking.is_finished());
    drop(gate);
    let _kept = asking.join().unwrap().unwrap();
    assert_fails!(held.zeros::<u8>(32 * MIB), ErrorKind::OutOfMemory { available: Some(room), .. } if *room == 8 * MIB);
}

fn waits_for_pinned_memory_in_flight_before_giving_up(subject: &Subject) {
    let device = subject.open_pooled();
    let stream = device.stream().unwrap();
    device.host_pool().set_cap(4 * MIB);
    let gate = stream.hold().unwrap();
    stream
        .write_owned(
            &stream.zeros::<u8>(3 * MIB).unwrap(),
            HostBuffer::zeros(&device, 3 * MIB).unwrap(),
        )
        .detach()
        .unwrap();
    let asking = thread::spawn(move || HostBuffer::<u8>::zeros(&device, 3 * MIB));
    thread::sleep(SETTLE);
    assert!(!asking.is_finished());
    drop(gate);
    assert_eq!(asking.join().unwrap().unwrap().len(), 3 * MIB);
}

fn a_cap_can_be_used_to_the_last_byte(subject: &Subject) {
    let device = subject.open_pooled();
    let stream = device.stream().unwrap();
    device.pool().set_cap(3 * MIB);
    let small: Vec<_> = std::iter::from_fn(|| stream.zeros::<u8>(MIB / 4).ok()).collect();
    assert_eq!(small.len(), 12);
    small.iter().for_each(|buffer| stream.fill(buffer, 1).unwrap());
    drop(small);
    assert_same(&contents(&stream, &stream.zeros(3 * MIB).unwrap()), &vec![0; 3 * MIB]);
}

fn a_held_stream_delays_only_requests_that_need_it(subject: &Subject) {
    let device = subject.open_pooled();
    let (held, other) = (device.stream().unwrap(), device.stream().unwrap());
    device.pool().set_cap(32 * MIB);
    let (live, _gate) = (other.zeros::<u8>(16 * MIB).unwrap(), held.hold().unwrap());
    held.fill(&held.zeros::<u8>(16 * MIB).unwrap(), 1).unwrap();
    assert_fails!(other.zeros::<u8>(17 * MIB), ErrorKind::OutOfMemory { .. });
    let asking = thread::spawn(move || other.zeros::<u8>(16 * MIB));
    thread::sleep(SETTLE);
    drop(live);
    asking.join().unwrap().unwrap();
}
