//! Moving strided arrays to and from tensors.

use ndarray::{Array2, ArrayD, array, s};
use tensorlift::{DType, ErrorKind, HostBuffer, HostLayout, Tensor, bf16};

use crate::{Subject, assert_fails, model::*, support::*};

crate::tests![
    a_transpose_arrives_contiguous,
    random_host_views_go_both_ways,
    casts_on_the_way_match_the_reference,
    large_views_cross_in_slabs,
    unaligned_bytes_and_pinned_memory_work,
    bad_host_layouts_are_refused,
    a_queued_download_keeps_its_place,
];

fn a_transpose_arrives_contiguous(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let tensor = stream.upload(array![[1, 2, 3], [4, 5, 6]].t()).wait().unwrap();
    assert_eq!(contents(&stream, &tensor.as_buffer::<i32>().unwrap()), [1, 4, 2, 5, 3, 6]);
    assert_eq!(tensor.slice(0, 1..2).unwrap().to_vec::<i32>().wait().unwrap(), [2, 5]);
    let row = array![true, false];
    let repeated = stream.upload(row.broadcast((20_000, 2)).unwrap()).wait().unwrap();
    assert_eq!(repeated.to_vec::<bool>().wait().unwrap(), [true, false].repeat(20_000));
}

fn random_host_views_go_both_ways(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    for seed in 0..40 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let shape = random_shape(random, [100, 30_000, 600_000][seed as usize % 3]);
        let original = ArrayD::from_shape_simple_fn(shape, || random.u32(..));
        let (mut expected, mut actual) = (original.clone(), original.clone());
        let whole = stream.upload(&original).wait().unwrap();
        let mut view = expected.view_mut();
        let mut same_view = actual.view_mut();
        let part = (0..4).fold(whole, |part, _| {
            random_view(&mut random.clone(), &mut same_view, &part);
            random_view(random, &mut view, &part)
        });

        let uploaded = pollster::block_on(stream.upload(view.view())).unwrap();
        assert!(uploaded.download::<u32>().wait().unwrap() == view, "seed {seed}");
        assert!(part.download::<u32>().wait().unwrap() == view, "seed {seed}");
        Tensor::map([&uploaded], |[x]| x + 1).unwrap().read(same_view).wait().unwrap();
        view.mapv_inplace(|x| x.wrapping_add(1));
        assert!(actual == expected, "seed {seed}");
    }
}

fn casts_on_the_way_match_the_reference(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    for seed in 0..40 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (from, to) = (random_dtype(random), random_dtype(random));
        let model = Model::random(random, from, &[[3, 301][seed as usize % 2], 101]);
        let (cast, context) = (model.cast(to), format!("{from} to {to}"));
        cast.assert_matches(
            &stream.upload_bytes(&model.bytes(), &model.layout(), to).wait().unwrap(),
            &context,
        );
        let bytes = model
            .upload(&stream)
            .read_owned(vec![0u8; cast.bits.len() * to.size()], &cast.layout())
            .wait()
            .unwrap();
        cast.assert_bytes(&bytes, &context);
    }
}

fn large_views_cross_in_slabs(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let array = Array2::from_shape_fn((2301, 2003), |(row, column)| (row * 2003 + column) as u64);
    let tensor = pollster::block_on(stream.upload(array.t())).unwrap();
    assert!(tensor.to_vec::<u64>().wait().unwrap().iter().eq(array.t()));
    let mut back = Array2::<u64>::zeros(array.dim());
    pollster::block_on(tensor.transpose(0, 1).unwrap().read(&mut back)).unwrap();
    assert!(back == array);
    assert!(tensor.transpose(0, 1).unwrap().download::<u64>().wait().unwrap() == array.into_dyn());
}

fn unaligned_bytes_and_pinned_memory_work(subject: &Subject) {
    let device = subject.open();
    let stream = device.stream().unwrap();
    let bytes = [&[9][..], &1.5f32.to_le_bytes(), &[9], &(-2f32).to_le_bytes()].concat();
    let backwards = HostLayout::strided(DType::F32, [2], [-5], 6);
    let tensor = stream.upload_bytes(&bytes, &backwards, DType::BF16).wait().unwrap();
    assert_eq!(tensor.to_vec::<bf16>().wait().unwrap(), [-2.0, 1.5].map(bf16::from_f32));
    let pinned = tensor
        .read_owned(HostBuffer::from_slice(&device, &[9u8; 10]).unwrap(), &backwards)
        .wait()
        .unwrap();
    assert_eq!(*pinned, bytes);

    let array = Array2::from_shape_fn((300, 200), |(row, column)| (row * 200 + column) as i32);
    let tensor = stream.upload(&array).wait().unwrap();
    for (view, expected) in [
        (tensor.slice(0, 5..), array.slice(s![5.., ..])),
        (tensor.slice(1, 3..90), array.slice(s![.., 3..90])),
        (tensor.transpose(0, 1), array.t()),
    ] {
        let (view, layout) = (view.unwrap(), HostLayout::dense(DType::I32, expected.shape()));
        let pinned = view
            .read_owned(HostBuffer::<i32>::zeros(&device, view.len()).unwrap(), &layout)
            .wait()
            .unwrap();
        assert!(pinned.iter().eq(expected));
        view.fill(-1).unwrap();
        view.write_owned(pinned, &layout).detach().unwrap();
        assert!(tensor.to_vec::<i32>().wait().unwrap().iter().eq(&array));
    }
}

fn bad_host_layouts_are_refused(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let tensor = Tensor::zeros(&stream, [2, 2], DType::U16).unwrap();
    let strided =
        |strides: [isize; 2], offset| HostLayout::strided(DType::U16, [2, 2], strides, offset);
    for layout in [
        strided([4, 2], 1),
        strided([-4, 2], 3),
        strided([isize::MAX, isize::MAX], 0),
        HostLayout::dense(DType::U8, [2, 2]),
    ] {
        assert_fails!(tensor.write_bytes(&[0; 8], &layout).wait(), ErrorKind::InvalidArgument(_));
    }
    assert_fails!(
        tensor.read_bytes(&mut [0; 8], &strided([4, 1], 0)).wait(),
        ErrorKind::OverlappingWrite { .. }
    );
    assert_fails!(tensor.write(&[0u16; 4]).wait(), ErrorKind::ShapeMismatch { .. });
    assert_fails!(tensor.write(&Array2::<f32>::zeros((2, 2))).wait(), ErrorKind::WrongDType { .. });
    assert_eq!(
        tensor.read_owned(vec![7u8; 3], &strided([4, 2], 0)).wait().unwrap_err().memory,
        [7; 3]
    );
}

fn a_queued_download_keeps_its_place(subject: &Subject) {
    let device = subject.open();
    let (stream, other) = (device.stream().unwrap(), device.stream().unwrap());
    for side in [4, 500] {
        let tensor = Tensor::full(&stream, [side, side], 1).unwrap();
        let download =
            |tensor: &Tensor| tensor.on(&other).unwrap().transpose(0, 1).unwrap().download::<i32>();
        // Its kernel cannot be compiled while a gate is closed.
        download(&tensor).wait().unwrap();
        let gate = stream.hold().unwrap();
        tensor.slice(0, ..1).unwrap().fill(2).unwrap();
        let mut reading = download(&tensor);
        tensor.fill(3).unwrap();
        poll_until_stuck(&mut reading);
        drop((tensor, gate));
        assert!(
            reading.wait().unwrap()
                == Array2::from_shape_fn((side, side), |(_, column)| if column == 0 {
                    2
                } else {
                    1
                })
                .into_dyn()
        );
    }
}
