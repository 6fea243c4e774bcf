//! Element types.

use std::{fmt, str::FromStr};

use bytemuck::{CheckedBitPattern, NoUninit};

use crate::{Error, ErrorKind};

/// The family that a [`DType`] belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Floating point.
    Float,
    /// Signed or unsigned integers.
    Int,
    /// True or false.
    Bool,
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that is the element of a tensor.
pub trait Element:
    sealed::Sealed + NoUninit + CheckedBitPattern + Default + fmt::Debug + Send + Sync
{
    /// Its run-time name.
    const DTYPE: DType;
}

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident $name:literal $kind:ident $element:ty;)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $variant,)*
        }

        impl DType {
            /// Every one.
            pub const ALL: [Self; 15] = [$(Self::$variant),*];

            /// The bytes of one element.
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$element>(),)* }
            }

            /// Its family.
            pub const fn kind(self) -> Kind {
                match self { $(Self::$variant => Kind::$kind,)* }
            }

            /// The name that it displays as and parses from.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }

        $(
            impl sealed::Sealed for $element {}
            impl Element for $element {
                const DTYPE: DType = DType::$variant;
            }
        )*
    };
}

dtypes! {
    F64 "f64" Float f64;
    F32 "f32" Float f32;
    F16 "f16" Float half::f16;
    BF16 "bf16" Float half::bf16;
    /// It has no infinities, and its largest value is 448.
    F8E4M3 "f8e4m3" Float float8::F8E4M3;
    /// Its largest finite value is 57,344.
    F8E5M2 "f8e5m2" Float float8::F8E5M2;
    I8 "i8" Int i8;
    I16 "i16" Int i16;
    I32 "i32" Int i32;
    I64 "i64" Int i64;
    U8 "u8" Int u8;
    U16 "u16" Int u16;
    U32 "u32" Int u32;
    U64 "u64" Int u64;
    /// One byte. Any value but zero reads as true.
    Bool "bool" Bool bool;
}

impl DType {
    /// Whether it is an integer that can be negative.
    pub const fn is_signed_int(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The unsigned integer of the same size.
    pub const fn bits(self) -> Self {
        match self.size() {
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|dtype| dtype.name().eq_ignore_ascii_case(name)).ok_or_else(
            || {
                let reason =
                    format!("{name:?} is not one of {}", Self::ALL.map(Self::name).join(", "));
                Error::new("parse dtype", ErrorKind::InvalidArgument(reason))
            },
        )
    }
}
