//! Tensors' values on the host, as the bits of each element, to check devices against.

use ndarray::ArrayD;
use tensorlift::{DType, HostLayout, Kind, Stream, Tensor};
use tensorlift_core::cast::cast_bits;

#[derive(Clone)]
pub(crate) struct Model {
    pub dtype: DType,
    pub bits: ArrayD<u64>,
}

impl Model {
    /// Raw bit patterns, small numbers and neighbours of powers of two.
    pub fn random(random: &mut fastrand::Rng, dtype: DType, shape: &[usize]) -> Self {
        let element = || match random.u8(..4) {
            0 => {
                cast_bits(f64::to_bits(f64::from(random.i32(-1200..1200)) / 4.0), DType::F64, dtype)
            }
            1 => cast_bits(
                (1u64 << random.u32(..64)).wrapping_add_signed(random.i64(-2..3)),
                DType::I64,
                dtype,
            ),
            _ if dtype == DType::Bool => random.u64(..2),
            _ => random.u64(..) >> (64 - 8 * dtype.size()),
        };
        Self { dtype, bits: ArrayD::from_shape_simple_fn(shape, element) }
    }

    pub fn cast(&self, dtype: DType) -> Self {
        Self { dtype, bits: self.bits.mapv(|bits| cast_bits(bits, self.dtype, dtype)) }
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.bits
            .iter()
            .flat_map(|bits| bits.to_le_bytes().into_iter().take(self.dtype.size()))
            .collect()
    }

    pub fn layout(&self) -> HostLayout {
        HostLayout::dense(self.dtype, self.bits.shape())
    }

    pub fn upload(&self, stream: &Stream) -> Tensor {
        stream.upload_bytes(&self.bytes(), &self.layout(), self.dtype).wait().unwrap()
    }

    /// Asserts that row-major `bytes` hold these values. Any NaN stands for any other.
    #[track_caller]
    pub fn assert_bytes(&self, bytes: &[u8], context: &str) {
        let is_nan = |bits| {
            self.dtype.kind() == Kind::Float
                && f64::from_bits(cast_bits(bits, self.dtype, DType::F64)).is_nan()
        };
        assert_eq!(bytes.len(), self.bits.len() * self.dtype.size());
        for (at, (actual, &expected)) in bytes.chunks(self.dtype.size()).zip(&self.bits).enumerate()
        {
            let actual = actual.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            assert!(
                actual == expected || is_nan(actual) && is_nan(expected),
                "{context}: element {at} is {actual:#x}, not {expected:#x}"
            );
        }
    }

    #[track_caller]
    pub fn assert_matches(&self, tensor: &Tensor, context: &str) {
        assert_eq!((tensor.dtype(), tensor.shape()), (self.dtype, self.bits.shape()), "{context}");
        let mut bytes = vec![0xEE; self.bits.len() * self.dtype.size()];
        tensor.read_bytes(&mut bytes, &self.layout()).wait().unwrap();
        self.assert_bytes(&bytes, context);
    }
}

/// A view of an array and the same view of a tensor, chosen at random. None repeats an element.
pub(crate) fn random_view<T>(
    random: &mut fastrand::Rng,
    array: &mut ndarray::ArrayViewMutD<'_, T>,
    tensor: &Tensor,
) -> Tensor {
    use ndarray::{Axis, Slice};
    let rank = array.ndim();
    let Some(axis) = (rank > 0).then(|| random.usize(..rank)) else { return tensor.clone() };
    let extent = array.shape()[axis];
    match random.u8(..4) {
        0 => {
            let other = random.usize(..rank);
            array.swap_axes(axis, other);
            tensor.transpose(axis, other)
        }
        1 => {
            array.invert_axis(Axis(axis));
            tensor.flip(axis)
        }
        _ => {
            let (start, end) = (random.usize(..=extent / 4), extent - random.usize(..=extent / 4));
            let step = [1, 1, 2, 3, -1, -2][random.usize(..6)];
            array.slice_axis_inplace(Axis(axis), Slice::from(start..end).step_by(step));
            tensor.slice_with_step(axis, start..end, step)
        }
    }
    .unwrap()
}

/// A shape of up to five axes and about `most` elements at most.
pub(crate) fn random_shape(random: &mut fastrand::Rng, mut most: usize) -> Vec<usize> {
    let rank = random.usize(..=5);
    let mut shape: Vec<_> = (0..rank)
        .map(|axis| {
            let even_share = (most as f64).powf(1.0 / (rank - axis) as f64) as usize;
            let extent = if random.u8(..4) == 0 {
                random.usize(1..=4)
            } else {
                random.usize(1..=2 * even_share.max(1))
            };
            most /= extent;
            extent
        })
        .collect();
    random.shuffle(&mut shape);
    shape
}

pub(crate) fn random_dtype(random: &mut fastrand::Rng) -> DType {
    DType::ALL[random.usize(..DType::ALL.len())]
}
