use tensorlift_core::{DType, Element, cast::cast_bits};

/// One value of any dtype. It converts from every [`Element`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// Its dtype.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The value converted as [`Tensor::cast`](crate::Tensor::cast) converts it.
    #[must_use]
    pub fn cast(self, dtype: DType) -> Self {
        Self { dtype, bits: cast_bits(self.bits, self.dtype, dtype) }
    }

    /// Its bits, in the low bytes.
    pub fn bits(self) -> u64 {
        self.bits
    }
}

impl<T: Element> From<T> for Scalar {
    fn from(value: T) -> Self {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Self { dtype: T::DTYPE, bits: u64::from_le_bytes(bytes) }
    }
}
