//! Lets a Rust number stand where a value is expected.

use std::fmt::Display;

use tensorlift_core::{DType, Kind};

use super::{Builder, Value};
use crate::ir::{self, Op};

mod sealed {
    pub enum Term<'k> {
        Value(super::Value<'k>),
        Int(i128),
        Float(f64),
        Bool(bool),
    }

    pub trait Sealed<'k>: Copy {
        fn term(self) -> Term<'k>;
        /// The dtype that it has when nothing else decides.
        fn own_dtype(self) -> super::DType;
    }
}
use sealed::{Sealed, Term};

/// A [`Value`], or a Rust number or bool.
///
/// A value must have the dtype that its place demands. A Rust number takes that dtype: an integer
/// becomes a float or any integer that holds it, and a float rounds to any float.
pub trait Operand<'k>: Sealed<'k> {}

impl<'k, T: Sealed<'k>> Operand<'k> for T {}

impl<'k> Sealed<'k> for Value<'k> {
    fn term(self) -> Term<'k> {
        Term::Value(self)
    }

    fn own_dtype(self) -> DType {
        self.dtype
    }
}

macro_rules! literals {
    ($($rust:ty => $term:ident $dtype:ident,)*) => {$(
        impl<'k> Sealed<'k> for $rust {
            fn term(self) -> Term<'k> {
                Term::$term(self as _)
            }

            fn own_dtype(self) -> DType {
                DType::$dtype
            }
        }
    )*};
}

literals! {
    i32 => Int I32,
    u32 => Int U32,
    i64 => Int I64,
    u64 => Int U64,
    isize => Int I64,
    usize => Int U64,
    f32 => Float F32,
    f64 => Float F64,
    bool => Bool Bool,
}

/// The dtype of an operand that is a value.
pub(super) fn fixed_dtype<'k>(operand: impl Operand<'k>) -> Option<DType> {
    matches!(operand.term(), Term::Value(_)).then(|| operand.own_dtype())
}

impl Builder {
    /// An operand of `dtype`. `role` names its place in an error.
    pub(super) fn operand<'k>(
        &'k self,
        role: impl Display,
        operand: impl Operand<'k>,
        dtype: DType,
    ) -> Value<'k> {
        let constant = |dtype, bits| self.define(dtype, Op::Constant(bits));
        let found = match (operand.term(), dtype.kind()) {
            (Term::Value(value), _) if value.dtype == dtype => return value,
            (Term::Int(int), Kind::Int) if holds(dtype, int) => {
                return constant(dtype, int as u64 & ir::mask(dtype));
            }
            (Term::Int(int), Kind::Float) => {
                let wide = if int < 0 { DType::I64 } else { DType::U64 };
                return constant(wide, int as u64).cast(dtype);
            }
            (Term::Float(float), Kind::Float) => {
                return constant(DType::F64, float.to_bits()).cast(dtype);
            }
            (Term::Bool(bool), Kind::Bool) => return constant(dtype, bool.into()),
            (Term::Value(value), _) => value.dtype.to_string(),
            (Term::Int(int), _) => int.to_string(),
            (Term::Float(float), _) => format!("{float:?}"),
            (Term::Bool(bool), _) => bool.to_string(),
        };
        self.require(false, || format!("{role} must be {dtype}, not {found}"));
        constant(dtype, 0)
    }

    /// An operand that is a 32- or 64-bit integer, of whichever dtype it has.
    pub(super) fn integer<'k>(
        &'k self,
        role: impl Display,
        operand: impl Operand<'k>,
    ) -> Value<'k> {
        let dtype = operand.own_dtype();
        self.require(is_wide_int(dtype), || {
            format!("{role} must be i32, u32, i64 or u64, not {dtype}")
        });
        self.operand(role, operand, dtype)
    }
}

pub(super) fn is_wide_int(dtype: DType) -> bool {
    dtype.kind() == Kind::Int && dtype.size() >= 4
}

fn holds(dtype: DType, int: i128) -> bool {
    let values = i128::from(ir::mask(dtype)) + 1;
    let least = if dtype.is_signed_int() { -values / 2 } else { 0 };
    (least..least + values).contains(&int)
}
