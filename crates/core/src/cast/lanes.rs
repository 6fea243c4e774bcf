//! Conversions of one value that have no branches once compiled, so that loops of them vectorise.

use super::format::Format;

const SIGN: u32 = Format::F32.sign as u32;
const INFINITY: u32 = f32::INFINITY.to_bits();
const FRACTION_BITS: u32 = Format::F32.fraction_bits;

/// The bits of the f32 that is two to this power.
#[inline(always)]
const fn power_of_two(exponent: i32) -> u32 {
    ((exponent + Format::F32.bias) as u32) << FRACTION_BITS
}

/// The value of an f16 or fp8.
#[inline(always)]
pub(super) fn widen(bits: u32, format: Format) -> f32 {
    let code = bits & (format.sign as u32 - 1);
    let magnitude = if code > format.largest_finite as u32 {
        let infinite = format.infinity.is_some_and(|infinity| code == infinity as u32);
        if infinite { INFINITY } else { f32::NAN.to_bits() }
    } else if code < 1 << format.fraction_bits {
        (code as i32 as f32 * f32::from_bits(power_of_two(format.least_exponent()))).to_bits()
    } else {
        (code << (FRACTION_BITS - format.fraction_bits)) + power_of_two(-format.bias)
    };
    f32::from_bits(magnitude | (bits ^ code) << (format.sign as u32).leading_zeros())
}

/// The bits of the nearest f16 or fp8.
#[inline(always)]
pub(super) fn narrow(value: f32, format: Format) -> u32 {
    let magnitude = value.to_bits() & !SIGN;
    let code = if magnitude > INFINITY {
        format.nan as u32
    } else if magnitude < power_of_two(1 - format.bias) {
        // The sum's last place is the format's, so the addition does the rounding.
        let anchor = power_of_two(format.least_exponent() + FRACTION_BITS as i32);
        (value.abs() + f32::from_bits(anchor)).to_bits() - anchor
    } else {
        let rebiased = magnitude - power_of_two(-format.bias);
        round_off(rebiased, FRACTION_BITS - format.fraction_bits).min(format.overflow as u32)
    };
    code | (value.to_bits() & SIGN) >> (format.sign as u32).leading_zeros()
}

/// The bits of the nearest bf16.
#[inline(always)]
pub(super) fn narrow_to_bf16(value: f32) -> u16 {
    (if value.is_nan() { Format::BF16.nan as u32 } else { round_off(value.to_bits(), 16) }) as u16
}

/// Shifts right, rounding to nearest even.
#[inline(always)]
fn round_off(bits: u32, dropped: u32) -> u32 {
    (bits + (1 << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped
}

/// Rounds toward zero, and sets the last bit if that lost anything. Rounding the result to a
/// format at least two bits shorter is the same as rounding `value` once.
#[inline(always)]
pub(super) fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | u32::from(f64::from(nearest) != value))
}

/// Folds the low bits of an integer too long for an f64 into one, which rounds to odd. `magnitude`
/// is its absolute value.
#[inline(always)]
pub(super) fn shorten(bits: u64, magnitude: u64) -> u64 {
    const LOW: u64 = (1 << (u64::BITS - f64::MANTISSA_DIGITS)) - 1;
    if magnitude >> f64::MANTISSA_DIGITS == 0 { bits } else { (bits | ((bits & LOW) + LOW)) & !LOW }
}

/// The same as `value as $int`, which the compiler does not vectorise.
macro_rules! saturate {
    ($value:ident, $float:ty, $int:ty) => {{
        let (least, most) = (<$int>::MIN as $float, <$int>::MAX as $float);
        let inside = if $value > least && $value < most { $value } else { 0.0 };
        // SAFETY: it is zero, or strictly between the integer's limits.
        let whole = unsafe { inside.to_int_unchecked::<$int>() };
        let whole = if $value <= least { <$int>::MIN } else { whole };
        if $value >= most { <$int>::MAX } else { whole }
    }};
}
pub(super) use saturate;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, cast::cast_bits};

    /// Slices of f16 do not come this way on a processor that converts them itself.
    #[test]
    fn f16_converts_without_the_processor() {
        for bits in 0..=0xFFFF {
            let value = widen(bits, Format::F16);
            let expected = cast_bits(bits.into(), DType::F16, DType::F32) as u32;
            if f32::from_bits(expected).is_nan() {
                assert!(value.is_nan() && narrow(value, Format::F16) & 0x7FFF > 0x7C00);
                continue;
            }
            assert_eq!(value.to_bits(), expected);
            for nudge in [0, 0xFFF, 0x1000, 0x1001].into_iter().filter(|_| value.is_finite()) {
                let near = expected + nudge;
                let narrowed = narrow(f32::from_bits(near), Format::F16);
                assert_eq!(u64::from(narrowed), cast_bits(near.into(), DType::F32, DType::F16));
            }
        }
    }
}
