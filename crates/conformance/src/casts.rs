//! Casts between every pair of dtypes.

use ndarray::ArrayD;
use tensorlift::{DType, Element, Stream, Tensor};

use crate::{Subject, model::Model};

crate::tests![edge_cases, every_pair_matches_the_reference];

fn edge_cases(subject: &Subject) {
    fn cast<F: Element, T: Element>(stream: &Stream, values: &[F], dtype: DType) -> Vec<T> {
        let tensor = stream.upload(values).wait().unwrap().cast(dtype).unwrap();
        tensor.bitcast(T::DTYPE).unwrap().to_vec().wait().unwrap()
    }
    let stream = subject.open().stream().unwrap();
    let floats = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -1.9, 300.0];
    assert_eq!(cast::<_, i32>(&stream, &floats, DType::I32), [0, i32::MAX, i32::MIN, -1, 300]);
    assert_eq!(cast::<_, u8>(&stream, &floats, DType::U8), [0, 255, 0, 0, 255]);
    assert_eq!(
        cast::<_, u16>(&stream, &[1.0 + 2f64.powi(-11) + 2f64.powi(-30)], DType::F16),
        [0x3C01]
    );
    assert_eq!(
        cast::<_, u8>(&stream, &[448f32, 464.0, 465.0, -1000.0], DType::F8E4M3),
        [0x7E, 0x7E, 0x7E, 0xFE]
    );
}

/// From every 8- and 16-bit value, and from a sample of the wider ones.
fn every_pair_matches_the_reference(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    for from in DType::ALL {
        let model = match from.size() {
            size @ (1 | 2) => Model {
                dtype: from,
                bits: ArrayD::from_shape_fn(vec![1 << (8 * size)], |index| index[0] as u64),
            },
            _ => Model::random(&mut fastrand::Rng::with_seed(1), from, &[20_001]),
        };
        let tensor: Tensor = model.upload(&stream);
        for to in DType::ALL {
            model.cast(to).assert_matches(&tensor.cast(to).unwrap(), &format!("{from} to {to}"));
        }
    }
}
