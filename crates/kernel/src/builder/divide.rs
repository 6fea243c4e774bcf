//! Integer division by a constant, as shifts and products. NVIDIA's driver would really divide.

use tensorlift_core::Kind;

use super::Value;
use crate::ir::{self, Binary};

impl Value<'_> {
    /// The result of `op`, if it is a quotient or remainder by a positive integer constant.
    pub(super) fn divide_by_constant(self, op: Binary, divisor: Self) -> Option<Self> {
        if !matches!(op, Binary::Div | Binary::Rem) || self.dtype.kind() != Kind::Int {
            return None;
        }
        let known = ir::integer(self.builder.known_bits(divisor)?, self.dtype);
        let known = u64::try_from(known).ok().filter(|&known| known > 0)?;
        let quotient = if self.dtype.is_signed_int() {
            let magnitude = self.abs().bitcast(self.dtype.bits()).unsigned_quotient(known);
            let magnitude = magnitude.bitcast(self.dtype);
            self.lt(0).select(-magnitude, magnitude)
        } else if op == Binary::Rem && known.is_power_of_two() {
            return Some(self & (known - 1));
        } else {
            self.unsigned_quotient(known)
        };
        Some(if op == Binary::Div { quotient } else { self - quotient * divisor })
    }

    /// Multiplies by the reciprocal, rounded up, as Granlund and Montgomery describe.
    fn unsigned_quotient(self, divisor: u64) -> Self {
        let (shift, width) = (divisor.ilog2(), 8 * self.dtype.size() as u32);
        if divisor.is_power_of_two() {
            return self >> shift;
        }
        let (divisor, scale) = (u128::from(divisor), 1u128 << (width + shift));
        let reciprocal = scale.div_ceil(divisor);
        if reciprocal * divisor - scale <= 1 << shift {
            return self.mul_hi(reciprocal as u64) >> shift;
        }
        // It needs one more bit than the dtype has, so the top bit's share is added separately.
        let low_bits = (((2 << shift) - divisor) << width).div_ceil(divisor);
        let share = self.mul_hi(low_bits as u64);
        (((self - share) >> 1) + share) >> shift
    }
}
