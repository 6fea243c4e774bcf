//! Kinds of tensor that a function can demand at compile time.

use std::fmt::Debug;

use tensorlift_core::DType;

mod sealed {
    pub trait Sealed {}
}

/// What is known at compile time of a [`Tensor`](crate::Tensor)'s dtype.
pub trait TensorKind: sealed::Sealed + Send + Sync + 'static {
    /// The dtypes of this kind.
    type DType: Copy + Debug + Eq + Into<DType>;

    /// What to call the kind.
    const NAME: &'static str;

    /// The dtype, if it is of this kind.
    fn narrow(dtype: DType) -> Option<Self::DType>;
}

/// A tensor of any dtype.
#[derive(Clone, Copy, Debug)]
pub enum Any {}

impl sealed::Sealed for Any {}

impl TensorKind for Any {
    type DType = DType;
    const NAME: &'static str = "of any dtype";

    fn narrow(dtype: DType) -> Option<DType> {
        Some(dtype)
    }
}

macro_rules! kind {
    ($kind:ident, $name:literal, $dtypes:ident { $($variant:ident),* }) => {
        #[doc = concat!("A tensor of ", $name, ".")]
        #[derive(Clone, Copy, Debug)]
        pub enum $kind {}

        #[doc = concat!("The dtypes of a tensor of ", $name, ".")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $dtypes {
            $(#[doc = concat!("[`DType::", stringify!($variant), "`].")] $variant,)*
        }

        impl From<$dtypes> for DType {
            fn from(dtype: $dtypes) -> Self {
                match dtype { $($dtypes::$variant => Self::$variant,)* }
            }
        }

        impl sealed::Sealed for $kind {}

        impl TensorKind for $kind {
            type DType = $dtypes;
            const NAME: &'static str = $name;

            fn narrow(dtype: DType) -> Option<$dtypes> {
                match dtype {
                    $(DType::$variant => Some($dtypes::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

kind!(Float, "floats", FloatType { F64, F32, F16, BF16, F8E4M3, F8E5M2 });
kind!(Int, "integers", IntType { I8, I16, I32, I64, U8, U16, U32, U64 });
kind!(Bool, "bools", BoolType { Bool });
