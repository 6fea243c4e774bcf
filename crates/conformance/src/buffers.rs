//! Buffers: zeros, ranges and fills.

use std::fmt::Debug;

use tensorlift::{ErrorKind, Pod};

use crate::{Subject, assert_fails, support::*};

crate::tests![
    describes_itself,
    reused_memory_reads_as_zeros,
    a_partial_write_leaves_zeros_around_it,
    ranges_share_memory_and_are_checked,
    odd_lengths_and_offsets_are_exact,
    fills_with_any_pod,
    empty_buffers_work,
];

fn describes_itself(subject: &Subject) {
    let device = subject.open();
    let buffer = device.default_stream().zeros::<f32>(5).unwrap();
    assert_eq!((buffer.len(), buffer.byte_len(), buffer.is_empty()), (5, 20, false));
    assert_eq!((buffer.device(), buffer.device_kind()), (&device, device.kind()));
    assert_eq!(format!("{buffer:?}"), format!("Buffer<f32>(len 5 on {device})"));
}

fn reused_memory_reads_as_zeros(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    for len in [1, 1000, 3 * MIB] {
        stream.fill(&stream.zeros::<u8>(len).unwrap(), 0xAB).unwrap();
        assert_same(&contents(&stream, &stream.zeros(len).unwrap()), &vec![0; len]);
        let mut borrowed = vec![1; len];
        stream.read(&stream.zeros(len).unwrap(), &mut borrowed).wait().unwrap();
        assert_same(&borrowed, &vec![0; len]);
    }
}

fn a_partial_write_leaves_zeros_around_it(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    for (start, expected) in [(0, [1, 2, 0, 0, 0]), (2, [0, 0, 1, 2, 0]), (3, [0, 0, 0, 1, 2])] {
        stream.fill(&stream.zeros::<u8>(5).unwrap(), 0xAB).unwrap();
        let buffer = stream.zeros::<u8>(5).unwrap();
        stream.write(&buffer.slice(start..start + 2).unwrap(), &[1, 2]).wait().unwrap();
        assert_eq!(contents(&stream, &buffer), expected);
    }
}

fn ranges_share_memory_and_are_checked(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let buffer = stream.upload_slice(&[0u16, 1, 2, 3, 4, 5]).wait().unwrap();
    stream.fill(&buffer.clone().slice(1..).unwrap().slice(1..=2).unwrap(), 0x0102).unwrap();
    assert_eq!(contents(&stream, &buffer), [0, 1, 0x0102, 0x0102, 4, 5]);
    assert_eq!(
        contents(&stream, &buffer.slice(2..4).unwrap().cast::<u32>().unwrap()),
        [0x0102_0102]
    );

    let (late, early) = (4, 2);
    assert_fails!(buffer.slice(..7), ErrorKind::OutOfRange { start: 0, end: 7, len: 6 });
    assert_fails!(buffer.slice(late..early), ErrorKind::OutOfRange { .. });
    assert_fails!(buffer.slice(..=usize::MAX), ErrorKind::OutOfRange { .. });
    assert_fails!(buffer.slice(1..3).unwrap().cast::<u32>(), ErrorKind::InvalidArgument(_));
    assert_fails!(buffer.cast::<u64>(), ErrorKind::InvalidArgument(_));
}

fn odd_lengths_and_offsets_are_exact(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    for len in [1, 2, 3, 5, 6] {
        let data = random_bytes(3, len);
        assert_eq!(contents(&stream, &stream.upload_slice(&data).wait().unwrap()), data);
    }
    let nines = stream.upload_slice(&[9u8; 8]).wait().unwrap();
    stream.write(&nines.slice(3..6).unwrap(), &[1, 2, 3]).wait().unwrap();
    assert_eq!(contents(&stream, &nines), [9, 9, 9, 1, 2, 3, 9, 9]);
}

fn fills_with_any_pod(subject: &Subject) {
    fn check<T: Pod + Send + PartialEq + Debug>(subject: &Subject, value: T) {
        let stream = subject.open().stream().unwrap();
        for len in [1, 3, 1 + 3 * MIB / size_of::<T>()] {
            // One byte in front misaligns the types that allow it.
            let margin = align_of::<T>();
            let bytes = stream.zeros::<u8>(len * size_of::<T>() + 2 * margin).unwrap();
            stream.fill_bytes(&bytes, 0x77).unwrap();
            stream
                .fill(&bytes.slice(margin..bytes.len() - margin).unwrap().cast().unwrap(), value)
                .unwrap();
            let (edge, middle) = (vec![0x77; margin], bytemuck::bytes_of(&value).repeat(len));
            assert_same(&contents(&stream, &bytes), &[&edge[..], &middle, &edge].concat());
        }
    }
    check(subject, 7u8);
    check(subject, 0x1234u16);
    check(subject, -1.5f32);
    check(subject, std::f64::consts::PI);
    check(subject, 0x0102_0102_0102_0102u64);
    check(subject, [1u8, 2, 3]);
    check(subject, [1u8, 2, 3, 4]);
    check::<[u32; 20_000]>(subject, std::array::from_fn(|i| i as u32));
}

fn empty_buffers_work(subject: &Subject) {
    let device = subject.open();
    let stream = device.stream().unwrap();
    let empty = stream.upload_slice::<f32>(&[]).wait().unwrap();
    stream.fill(&empty, 1.0).unwrap();
    stream.read(&stream.duplicate(&empty).unwrap(), &mut []).wait().unwrap();
    assert!(empty.is_empty() && contents(&stream, &empty).is_empty());
    assert_eq!(contents(&stream, &stream.upload_slice(&[(); 3]).wait().unwrap()), [(); 3]);
    assert_eq!(device.pool().stats().reserved, 0);
}
