use ndarray::{ArrayRef, Dimension};
use tensorlift_core::{
    DType, Element, ErrorKind,
    layout::{Layout, element_count},
    walk::Dims,
};

/// How an array lies in a run of host bytes, which need not be aligned. It is checked when used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostLayout {
    pub(crate) dtype: DType,
    pub(crate) shape: Dims<usize>,
    /// The strides and the offset. `None` for row-major.
    strided: Option<(Dims<isize>, usize)>,
}

impl HostLayout {
    /// Row-major, filling all of the bytes.
    pub fn dense(dtype: DType, shape: impl AsRef<[usize]>) -> Self {
        Self { dtype, shape: shape.as_ref().into(), strided: None }
    }

    /// With a step in bytes along each axis, from the element that begins at byte `offset`.
    pub fn strided(
        dtype: DType,
        shape: impl AsRef<[usize]>,
        byte_strides: impl AsRef<[isize]>,
        offset: usize,
    ) -> Self {
        Self { strided: Some((byte_strides.as_ref().into(), offset)), ..Self::dense(dtype, shape) }
    }

    /// An array's layout, with the address and length of the bytes that it spans.
    pub(crate) fn of_array<T: Element, D: Dimension>(
        array: &ArrayRef<T, D>,
        first: *mut T,
    ) -> (Self, *mut [u8]) {
        let size = size_of::<T>() as isize;
        let axes = || {
            array
                .shape()
                .iter()
                .zip(array.strides())
                .map(|(&extent, &stride)| (extent.saturating_sub(1) as isize, stride))
        };
        let strides: Dims<_> = axes()
            .map(|(steps, stride)| if steps > 0 && !array.is_empty() { stride * size } else { 0 })
            .collect();
        let reaches = || axes().zip(&strides).map(|((steps, _), stride)| steps * stride);
        let before = reaches().filter(|&reach| reach < 0).sum::<isize>().unsigned_abs();
        let len = reaches().map(isize::unsigned_abs).sum::<usize>() + size_of::<T>();
        let bytes =
            std::ptr::slice_from_raw_parts_mut(first.cast::<u8>().wrapping_sub(before), len);
        (Self::strided(T::DTYPE, array.shape(), strides, before), bytes)
    }

    /// The layout in bytes, if it lies within `len` of them.
    pub(crate) fn resolve(&self, len: usize) -> Result<Layout, ErrorKind> {
        let size = self.dtype.size();
        match &self.strided {
            Some((strides, offset)) => Layout::strided(&self.shape, strides, *offset, size, len),
            None => match element_count(&self.shape, size)? * size {
                needed if needed == len => Layout::dense(&self.shape, size, 0),
                needed => Err(ErrorKind::InvalidArgument(format!(
                    "{} {:?} takes {needed} bytes, but there are {len}",
                    self.dtype, self.shape
                ))),
            },
        }
    }
}
