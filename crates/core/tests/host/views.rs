//! Random views of random bytes.

use fastrand::Rng;
use tensorlift_core::{DType, walk::Operand};

pub fn random_dtype(rng: &mut Rng) -> DType {
    DType::ALL[rng.usize(..DType::ALL.len())]
}

/// A shape of at most `most` elements, with extents on both sides of the engine's thresholds.
pub fn random_shape(rng: &mut Rng, most: usize) -> Vec<usize> {
    let mut room = most;
    let mut extent = |rng: &mut Rng| {
        let wanted = match rng.usize(..6) {
            0 | 1 => rng.usize(1..=4),
            2 => rng.usize(5..=20),
            3 => rng.usize(21..=150),
            4 => 1 << rng.usize(3..=11),
            _ => rng.usize(151..=5000),
        };
        let extent = wanted.min(room);
        room /= extent;
        extent
    };
    let mut shape: Vec<usize> = (0..rng.usize(..=5)).map(|_| extent(rng)).collect();
    rng.shuffle(&mut shape);
    shape
}

/// A view with memory of its own, which ends with its last element.
#[derive(Clone)]
pub struct View {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub byte_strides: Vec<isize>,
    /// The offset of the element whose indices are all zero.
    pub first: usize,
    pub bytes: Vec<u8>,
}

impl View {
    /// With the axes in `order`, outermost first. Its strides count elements.
    pub fn dense(rng: &mut Rng, dtype: DType, shape: &[usize], order: &[usize]) -> Self {
        let (mut strides, mut span) = (vec![0; shape.len()], dtype.size());
        for &axis in order.iter().rev() {
            strides[axis] = span as isize;
            span *= shape[axis];
        }
        Self::with_strides(rng, dtype, shape, strides)
    }

    /// Permuted, stepped, flipped and perhaps broadcast, and padded by multiples of `unit` bytes.
    pub fn random(
        rng: &mut Rng,
        dtype: DType,
        shape: &[usize],
        unit: usize,
        broadcast: bool,
    ) -> Self {
        let mut order: Vec<usize> = (0..shape.len()).collect();
        let shuffled = rng.usize(..=shape.len());
        rng.shuffle(&mut order[..shuffled]);
        let (mut strides, mut span) = (vec![0; shape.len()], dtype.size());
        for &axis in order.iter().rev() {
            match rng.usize(..12) {
                0 if broadcast => continue,
                1 => span *= rng.usize(2..=5),
                2 | 3 => span += unit * rng.usize(1..=5),
                _ => {}
            }
            strides[axis] = if rng.usize(..6) == 0 { -(span as isize) } else { span as isize };
            span *= shape[axis];
        }
        Self::with_strides(rng, dtype, shape, strides)
    }

    fn with_strides(
        rng: &mut Rng,
        dtype: DType,
        shape: &[usize],
        byte_strides: Vec<isize>,
    ) -> Self {
        let reaches =
            || shape.iter().zip(&byte_strides).map(|(&n, stride)| (n as isize - 1) * stride);
        let first = rng.usize(..70) + reaches().map(|reach| -reach.min(0) as usize).sum::<usize>();
        let last = first + reaches().map(|reach| reach.max(0) as usize).sum::<usize>();
        let mut bytes = vec![0; last + dtype.size()];
        rng.fill(&mut bytes);
        // Random bits alone are seldom zero, small or equal.
        for _ in 0..bytes.len() / 128 {
            let at = rng.usize(..bytes.len() - 24);
            bytes[at..at + 24].fill([0, 0xFF, 0x3F, 0x80][rng.usize(..4)]);
        }
        Self { dtype, shape: shape.to_vec(), byte_strides, first, bytes }
    }

    /// The base address and the operand of a view whose strides are whole elements.
    pub fn operand(&mut self) -> (*mut u8, Operand) {
        let size = self.dtype.size();
        let strides = self.byte_strides.iter().map(|stride| stride / size as isize).collect();
        let base = self.bytes.as_mut_ptr().wrapping_add(self.first % size);
        (base, Operand { offset: self.first / size, strides })
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes of the element at this position of the row-major order.
    fn place(&self, mut position: usize) -> std::ops::Range<usize> {
        let mut at = self.first;
        for (extent, stride) in self.shape.iter().zip(&self.byte_strides).rev() {
            at = at.wrapping_add_signed((position % extent) as isize * stride);
            position /= extent;
        }
        at..at + self.dtype.size()
    }

    pub fn get(&self, position: usize) -> u64 {
        self.bytes[self.place(position)].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    pub fn set(&mut self, position: usize, bits: u64) {
        let place = self.place(position);
        self.bytes[place].copy_from_slice(&bits.to_le_bytes()[..self.dtype.size()]);
    }

    /// Asserts that it is `before` with these elements written, and no other byte changed. Unless
    /// `exact`, one NaN is as good as another.
    pub fn assert_written(
        &self,
        mut before: Self,
        elements: impl Iterator<Item = (usize, u64)>,
        exact: bool,
        case: &str,
    ) {
        let is_nan = |bits| crate::naive::to_f64(bits, self.dtype).is_nan();
        for (position, expected) in elements {
            let actual = self.get(position);
            let same = actual == expected || (!exact && is_nan(actual) && is_nan(expected));
            assert!(same, "{case}: element {position} is {actual:#x}, not {expected:#x}");
            before.set(position, actual);
        }
        assert!(self.bytes == before.bytes, "{case}: a byte outside the elements changed");
    }

    pub fn describe(&self) -> String {
        format!("{} {:?} by {:?}", self.dtype, self.shape, self.byte_strides)
    }
}
