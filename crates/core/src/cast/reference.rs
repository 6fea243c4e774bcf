//! One value's cast, in exact integer arithmetic.

use super::format::Format;
use crate::DType;

/// Converts the value in the low bits of `bits`. The result is extended with zeros.
///
/// ```
/// use tensorlift_core::{DType, cast::cast_bits};
///
/// assert_eq!(cast_bits(300f32.to_bits().into(), DType::F32, DType::U8), 255);
/// assert_eq!(cast_bits(0xFF, DType::I8, DType::F16), 0xBC00);
/// ```
pub fn cast_bits(bits: u64, from: DType, to: DType) -> u64 {
    let bits = bits & mask(from);
    if from == to && to != DType::Bool {
        return bits;
    }
    let (negative, magnitude) = decode(bits, from);
    match Format::of(to) {
        Some(format) => magnitude.rounded(format) | if negative { format.sign } else { 0 },
        None if to == DType::Bool => (!matches!(magnitude, Magnitude::Finite(0, _))).into(),
        None => {
            let mut whole = if negative { -magnitude.truncated() } else { magnitude.truncated() };
            if Format::of(from).is_some() {
                let largest = i128::from(mask(to) >> u32::from(to.is_signed_int()));
                whole = whole.clamp(if to.is_signed_int() { -largest - 1 } else { 0 }, largest);
            }
            whole as u64 & mask(to)
        }
    }
}

fn mask(dtype: DType) -> u64 {
    u64::MAX >> (64 - 8 * dtype.size())
}

#[derive(Clone, Copy)]
enum Magnitude {
    /// An integer times a power of two.
    Finite(u64, i32),
    Infinite,
    Nan,
}

/// Whether the value is negative, and its magnitude.
fn decode(bits: u64, dtype: DType) -> (bool, Magnitude) {
    let Some(format) = Format::of(dtype) else {
        let bits = if dtype == DType::Bool { bits.min(1) } else { bits };
        let negative = dtype.is_signed_int() && bits > mask(dtype) / 2;
        let magnitude = if negative { bits.wrapping_neg() & mask(dtype) } else { bits };
        return (negative, Magnitude::Finite(magnitude, 0));
    };
    let code = bits & !format.sign;
    let magnitude = if code <= format.largest_finite {
        let doublings = (code >> format.fraction_bits).saturating_sub(1);
        let significand = code - (doublings << format.fraction_bits);
        Magnitude::Finite(significand, format.least_exponent() + doublings as i32)
    } else if Some(code) == format.infinity {
        Magnitude::Infinite
    } else {
        Magnitude::Nan
    };
    (code != bits, magnitude)
}

impl Magnitude {
    /// The code of the nearest value.
    fn rounded(self, format: Format) -> u64 {
        let (significand, exponent) = match self {
            Self::Nan => return format.nan,
            Self::Infinite => return format.overflow,
            Self::Finite(0, _) => return 0,
            Self::Finite(significand, exponent) => (u128::from(significand), exponent),
        };
        let leading = exponent + significand.ilog2() as i32;
        let last_place = (leading - format.fraction_bits as i32).max(format.least_exponent());
        let units = if last_place <= exponent {
            significand << (exponent - last_place)
        } else {
            let dropped = (last_place - exponent).min(127);
            let odd = (significand >> dropped) & 1;
            (significand + (1 << (dropped - 1)) - 1 + odd) >> dropped
        };
        // The leading bit of `units`, and any carry, add to the exponent field.
        let doublings = (last_place - format.least_exponent()) as u128;
        ((doublings << format.fraction_bits) + units).min(format.overflow.into()) as u64
    }

    /// The whole part, or a number beyond every integer dtype.
    fn truncated(self) -> i128 {
        match self {
            Self::Nan => 0,
            Self::Infinite => i128::MAX,
            Self::Finite(significand, exponent @ 0..) => {
                i128::from(significand) << exponent.min(64)
            }
            Self::Finite(significand, exponent) => i128::from(significand) >> (-exponent).min(64),
        }
    }
}
