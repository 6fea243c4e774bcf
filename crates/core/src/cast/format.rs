//! The encodings of the float dtypes.

use crate::DType;

/// A binary float. Its codes are given without the sign, and so grow with the value.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub fraction_bits: u32,
    pub bias: i32,
    pub sign: u64,
    pub largest_finite: u64,
    pub infinity: Option<u64>,
    /// The code of a value that is too large.
    pub overflow: u64,
    pub nan: u64,
}

impl Format {
    pub const F32: Self = Self::ieee(8, 23);
    pub const F16: Self = Self::ieee(5, 10);
    pub const BF16: Self = Self::ieee(8, 7);
    pub const E5M2: Self = Self { overflow: 0x7B, ..Self::ieee(5, 2) };
    pub const E4M3: Self =
        Self { largest_finite: 0x7E, infinity: None, overflow: 0x7E, ..Self::ieee(4, 3) };

    const fn ieee(exponent_bits: u32, fraction_bits: u32) -> Self {
        let sign = 1 << (exponent_bits + fraction_bits);
        let infinity = sign - (1 << fraction_bits);
        Self {
            fraction_bits,
            bias: (1 << (exponent_bits - 1)) - 1,
            sign,
            largest_finite: infinity - 1,
            infinity: Some(infinity),
            overflow: infinity,
            nan: sign - 1,
        }
    }

    pub const fn of(dtype: DType) -> Option<Self> {
        match dtype {
            DType::F64 => Some(Self::ieee(11, 52)),
            DType::F32 => Some(Self::F32),
            DType::F16 => Some(Self::F16),
            DType::BF16 => Some(Self::BF16),
            DType::F8E4M3 => Some(Self::E4M3),
            DType::F8E5M2 => Some(Self::E5M2),
            _ => None,
        }
    }

    /// The power of two of the smallest subnormal.
    pub const fn least_exponent(self) -> i32 {
        1 - self.bias - self.fraction_bits as i32
    }
}
