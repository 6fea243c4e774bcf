//! Tensors: making them, viewing them, and copying between them.

use ndarray::{ArrayD, array};
use tensorlift::{
    Bool, DType, Device, ErrorKind, Float, FloatType, Int, Kind, Stream, Tensor, f16,
};

use crate::{Subject, assert_fails, model::*, support::*};

crate::tests![
    made_and_described,
    kinds_and_buffers_share_memory,
    bad_views_are_typed_errors,
    empty_and_scalar_shapes_work,
    random_chains_match_ndarray,
    large_permutations_match_ndarray,
    random_writes_into_views_match_ndarray,
    overlapping_copies_act_as_if_through_a_temporary,
    bitcasts_keep_the_bytes,
    concatenates,
    moves_between_devices,
    lends_a_slice_on_the_cpu_only,
    displays_its_corners,
];

fn counting(stream: &Stream, shape: &[usize]) -> Tensor {
    let numbers = Vec::from_iter(0..shape.iter().product::<usize>() as i32);
    stream.upload(&numbers).wait().unwrap().reshape(shape).unwrap()
}

fn numbers(tensor: &Tensor) -> Vec<i32> {
    tensor.to_vec_as().wait().unwrap()
}

fn made_and_described(subject: &Subject) {
    let device = subject.open();
    let stream = device.stream().unwrap();
    for dtype in DType::ALL {
        assert_eq!(numbers(&Tensor::zeros(&stream, [3], dtype).unwrap()), [0; 3]);
        assert_eq!(numbers(&Tensor::ones(&stream, [2, 3], dtype).unwrap()), [1; 6]);
    }
    let full = Tensor::full(&stream, [2, 5], -0.1f64).unwrap();
    assert_eq!(full.to_vec::<f64>().wait().unwrap(), [-0.1; 10]);
    assert_eq!(
        (full.dtype(), full.kind(), full.len(), full.strides(), full.device()),
        (DType::F64, Kind::Float, 10, &[5, 1][..], &device)
    );
    assert_eq!(
        format!("{:?}", full.flip(1).unwrap()),
        format!("Tensor(f64 [2, 5], strides [5, -1] on {device})")
    );
    assert_fails!(
        full.to_vec::<f32>().wait(),
        ErrorKind::WrongDType { found: DType::F64, expected: "f32" }
    );
    assert_fails!(
        Tensor::zeros(&stream, [1 << 40, 1 << 40], DType::U8),
        ErrorKind::ShapeOverflow { .. }
    );
    assert_fails!(Tensor::zeros(&stream, [1; 17], DType::U8), ErrorKind::InvalidArgument(_));
}

fn kinds_and_buffers_share_memory(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let buffer = stream
        .upload_slice(&[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0])
        .wait()
        .unwrap()
        .slice(1..)
        .unwrap();
    assert_fails!(
        Tensor::from_buffer(&stream, &buffer, [2, 4]),
        ErrorKind::ElementCount { elements: 6, needed: 8, .. }
    );
    let floats: Tensor<Float> =
        Tensor::from_buffer(&stream, &buffer, [2, 3]).unwrap().try_into().unwrap();
    assert_eq!(floats.dtype(), FloatType::F32);
    assert_fails!(floats.as_kind::<Int>(), ErrorKind::WrongDType { .. });
    assert_fails!(floats.as_kind::<Bool>(), ErrorKind::WrongDType { .. });
    assert_fails!(floats.as_buffer::<u32>(), ErrorKind::WrongDType { .. });
    assert_fails!(floats.flip(0).unwrap().as_buffer::<f32>(), ErrorKind::InvalidArgument(_));
    stream.fill(&floats.slice(0, 1..).unwrap().as_buffer().unwrap(), 9.0f32).unwrap();
    assert_eq!(contents(&stream, &buffer), [1.0, 2.0, 3.0, 9.0, 9.0, 9.0]);

    assert_eq!(
        numbers(&Tensor::from_strided(&stream, &buffer, &[2, 3], &[3, -1], 2).unwrap()),
        [3, 2, 1, 9, 9, 9]
    );
    assert_fails!(
        Tensor::from_strided(&stream, &buffer, &[2, 3], &[3, -1], 1),
        ErrorKind::InvalidArgument(_)
    );
    assert_fails!(
        Tensor::from_strided(&stream, &buffer, &[3], &[isize::MAX], 0),
        ErrorKind::InvalidArgument(_)
    );
}

fn bad_views_are_typed_errors(subject: &Subject) {
    let x = counting(&subject.open().stream().unwrap(), &[2, 3]);
    assert_fails!(x.reshape([4]), ErrorKind::ElementCount { elements: 6, needed: 4, .. });
    assert_fails!(x.transpose(0, 1).unwrap().reshape([6]), ErrorKind::InvalidArgument(_));
    assert_fails!(x.permute([0, 0]), ErrorKind::InvalidArgument(_));
    assert_fails!(x.transpose(0, 2), ErrorKind::NoSuchAxis { axis: 2, rank: 2 });
    assert_fails!(x.slice(1, ..4), ErrorKind::OutOfRange { end: 4, len: 3, .. });
    assert_fails!(x.slice_with_step(1, .., 0), ErrorKind::InvalidArgument(_));
    assert_fails!(x.broadcast([2, 4]), ErrorKind::ShapeMismatch { .. });
    assert_fails!(x.broadcast([1 << 62, 2, 3]), ErrorKind::ShapeOverflow { .. });
    assert_fails!(x.squeeze(0), ErrorKind::InvalidArgument(_));
    assert_fails!(x.unsqueeze(3), ErrorKind::NoSuchAxis { .. });
    assert_eq!(numbers(&x.slice_with_step(1, .., isize::MIN).unwrap()), [2, 5]);

    let repeated = x.broadcast([4, 2, 3]).unwrap();
    assert_fails!(repeated.fill(1), ErrorKind::OverlappingWrite { .. });
    assert_fails!(repeated.copy_from(&x), ErrorKind::OverlappingWrite { .. });
    assert_fails!(
        repeated.write(&ArrayD::<i32>::zeros(vec![4, 2, 3])).wait(),
        ErrorKind::OverlappingWrite { .. }
    );
    assert_fails!(x.copy_from(&repeated), ErrorKind::ShapeMismatch { .. });
    assert_eq!(numbers(&x), [0, 1, 2, 3, 4, 5]);
}

fn empty_and_scalar_shapes_work(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    for shape in [&[][..], &[0], &[3, 0], &[2, 0, 5]] {
        let array = ArrayD::from_elem(shape, 2.5f32);
        let reversed = Vec::from_iter((0..shape.len()).rev());
        let tensor = stream
            .upload(&array)
            .wait()
            .unwrap()
            .cast(DType::I16)
            .unwrap()
            .permute(reversed)
            .unwrap();
        assert_eq!(tensor.len(), usize::from(shape.is_empty()));
        assert_eq!(tensor.download::<i16>().wait().unwrap(), array.t().mapv(|_| 2));
        assert_eq!(Tensor::map([&tensor], |[x]| x + 1).unwrap().shape(), tensor.shape());
    }
}

fn random_chains_match_ndarray(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    for seed in 0..120 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (shape, dtype) =
            (random_shape(random, [30, 3000, 60_000][seed as usize % 3]), random_dtype(random));
        let mut model = Model::random(random, dtype, &shape);
        let mut tensor = model.upload(&stream);
        for _ in 0..random.usize(1..7) {
            let (shape, rank) = (tensor.shape().to_vec(), tensor.shape().len());
            match random.u8(..9) {
                0 => {
                    let dtype = random_dtype(random);
                    (model, tensor) = (model.cast(dtype), tensor.cast(dtype).unwrap());
                }
                1 => tensor = tensor.contiguous().unwrap(),
                2 if rank < 6 && tensor.len() < 40_000 => {
                    let (axis, mut wider) = (random.usize(..=rank), shape);
                    wider.insert(axis, 3);
                    tensor = tensor.unsqueeze(axis).unwrap().broadcast(&wider).unwrap();
                    model.bits = model
                        .bits
                        .insert_axis(ndarray::Axis(axis))
                        .broadcast(wider)
                        .unwrap()
                        .to_owned();
                }
                3 if rank > 1 => {
                    let (axis, mut merged) = (random.usize(..rank - 1), shape);
                    merged[axis] *= merged.remove(axis + 1);
                    tensor = tensor
                        .reshape(&merged)
                        .or_else(|_| tensor.contiguous()?.reshape(&merged))
                        .unwrap();
                    model.bits = model.bits.to_shape(merged).unwrap().into_owned();
                }
                _ => {
                    let mut view = model.bits.view_mut();
                    tensor = random_view(random, &mut view, &tensor);
                    model.bits = view.to_owned();
                }
            }
        }
        model.assert_matches(&tensor, &format!("seed {seed}, {tensor:?}"));
    }
}

/// Large enough to be tiled.
fn large_permutations_match_ndarray(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let shapes: [&[usize]; 6] = [
        &[640, 512],
        &[613, 541],
        &[301, 299, 3],
        &[4, 64, 32, 48],
        &[23, 19, 29, 27],
        &[7, 11, 5, 13, 9, 8],
    ];
    for seed in 0..24 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (shape, dtype) = (
            shapes[seed as usize / 4],
            [DType::U8, DType::F16, DType::F32, DType::I64][seed as usize % 4],
        );
        let mut axes = Vec::from_iter(0..shape.len());
        while axes.is_sorted() {
            random.shuffle(&mut axes);
        }
        let (model, to) = (
            Model::random(random, dtype, shape),
            if random.u8(..4) == 0 { random_dtype(random) } else { dtype },
        );
        let permuted = model.upload(&stream).permute(&axes).unwrap();
        let expected = Model { dtype, bits: model.bits.permuted_axes(axes) }.cast(to);
        expected.assert_matches(&permuted.cast(to).unwrap(), &format!("{permuted:?} to {to}"));
    }
}

fn random_writes_into_views_match_ndarray(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    for seed in 0..60 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (shape, dtype) =
            (random_shape(random, [200, 40_000][seed as usize % 2]), random_dtype(random));
        let mut model = Model::random(random, dtype, &shape);
        let whole = model.upload(&stream);
        let mut view = model.bits.view_mut();
        let part = (0..3).fold(whole.clone(), |part, _| random_view(random, &mut view, &part));

        let source_dtype = if random.bool() { dtype } else { random_dtype(random) };
        let source = Model::random(random, source_dtype, part.shape());
        match random.u8(..4) {
            0 => part.write_bytes(&source.bytes(), &source.layout()).wait().unwrap(),
            1 => part.write_owned(source.bytes(), &source.layout()).detach().unwrap(),
            _ => part.copy_from(&source.upload(&stream)).unwrap(),
        }
        view.assign(&source.cast(dtype).bits);
        if random.bool() {
            random_view(random, &mut view, &part).fill(3).unwrap();
            view.fill(tensorlift::Scalar::from(3).cast(dtype).bits());
        }
        model.assert_matches(&whole, &format!("seed {seed}, {part:?} from {source_dtype}"));
    }
}

fn overlapping_copies_act_as_if_through_a_temporary(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let square = counting(&stream, &[70, 70]);
    square.copy_from(&square.transpose(0, 1).unwrap()).unwrap();
    assert_eq!(numbers(&square), Vec::from_iter((0..4900).map(|i| i % 70 * 70 + i / 70)));
    let line = counting(&stream, &[6]);
    line.slice(0, 1..).unwrap().copy_from(&line.slice(0, ..5).unwrap()).unwrap();
    line.copy_from(&line.flip(0).unwrap()).unwrap();
    assert_eq!(numbers(&line), [4, 3, 2, 1, 0, 0]);
    line.map_from([&line, &line.slice(0, ..1).unwrap()], |[x, first]| x - first).unwrap();
    assert_eq!(numbers(&line), [0, -1, -2, -3, -4, -4]);
}

fn bitcasts_keep_the_bytes(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let bytes = stream.upload(&array![[0u8, 0x3C, 0, 0xC0], [7, 0, 2, 0]]).wait().unwrap();
    let halves = bytes.slice(0, ..1).unwrap().bitcast(DType::F16).unwrap();
    assert_eq!(halves.to_vec::<f16>().wait().unwrap(), [1.0, -2.0].map(f16::from_f32));
    assert_eq!(
        numbers(&bytes.flip(0).unwrap().bitcast(DType::I16).unwrap().bitcast(DType::U8).unwrap()),
        [7, 0, 2, 0, 0, 0x3C, 0, 0xC0]
    );
    assert_fails!(bytes.slice(1, 1..3).unwrap().bitcast(DType::U16), ErrorKind::InvalidArgument(_));
    assert_fails!(bytes.bitcast(DType::U64), ErrorKind::InvalidArgument(_));

    let bools = bytes.bitcast(DType::Bool).unwrap();
    assert_eq!(numbers(&bools), [0, 1, 0, 1, 1, 0, 1, 0]);
    assert_eq!(
        bytemuck::cast_slice::<bool, u8>(&bools.to_vec().wait().unwrap()),
        [0, 1, 0, 1, 1, 0, 1, 0]
    );
    assert_eq!(numbers(&bools.cast(DType::U8).unwrap()), [0, 1, 0, 1, 1, 0, 1, 0]);
}

fn concatenates(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let (wide, tall, none) = (
        counting(&stream, &[2, 3]),
        counting(&stream, &[2, 2]).transpose(0, 1).unwrap(),
        counting(&stream, &[2, 0]),
    );
    assert_eq!(
        Tensor::concatenate(&[&wide, &none, &tall], 1).unwrap().download::<i32>().wait().unwrap(),
        array![[0, 1, 2, 0, 2], [3, 4, 5, 1, 3]].into_dyn()
    );
    assert_eq!(
        numbers(&Tensor::concatenate(&[&tall, &tall], 0).unwrap()),
        [0, 2, 1, 3, 0, 2, 1, 3]
    );
    assert_fails!(Tensor::concatenate(&[&wide, &tall], 0), ErrorKind::ShapeMismatch { .. });
    assert_fails!(
        Tensor::concatenate(&[&wide, &wide.cast(DType::U8).unwrap()], 0),
        ErrorKind::WrongDType { .. }
    );
    assert_fails!(Tensor::concatenate(&[&wide], 2), ErrorKind::NoSuchAxis { .. });
}

fn moves_between_devices(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    for other in
        [subject.open(), Device::open("cpu").unwrap()].map(|device| device.stream().unwrap())
    {
        let there = counting(&stream, &[2, 3]).transpose(0, 1).unwrap().to(&other).unwrap();
        assert_eq!((there.device(), numbers(&there)), (other.device(), vec![0, 3, 1, 4, 2, 5]));
        let back = Tensor::zeros(&stream, [3, 4], DType::F32).unwrap();
        back.slice_with_step(1, .., 2).unwrap().copy_from(&there.flip(0).unwrap()).unwrap();
        assert_eq!(numbers(&back), [2, 0, 5, 0, 1, 0, 4, 0, 0, 0, 3, 0]);
        assert_fails!(
            Tensor::map([&back.slice(1, ..2).unwrap(), &there], |[a, b]| a + b),
            ErrorKind::WrongDevice { .. }
        );
    }
}

fn lends_a_slice_on_the_cpu_only(subject: &Subject) {
    let x = counting(&subject.open().stream().unwrap(), &[2, 3]).slice(0, 1..).unwrap();
    if x.device().kind() != tensorlift::DeviceKind::Cpu {
        return assert_fails!(x.with_slice(<[i32]>::len), ErrorKind::InvalidArgument(_));
    }
    x.with_slice_mut(<[i32]>::reverse).unwrap();
    assert_eq!(
        x.with_slice(|lent: &[i32]| (lent.to_vec(), numbers(&x))).unwrap(),
        (vec![5, 4, 3], vec![5, 4, 3])
    );
    assert_eq!(
        x.bitcast(DType::Bool)
            .unwrap()
            .with_slice(|lent: &[bool]| bytemuck::cast_slice::<_, u8>(lent)[..2].to_vec())
            .unwrap(),
        [1, 0]
    );
    assert_fails!(
        x.with_slice(|_: &[i32]| x.with_slice_mut(<[i32]>::reverse)).unwrap(),
        ErrorKind::InvalidArgument(_)
    );
    assert_fails!(x.with_slice(<[u32]>::len), ErrorKind::WrongDType { .. });
    assert_fails!(x.flip(1).unwrap().with_slice(<[i32]>::len), ErrorKind::InvalidArgument(_));
}

fn displays_its_corners(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let values = |text: String| text.split_once('\n').unwrap().1.to_owned();
    assert_eq!(
        values(counting(&stream, &[2, 10]).to_string()),
        "[[ 0,  1,  2, ...,  7,  8,  9],\n [10, 11, 12, ..., 17, 18, 19]]"
    );
    assert_eq!(values(format!("{:.2}", Tensor::full(&stream, [], 0.5f32).unwrap())), "0.50");
}
