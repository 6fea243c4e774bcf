//! Dropping and leaking things while work is in flight.

use std::mem;

use tensorlift::{HostBuffer, TransferSettings};

use crate::{Subject, support::*};

crate::tests![
    a_leaked_upload_never_reads_its_source_again,
    a_leaked_read_never_writes_its_destination_again,
    a_dropped_download_never_writes_reused_memory,
    a_dropped_upload_keeps_its_shared_source,
    leaked_transfers_starve_nobody,
    held_streams_starve_nobody,
    a_neglected_read_still_gets_its_bytes,
    freed_blocks_wait_for_other_streams,
    everything_may_be_dropped_with_work_queued,
];

fn a_leaked_upload_never_reads_its_source_again(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let buffer = stream.upload_slice(&vec![0u8; MIB]).wait().unwrap();
    let gate = stream.hold().unwrap();
    let mut source = vec![0xAB; MIB];
    let mut writing = stream.write(&buffer, &source);
    poll_until_stuck(&mut writing);
    mem::forget(writing);
    source.fill(0xCD);
    drop(source);
    let _reused = std::hint::black_box(vec![0xCDu8; MIB]);
    drop(gate);
    assert!(contents(&stream, &buffer).iter().all(|byte| [0, 0xAB].contains(byte)));
}

fn a_leaked_read_never_writes_its_destination_again(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let buffer = stream.upload_slice(&vec![0xABu8; MIB]).wait().unwrap();
    let gate = stream.hold().unwrap();
    let mut destination = vec![0x11; MIB];
    let mut reading = stream.read(&buffer, &mut destination);
    poll_until_stuck(&mut reading);
    mem::forget(reading);
    drop(gate);
    stream.synchronize().wait().unwrap();
    std::thread::sleep(SETTLE);
    assert_same(&destination, &vec![0x11; MIB]);
}

fn a_dropped_download_never_writes_reused_memory(subject: &Subject) {
    let device = subject.open();
    let stream = device.stream().unwrap();
    let buffer = stream.upload_slice(&vec![0xABu8; MIB]).wait().unwrap();
    let gate = stream.hold().unwrap();
    let (mut pinned, mut plain) = (
        stream.read_owned(&buffer, HostBuffer::zeros(&device, MIB).unwrap()),
        stream.download(&buffer),
    );
    assert!(poll_once(&mut pinned).is_pending() && poll_once(&mut plain).is_pending());
    // The gate is closed, so a drop that waited would hang.
    drop((pinned, plain, buffer));
    let fresh = (HostBuffer::from_slice(&device, &vec![0x11u8; MIB]).unwrap(), vec![0x11u8; MIB]);
    drop(gate);
    stream.synchronize().wait().unwrap();
    assert!(fresh.0.iter().chain(&fresh.1).all(|&byte| byte == 0x11));
    drop(fresh);
    eventually(|| device.host_pool().stats().live + device.pool().stats().live == 0);
}

fn a_dropped_upload_keeps_its_shared_source(subject: &Subject) {
    let device = subject.open();
    let stream = device.stream().unwrap();
    let mut source = std::sync::Arc::new(HostBuffer::from_slice(&device, &[5u8; 64]).unwrap());
    let (gate, buffer) = (stream.hold().unwrap(), stream.zeros(64).unwrap());
    drop(stream.write_owned(&buffer, source.clone()));
    assert!(std::sync::Arc::get_mut(&mut source).is_none());
    drop(gate);
    eventually(|| std::sync::Arc::get_mut(&mut source).is_some());
    assert_eq!(contents(&stream, &buffer), [5; 64]);
}

fn leaked_transfers_starve_nobody(subject: &Subject) {
    let device = subject.open();
    device.set_transfer_settings(TransferSettings::default().with_staging_bytes(8 * MIB)).unwrap();
    let (stream, other) = (device.stream().unwrap(), device.stream().unwrap());
    let mut data = random_bytes(13, 2 * MIB);
    let buffer = stream.upload_slice(&data).wait().unwrap();
    let mut gate = Some(stream.hold().unwrap());
    for i in 0..1000 {
        gate.take_if(|_| i == 500);
        let len = [100, 2 * MIB][i / 2 % 2];
        let (part, host) = (buffer.slice(..len).unwrap(), &mut data[..len]);
        let mut transfer =
            if i % 2 == 0 { stream.read(&part, host) } else { stream.write(&part, host) };
        let _ = poll_once(&mut transfer);
        mem::forget(transfer);
    }
    for stream in [&stream, &other] {
        for len in [100, 9 * MIB] {
            let data = random_bytes(14, len);
            assert_same(&contents(stream, &stream.upload_slice(&data).wait().unwrap()), &data);
        }
    }
    assert!(device.staging_reserved() <= 8 * MIB);
}

fn held_streams_starve_nobody(subject: &Subject) {
    let device = subject.open();
    device.set_transfer_settings(TransferSettings::default().with_staging_bytes(8 * MIB)).unwrap();
    let data = random_bytes(15, 12 * MIB);
    let [free, held @ ..] = [(); 4].map(|()| device.stream().unwrap());
    let gates = held.each_ref().map(|stream| stream.hold().unwrap());
    let mut stuck = held.each_ref().map(|stream| stream.upload_slice(&data));
    stuck.iter_mut().for_each(poll_until_stuck);

    assert_same(&contents(&free, &free.upload_slice(&data).wait().unwrap()), &data);
    drop(gates);
    for upload in stuck {
        assert_same(&contents(&free, &upload.wait().unwrap()), &data);
    }
}

fn a_neglected_read_still_gets_its_bytes(subject: &Subject) {
    let device = subject.open();
    device.set_transfer_settings(TransferSettings::default().with_staging_bytes(MIB)).unwrap();
    let stream = device.stream().unwrap();
    let data = random_bytes(16, 24 * MIB);
    let buffer = stream.upload_slice(&data).wait().unwrap();
    let mut destinations = [(); 4].map(|()| vec![0; data.len()]);
    let mut reads = destinations.each_mut().map(|destination| stream.read(&buffer, destination));
    let finished =
        reads.each_mut().map(|read| (0..3).any(|_| poll_once(read).map(Result::unwrap).is_ready()));

    stream.upload_slice(&vec![0xEEu8; 4 * MIB]).wait().unwrap();
    reads
        .into_iter()
        .zip(finished)
        .filter(|(_, finished)| !finished)
        .for_each(|(read, _)| read.wait().unwrap());
    destinations.iter().for_each(|destination| assert_same(destination, &data));
}

fn freed_blocks_wait_for_other_streams(subject: &Subject) {
    let device = subject.open_pooled();
    let (owner, held) = (device.stream().unwrap(), device.stream().unwrap());
    let numbers = owner.upload_slice(&Vec::from_iter(0..1024)).wait().unwrap();
    let gate = held.hold().unwrap();
    let copy = held.duplicate(&numbers.slice(512..).unwrap()).unwrap();
    drop(numbers);
    let reused = owner.zeros::<i32>(1024).unwrap();
    owner.fill(&reused, -1).unwrap();
    owner.synchronize().wait().unwrap();
    drop(gate);
    assert_eq!(contents(&owner, &copy), Vec::from_iter(512..1024));
}

fn everything_may_be_dropped_with_work_queued(subject: &Subject) {
    let (data, file) = (random_bytes(17, 3 * MIB), file_with(b""));
    let gate = {
        let stream = subject.open().stream().unwrap();
        let (gate, buffer) = (stream.hold().unwrap(), stream.zeros(data.len()).unwrap());
        stream
            .write_owned(&buffer, HostBuffer::from_slice(stream.device(), &data).unwrap())
            .detach()
            .unwrap();
        stream
            .read_owned(&buffer, tensorlift::FileRange::new(file.reopen().unwrap(), 0, data.len()))
            .detach()
            .unwrap();
        gate
    };
    drop(gate);
    eventually(|| std::fs::read(&file).unwrap() == data);
}
