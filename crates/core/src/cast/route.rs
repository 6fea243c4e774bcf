//! The vector loops that each pair of dtypes takes.

use super::{
    format::Format,
    lanes::{narrow, narrow_to_bf16, round_to_odd, saturate, shorten, widen},
};
use crate::{
    DType::{self, *},
    Kind,
    simd::{Loop, dense_loop},
};

/// How dense elements are converted.
pub(crate) enum Route {
    SameBits,
    Direct(Loop),
    /// For the rarer pairs, which keeps the number of loops down.
    ThroughF32(Loop, Loop),
}

/// The loop that `$body` makes of the Rust type of an integer dtype.
macro_rules! for_int {
    ($dtype:expr, $int:ident => $body:expr) => {
        for_int!($dtype, $int => $body; I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64)
    };
    ($dtype:expr, $int:ident => $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {
            $($variant => { type $int = $type; $body })*
            other => unreachable!("no loop takes {other} as an integer"),
        }
    };
}

impl Route {
    pub fn new(from: DType, to: DType) -> Self {
        Self::Direct(match (from, to) {
            (Bool | I8 | U8, Bool) | (Bool, I8 | U8) => dense_loop!(|x: u8| u8::from(x != 0)),
            _ if from == to => return Self::SameBits,
            _ if from.kind() == Kind::Int && to.kind() == Kind::Int => {
                return between_ints(from, to);
            }
            (F32, _) => from_f32(to),
            (_, F32) => to_f32(from),
            (F16 | BF16 | F8E4M3 | F8E5M2 | Bool, _) | (_, F16 | BF16 | F8E4M3 | F8E5M2 | Bool) => {
                return Self::ThroughF32(to_odd_f32(from), from_f32(to));
            }
            (F64, _) => for_int!(to, Int => dense_loop!(|x: f64| saturate!(x, f64, Int))),
            _ => for_int!(from, Int => dense_loop!(|x: Int| x as f64)),
        })
    }
}

fn between_ints(from: DType, to: DType) -> Route {
    // The sign of the source matters only when it is extended, and that of the result never.
    let from = if from.size() < to.size() { from } else { from.bits() };
    Route::Direct(match to.size() {
        size if size == from.size() => return Route::SameBits,
        1 => for_int!(from, Int => dense_loop!(|x: Int| x as u8); U16 u16, U32 u32, U64 u64),
        2 => for_int!(from, Int => dense_loop!(|x: Int| x as u16); I8 i8, U8 u8, U32 u32, U64 u64),
        4 => {
            for_int!(from, Int => dense_loop!(|x: Int| x as u32); I8 i8, U8 u8, I16 i16, U16 u16, U64 u64)
        }
        _ => {
            for_int!(from, Int => dense_loop!(|x: Int| x as u64); I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32)
        }
    })
}

fn to_f32(from: DType) -> Loop {
    match from {
        F64 => dense_loop!(|x: f64| x as f32),
        F16 => f16_loops().0,
        BF16 => dense_loop!(|x: u16| u32::from(x) << 16),
        F8E4M3 => dense_loop!(|x: u8| widen(x.into(), Format::E4M3)),
        F8E5M2 => dense_loop!(|x: u8| widen(x.into(), Format::E5M2)),
        Bool => dense_loop!(|x: u8| f32::from(x != 0)),
        _ => for_int!(from, Int => dense_loop!(|x: Int| x as f32)),
    }
}

/// To an f32 that is zero only if the source is, and that can be narrowed without rounding twice.
fn to_odd_f32(from: DType) -> Loop {
    match from {
        F64 => dense_loop!(|x: f64| round_to_odd(x)),
        I32 => dense_loop!(|x: i32| round_to_odd(x.into())),
        U32 => dense_loop!(|x: u32| round_to_odd(x.into())),
        I64 => {
            dense_loop!(|x: i64| round_to_odd(shorten(x as u64, x.unsigned_abs()) as i64 as f64))
        }
        U64 => dense_loop!(|x: u64| round_to_odd(shorten(x, x) as f64)),
        _ => to_f32(from),
    }
}

fn from_f32(to: DType) -> Loop {
    match to {
        F64 => dense_loop!(|x: f32| f64::from(x)),
        F16 => f16_loops().1,
        BF16 => dense_loop!(|x: f32| narrow_to_bf16(x)),
        F8E4M3 => dense_loop!(|x: f32| narrow(x, Format::E4M3) as u8),
        F8E5M2 => dense_loop!(|x: f32| narrow(x, Format::E5M2) as u8),
        Bool => dense_loop!(|x: f32| u8::from(x != 0.0)),
        _ => for_int!(to, Int => dense_loop!(|x: f32| saturate!(x, f32, Int))),
    }
}

/// The loops from f16 to f32, and back.
fn f16_loops() -> (Loop, Loop) {
    #[cfg(target_arch = "x86_64")]
    if let Some(loops) = super::f16c::loops() {
        return loops;
    }
    (
        dense_loop!(|x: u16| widen(x.into(), Format::F16)),
        dense_loop!(|x: f32| narrow(x, Format::F16) as u16),
    )
}
