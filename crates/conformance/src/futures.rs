//! Futures: executors, wakers and back-pressure.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, RawWakerVTable, Waker},
    thread,
};

use tensorlift::{HostBuffer, Stream};
use tokio::runtime;

use crate::{Subject, support::*};

crate::tests![
    many_tasks_on_tokio,
    a_held_download_blocks_no_other_task,
    only_the_latest_waker_is_woken,
    a_blocking_producer_is_held_back,
    an_async_producer_is_held_back,
    awaited_transfers_never_block_their_caller,
    a_waker_that_comes_late_is_still_woken
];

fn one_thread() -> runtime::Runtime {
    runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

fn many_tasks_on_tokio(subject: &Subject) {
    let device = subject.open();
    for runtime in
        [one_thread(), runtime::Builder::new_multi_thread().worker_threads(3).build().unwrap()]
    {
        let streams = [(); 3].map(|()| device.stream().unwrap());
        let round_trip = |seed: usize| {
            let stream = streams[seed % 3].clone();
            runtime.spawn(async move {
                let data = random_bytes(seed as u64, 1 + (seed % 5).pow(10));
                let buffer = stream.upload_slice(&data).await.unwrap();
                assert_same(&stream.download(&buffer).await.unwrap(), &data);
                stream.synchronize().await.unwrap();
            })
        };
        for task in Vec::from_iter((0..200).map(round_trip)) {
            runtime.block_on(task).unwrap();
        }
    }
}

fn a_held_download_blocks_no_other_task(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let buffer = stream.upload_slice(&[1, 2, 3]).wait().unwrap();
    let (gate, polls) = (stream.hold().unwrap(), Arc::new(AtomicUsize::new(0)));
    one_thread().block_on(async {
        let mut download = stream.download(&buffer);
        tokio::time::timeout(SETTLE, &mut download).await.unwrap_err();
        let counted = polls.clone();
        let moved = tokio::spawn(std::future::poll_fn(move |context| {
            counted.fetch_add(1, SeqCst);
            std::pin::Pin::new(&mut download).poll(context)
        }));
        tokio::time::sleep(SETTLE).await;
        assert_eq!(polls.load(SeqCst), 1);
        drop(gate);
        assert_eq!(moved.await.unwrap().unwrap(), [1, 2, 3]);
    });
}

fn only_the_latest_waker_is_woken(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let gate = stream.hold().unwrap();
    let (mut done, [old, new]) =
        (stream.synchronize(), [(); 2].map(|()| Arc::<WakeCount>::default()));
    assert!(old.poll(&mut done).is_pending() && new.poll(&mut done).is_pending());
    drop(gate);
    eventually(|| new.get() == 1);
    assert!(new.poll(&mut done).is_ready());
    assert_eq!((old.get(), Arc::strong_count(&old)), (0, 1));
}

fn a_blocking_producer_is_held_back(subject: &Subject) {
    type Produce = fn(&Stream, &tensorlift::Buffer<u8>);
    let producers: [(usize, usize, Produce); 4] = [
        (4096, 256, |stream, to| {
            stream
                .write_owned(to, HostBuffer::zeros(stream.device(), to.len()).unwrap())
                .detach()
                .unwrap()
        }),
        (16 * MIB, 16, |stream, to| stream.write_owned(to, vec![0; to.len()]).detach().unwrap()),
        (4096, 1300, |stream, to| stream.fill(to, 0).unwrap()),
        (MIB, 64, |stream, to| stream.queue_write(to, &vec![0; to.len()]).wait().unwrap()),
    ];
    for (len, bound, produce) in producers {
        let device = subject.open_pooled();
        let stream = device.stream().unwrap();
        let (buffer, gate, produced) =
            (stream.zeros(len).unwrap(), stream.hold().unwrap(), AtomicUsize::new(0));
        thread::scope(|scope| {
            scope.spawn(|| {
                while produced.load(SeqCst) < 2 * bound {
                    produce(&stream, &buffer);
                    produced.fetch_add(1, SeqCst);
                }
            });
            let mut last = 0;
            eventually(|| {
                thread::sleep(2 * SETTLE);
                std::mem::replace(&mut last, produced.load(SeqCst)) == last && last > 0
            });
            let (queued, pinned) = (stream.queued(), device.host_pool().stats().reserved);
            drop(gate);
            assert!(
                last <= bound && queued <= 2 * bound && pinned <= 2 * MIB,
                "{last} calls, {queued} queued, {pinned} pinned"
            );
        });
        stream.synchronize().wait().unwrap();
    }
}

fn an_async_producer_is_held_back(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let (buffer, gate) = (stream.zeros::<u32>(1).unwrap(), stream.hold().unwrap());
    one_thread().block_on(async {
        let (producer, to) = (stream.clone(), buffer.clone());
        let producing = tokio::spawn(async move {
            for i in 0..1000 {
                producer.ready().await.unwrap();
                producer.write_owned(&to, vec![i]).detach().unwrap();
            }
        });
        // This task runs only because the producer waits without blocking the thread.
        while stream.queued() <= 256 {
            tokio::time::sleep(SETTLE).await;
        }
        assert_eq!(stream.queued(), 257);
        drop(gate);
        producing.await.unwrap();
    });
    assert_eq!(contents(&stream, &buffer), [999]);
}

fn awaited_transfers_never_block_their_caller(subject: &Subject) {
    let device = subject.open_pooled();
    let stream = device.stream().unwrap();
    let (buffer, gate) = (stream.zeros::<u32>(1024).unwrap(), stream.hold().unwrap());
    let pinned = |i| HostBuffer::from_slice(&device, &[i; 1024]).unwrap();
    let writes: Vec<_> = (0..2000).map(|i| stream.write_owned(&buffer, pinned(i))).collect();
    drop(gate);
    for (i, write) in writes.into_iter().enumerate() {
        assert_eq!(pollster::block_on(write).unwrap()[0], i as u32);
    }
    assert_eq!(contents(&stream, &buffer), [1999; 1024]);
}

fn a_waker_that_comes_late_is_still_woken(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let (first, mut early) = (stream.hold().unwrap(), stream.synchronize());
    let (_second, mut late) = (stream.hold().unwrap(), stream.synchronize());
    assert!(poll_once(&mut late).is_pending());

    // Cloning this waker opens the first gate, which puts the passing just before the registering.
    struct Racing(Mutex<Option<tensorlift::Gate>>, Arc<WakeCount>);
    static VTABLE: RawWakerVTable = RawWakerVTable::new(
        |data| {
            // SAFETY: the data is the `Racing` below, which outlives the poll.
            let racing = unsafe { &*data.cast::<Racing>() };
            drop(racing.0.lock().unwrap().take());
            thread::sleep(SETTLE);
            racing.1.clone().into()
        },
        drop,
        drop,
        drop,
    );
    let racing = Racing(Mutex::new(Some(first)), Arc::default());
    // SAFETY: only `clone` reads the data, and its result does not refer to it.
    let waker = unsafe { Waker::new(std::ptr::from_ref(&racing).cast(), &VTABLE) };
    assert!(std::pin::Pin::new(&mut early).poll(&mut Context::from_waker(&waker)).is_pending());
    eventually(|| racing.1.get() == 1);
}
