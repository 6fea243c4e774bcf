//! Transcendental functions of f32 that vectorise.
//!
//! They sum short series in f64, which leaves the last rounding as almost the only error: results
//! are within 1 ULP, and the same on every processor.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
/// A sum with this is rounded to an integer, which is left in its low bits.
const ROUNDER: f64 = (3u64 << (FRACTION_BITS - 1)) as f64;

#[inline(always)]
fn polynomial<const N: usize>(x: f64, lowest_first: [f64; N]) -> f64 {
    let mut sum = lowest_first[N - 1];
    for index in (0..N - 1).rev() {
        sum = sum * x + lowest_first[index];
    }
    sum
}

/// A power of two `p` and a small `q` such that `exp(x) = p * (1 + q)`.
#[inline(always)]
fn split_exp(x: f32) -> (f64, f64) {
    // Beyond these limits every result is the same, once it is an f32.
    let x = f64::from(x.clamp(-110.0, 110.0));
    let shifted = x * LOG2_E + ROUNDER;
    let rest = x - (shifted - ROUNDER) * LN_2;
    let power = (shifted.to_bits() << FRACTION_BITS).wrapping_add(1f64.to_bits());
    let factorials = [1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0];
    (f64::from_bits(power), rest * polynomial(rest, factorials.map(f64::recip)))
}

#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    let (power, small) = split_exp(x);
    (power * (1.0 + small)) as f32
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    let (power, small) = split_exp(2.0 * x.abs());
    let exp_minus_one = power * small + (power - 1.0);
    ((exp_minus_one / (exp_minus_one + 2.0)) as f32).copysign(x)
}

#[inline(always)]
pub(super) fn log(x: f32) -> f32 {
    // x = 2^exponent * near_one, and log(near_one) = 2 * atanh(ratio).
    let bits = f64::from(x).to_bits();
    let exponent = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i64 >> FRACTION_BITS;
    let near_one = f64::from_bits(bits.wrapping_sub((exponent << FRACTION_BITS) as u64));
    let ratio = (near_one - 1.0) / (near_one + 1.0);
    let series = polynomial(ratio * ratio, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let finite = (f64::from(exponent as i32) * LN_2 + ratio * series) as f32;
    let special = if x < 0.0 { f32::NAN } else { x };
    let special = if x == 0.0 { f32::NEG_INFINITY } else { special };
    if x > 0.0 && x < f32::INFINITY { finite } else { special }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(function: fn(f32) -> f32, exact: fn(f64) -> f64) {
        let edges = [0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, 88.722_84, -103.9];
        for x in (0..=u32::MAX).step_by(4099).map(f32::from_bits).chain(edges) {
            let (actual, expected) = (function(x), exact(x.into()) as f32);
            let allowed = u32::from(expected.is_finite() && expected != 0.0);
            let close = actual.to_bits().abs_diff(expected.to_bits()) <= allowed;
            assert!(
                if expected.is_nan() { actual.is_nan() } else { close },
                "{x:e} gave {actual:e}"
            );
        }
    }

    #[test]
    fn results_are_within_one_ulp() {
        check(exp, f64::exp);
        check(log, f64::ln);
        check(tanh, f64::tanh);
    }
}
