//! Transfers of every size, kind and setting.

use std::{sync::Arc, thread};

use tensorlift::{ErrorKind, TransferSettings};

use crate::{Subject, assert_fails, support::*};

crate::tests![
    random_ranges_match_a_host_model,
    any_settings_give_the_same_bytes,
    bad_settings_are_refused,
    a_length_mismatch_is_an_error_and_gives_the_memory_back,
    queued_writes_read_their_source_before_they_end,
    batches_hold_each_member_exactly,
    members_of_a_batch_are_freed_separately,
    many_callers_share_little_staging,
    detaching_loses_neither_errors_nor_work
];

fn random_ranges_match_a_host_model(subject: &Subject) {
    let device = subject.open();
    let streams = [device.stream().unwrap(), device.stream().unwrap()];
    let mut random = fastrand::Rng::with_seed(9);
    let mut model = vec![0u8; 40 * MIB];
    let buffer = streams[0].zeros::<u8>(model.len()).unwrap();
    for round in 0..200 {
        let most = model.len() >> random.u32(..18);
        let len = random.usize(..=most);
        let start = random.usize(..=model.len() - len);
        let (stream, part) =
            (&streams[random.usize(..2)], buffer.slice(start..start + len).unwrap());
        let (mut data, expected) = (random_bytes(round, len), &mut model[start..start + len]);
        let action = random.u32(..9);
        if action < 5 {
            expected.copy_from_slice(&data);
        }
        match action {
            0 => stream.write(&part, &data).wait().unwrap(),
            1 => pollster::block_on(stream.write(&part, &data)).unwrap(),
            2 => stream.queue_write(&part, &data).wait().unwrap(),
            3 => stream.write_owned(&part, data.clone()).detach().unwrap(),
            4 => {
                _ = pollster::block_on(stream.write_owned(&part, Arc::<[u8]>::from(&data[..])))
                    .unwrap()
            }
            5 => stream.read(&part, &mut data).wait().unwrap(),
            6 => pollster::block_on(stream.read(&part, &mut data)).unwrap(),
            7 => data = stream.read_owned(&part, data).wait().unwrap(),
            _ => data = pollster::block_on(stream.download(&part)).unwrap(),
        }
        assert_same(&data, expected);
    }
    assert_same(&contents(&streams[0], &buffer), &model);
}

fn any_settings_give_the_same_bytes(subject: &Subject) {
    let device = subject.open();
    let stream = device.stream().unwrap();
    assert_eq!(
        (device.transfer_settings().staging_bytes, device.staging_reserved()),
        (128 * MIB, 0)
    );
    for (threads, staging) in [(1, MIB), (3, 5 * MIB + 1), (64, 128 * MIB)] {
        let settings =
            TransferSettings::default().with_threads(threads).with_staging_bytes(staging);
        device.set_transfer_settings(settings).unwrap();
        let data = random_bytes(threads as u64, 21 * MIB + 5);
        assert_same(&contents(&stream, &stream.upload_slice(&data).wait().unwrap()), &data);
        assert!(device.transfer_settings() == settings && device.staging_reserved() <= staging);
    }
}

fn bad_settings_are_refused(subject: &Subject) {
    let (device, good) = (subject.open(), TransferSettings::default());
    for bad in [good.with_threads(0), good.with_threads(65), good.with_staging_bytes(MIB - 1)] {
        assert_fails!(device.set_transfer_settings(bad), ErrorKind::InvalidArgument(_));
    }
}

fn a_length_mismatch_is_an_error_and_gives_the_memory_back(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let buffer = stream.upload_slice(&[1u32, 2, 3]).wait().unwrap();
    assert_fails!(
        stream.write(&buffer, &[0; 4]).wait(),
        ErrorKind::LengthMismatch { from: 4, to: 3 }
    );
    assert_fails!(
        stream.read(&buffer, &mut [0; 2]).wait(),
        ErrorKind::LengthMismatch { from: 3, to: 2 }
    );
    let failed = stream.write_owned(&buffer, vec![7, 8]).wait().unwrap_err();
    assert!(matches!(failed.error.kind(), ErrorKind::LengthMismatch { from: 2, to: 3 }));
    assert_eq!(stream.read_owned(&buffer, failed.memory).wait().unwrap_err().memory, [7, 8]);
    assert_eq!(contents(&stream, &buffer), [1, 2, 3]);
}

fn queued_writes_read_their_source_before_they_end(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let buffers = [(); 20].map(|()| stream.zeros::<u8>(1000).unwrap());
    let gate = stream.hold().unwrap();
    let mut frame = vec![0; 1000];
    for (i, buffer) in buffers.iter().enumerate() {
        frame.fill(i as u8);
        stream.queue_write(buffer, &frame).wait().unwrap();
    }
    drop(gate);
    for (i, buffer) in buffers.iter().enumerate() {
        assert_same(&contents(&stream, buffer), &[i as u8; 1000]);
    }
}

fn batches_hold_each_member_exactly(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let mut random = fastrand::Rng::with_seed(10);
    let mut lens: Vec<_> = (0..500).map(|_| random.usize(..9000)).collect();
    lens.extend([0, 33 * MIB, 0, 4096, 4096, 1]);
    random.shuffle(&mut lens);
    for lens in [&lens[..], &[], &[0, 0], &[5, 0, 300]] {
        let members: Vec<_> =
            lens.iter().enumerate().map(|(i, &len)| random_bytes(i as u64, len)).collect();
        let buffers = stream.upload_batch(&members).wait().unwrap();
        assert!(stream.download_batch(&buffers).wait().unwrap() == members);
        assert!(
            stream
                .download_batch(buffers.iter().rev())
                .wait()
                .unwrap()
                .iter()
                .eq(members.iter().rev())
        );
    }
}

fn members_of_a_batch_are_freed_separately(subject: &Subject) {
    let device = subject.open();
    let stream = device.stream().unwrap();
    let members: Vec<_> = (0..10).map(|i| [i; 1024]).collect();
    let kept = stream.upload_batch::<u32, _>(&members).wait().unwrap().swap_remove(4);
    assert_eq!(device.pool().stats().live, 4096);
    let others = [(); 10].map(|()| stream.zeros::<u32>(1024).unwrap());
    others.iter().for_each(|other| stream.fill(other, 99).unwrap());
    assert_eq!(contents(&stream, &kept), [4; 1024]);
}

fn many_callers_share_little_staging(subject: &Subject) {
    let device = subject.open();
    device.set_transfer_settings(TransferSettings::default().with_staging_bytes(MIB)).unwrap();
    thread::scope(|scope| {
        for seed in 0..24 {
            let stream = device.stream().unwrap();
            scope.spawn(move || {
                let (data, mut back) = (random_bytes(seed, 2 * MIB + 1), vec![0; 2 * MIB + 1]);
                let buffer = pollster::block_on(stream.upload_slice(&data)).unwrap();
                stream.read(&buffer, &mut back).wait().unwrap();
                assert_same(&back, &data);
            });
        }
    });
    assert!(device.staging_reserved() <= MIB);
}

fn detaching_loses_neither_errors_nor_work(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let buffer = stream.zeros::<u8>(2).unwrap();
    assert_fails!(
        stream.write_owned(&buffer, vec![1; 3]).detach(),
        ErrorKind::LengthMismatch { from: 3, to: 2 }
    );
    stream.write(&buffer, &[4, 5]).detach().unwrap();
    assert_eq!(contents(&stream, &buffer), [4, 5]);
}
