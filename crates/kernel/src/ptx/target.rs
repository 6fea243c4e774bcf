//! The generations of hardware that the printer tells apart.

use tensorlift_core::DType::{BF16, F8E4M3, F8E5M2, F16};

use crate::casts::NativeCasts;

/// A driver compiles a module for any device of its target or later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Sm50,
    /// Schedules threads independently, which a module for an older target opts out of.
    Sm70,
    /// Rounds to bf16, copies asynchronously, and has a minimum and maximum that keep NaN.
    Sm80,
    /// Converts fp8. So does sm_89, but only from PTX 8.1, which CUDA 12.0 refuses.
    Sm90,
}

impl Target {
    pub fn of((major, _minor): (u32, u32)) -> Self {
        match major {
            ..7 => Self::Sm50,
            7 => Self::Sm70,
            8 => Self::Sm80,
            9.. => Self::Sm90,
        }
    }

    /// The first PTX version that knows it, and its name there.
    pub fn directives(self) -> &'static str {
        match self {
            Self::Sm50 => ".version 4.0\n.target sm_50",
            Self::Sm70 => ".version 6.0\n.target sm_70",
            Self::Sm80 => ".version 7.0\n.target sm_80",
            Self::Sm90 => ".version 7.8\n.target sm_90",
        }
    }

    /// Widening bf16 and E5M2 is a shift, which no instruction beats.
    pub fn native_casts(self) -> NativeCasts {
        match self {
            Self::Sm50 | Self::Sm70 => NativeCasts { from_f32: &[F16], to_f32: &[F16] },
            Self::Sm80 => NativeCasts { from_f32: &[F16, BF16], to_f32: &[F16] },
            Self::Sm90 => {
                NativeCasts { from_f32: &[F16, BF16, F8E4M3, F8E5M2], to_f32: &[F16, F8E4M3] }
            }
        }
    }
}
