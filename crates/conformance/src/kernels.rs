//! Users' own kernels.

use tensorlift::{
    DType, Device, DeviceKind, ErrorKind, Function, Image,
    kernel::{Kernel, LaunchSize},
};

use crate::{Subject, assert_fails, support::*};

crate::tests![
    launches_are_ordered_with_other_streams,
    takes_images_and_shared_memory,
    suggests_sizes_within_the_limits,
    bad_launches_are_refused
];

/// Compiles a kernel on a GPU. The CPU must refuse it.
fn compile(device: &Device, kernel: tensorlift::Result<Kernel>) -> Option<Function> {
    let function = device.compile(&kernel.unwrap());
    if device.kind() == DeviceKind::Cpu {
        assert_fails!(function, ErrorKind::Unsupported(_));
        return None;
    }
    Some(function.unwrap())
}

fn saxpy() -> tensorlift::Result<Kernel> {
    Kernel::build("saxpy\"; .entry", |k| {
        let (x, y) = (k.input(DType::F32), k.output(DType::F32));
        let (a, len, i) = (k.scalar(DType::F32), k.scalar(DType::U64), k.global_id(0));
        k.when(i.lt(len), || y.store(i, a * x.load(i) + y.load(i)));
    })
}

fn launches_are_ordered_with_other_streams(subject: &Subject) {
    let device = subject.open();
    let Some(function) = compile(&device, saxpy()) else { return };
    let [writer, runner, reader] = [(); 3].map(|()| device.stream().unwrap());
    let (x, y) =
        (writer.zeros::<f32>(1000).unwrap(), writer.upload_slice(&[1f32; 1002]).wait().unwrap());
    let gate = writer.hold().unwrap();
    writer.fill(&x, 3.0).unwrap();
    let arguments =
        [x.reads().into(), y.slice(1..1001).unwrap().writes().into(), 2f32.into(), 1000u64.into()];
    // SAFETY: the kernel touches the first 1,000 elements of each, one thread an element.
    unsafe { runner.launch(&function, function.launch_size(&[1000], 0).unwrap(), 0, &arguments) }
        .unwrap();
    let mut reading = reader.download(&y);
    poll_until_stuck(&mut reading);
    drop((function, arguments, x, gate));
    assert_eq!(reading.wait().unwrap(), [&[1.0][..], &[7.0; 1000], &[1.0]].concat());
}

fn takes_images_and_shared_memory(subject: &Subject) {
    let device = subject.open();
    let mirror = Kernel::build("mirror", |k| {
        let (image, pitch, row) =
            (k.output(DType::U8), k.scalar(DType::U32), k.dynamic_shared(DType::U8));
        let (x, start) = (k.thread_id(0), k.block_id(0) * pitch);
        row.store(x, image.load(start + x));
        k.barrier();
        image.store(start + x, row.load(k.block_dim(0) - x - 1));
    });
    let Some(function) = compile(&device, mirror) else { return };
    let stream = device.stream().unwrap();
    let image = Image::<u8>::new(&stream, 5, 2, 1).unwrap();
    image.write_pitched(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9], 5).wait().unwrap();
    let arguments =
        [image.region(1, 0, 4, 2).unwrap().writes().into(), (image.pitch() as u32).into()];
    // SAFETY: each block has one row of the region, and a byte of shared memory for each pixel.
    unsafe {
        stream.launch(
            &function,
            LaunchSize { grid: [2, 1, 1], block: [4, 1, 1] },
            100 << 10,
            &arguments,
        )
    }
    .unwrap();
    assert!(image.download().wait().unwrap().into_iter().eq([0, 4, 3, 2, 1, 5, 9, 8, 7, 6]));
}

fn suggests_sizes_within_the_limits(subject: &Subject) {
    let device = subject.open();
    let Some(function) = compile(&device, saxpy()) else { return };
    let info = device.info();
    for problem in
        [&[0][..], &[1], &[(1 << 33) + 1], &[1920, 1080], &[3, 10_000_000], &[70, 50, 100_000]]
    {
        let LaunchSize { grid, block } = function.launch_size(problem, 0).unwrap();
        assert!((1..=info.max_threads_per_block.unwrap()).contains(&block.iter().product()));
        for (axis, &extent) in problem.iter().enumerate() {
            assert_eq!(grid[axis] as usize, extent.div_ceil(block[axis] as usize));
            assert!(
                grid[axis] <= info.max_grid_size.unwrap()[axis]
                    && block[axis] <= info.max_block_size.unwrap()[axis]
            );
        }
    }
    assert!(function.launch_size(&[1 << 20], 0).unwrap().block[0] >= 128);
    assert_fails!(function.launch_size(&[1, 1 << 40], 0), ErrorKind::Unsupported(_));
    assert_fails!(function.launch_size(&[1; 4], 0), ErrorKind::InvalidArgument(_));
}

fn bad_launches_are_refused(subject: &Subject) {
    let device = subject.open();
    let Some(function) = compile(&device, saxpy()) else { return };
    let (stream, size) = (device.stream().unwrap(), function.launch_size(&[4], 0).unwrap());
    let (x, bytes) = (stream.zeros::<f32>(4).unwrap(), stream.zeros::<u8>(16).unwrap());
    let good = || vec![x.reads().into(), x.writes().into(), 1f32.into(), 4u64.into()];
    let with = |index: usize, argument| {
        let mut arguments = good();
        arguments[index] = argument;
        (size, arguments)
    };
    let bad = [
        with(0, bytes.reads().into()),
        with(1, x.reads().into()),
        with(2, 1f64.into()),
        (size, Vec::new()),
        (LaunchSize { block: [64, 64, 1], ..size }, good()),
        (LaunchSize { grid: [1, u32::MAX, 1], ..size }, good()),
    ];
    for (size, arguments) in bad {
        // SAFETY: the kernel would stay within the buffers' 16 bytes.
        let result = unsafe { stream.launch(&function, size, 0, &arguments) };
        assert_fails!(result, ErrorKind::InvalidArgument(_));
    }
    stream.synchronize().wait().unwrap();
}
