//! Packing and unpacking pieces of a strided host view.

use std::ops::Range;

use super::{
    evaluate::Evaluator,
    layout::{Layout, View},
    steps::Steps,
};
use crate::{DType, host_copy::Stores, program::Program};

/// A plan for moving ranges of a view's row-major order to and from dense memory, with a cast.
///
/// Each call runs on the calling thread alone, and its stores are visible to other threads and to
/// devices when it returns. Bools are normalised both ways.
#[derive(Clone, Debug)]
pub struct Strided {
    view: Layout,
    packed: Layout,
    to_packed: Steps,
    from_packed: Steps,
}

impl Strided {
    /// For a view of `dtype` that has at least one element, and is packed as `packed_dtype`.
    /// Strides may be negative, zero, or not a multiple of the element's size.
    ///
    /// # Panics
    /// If there is not one stride for each axis.
    pub fn new(shape: &[usize], byte_strides: &[isize], dtype: DType, packed_dtype: DType) -> Self {
        assert_eq!(shape.len(), byte_strides.len(), "each axis has one stride");
        let axes = shape.iter().copied().zip(byte_strides.iter().copied());
        Self {
            view: Layout::new(dtype.size(), axes),
            packed: Layout::dense(packed_dtype.size()),
            to_packed: Steps::new(&Program::cast(dtype, packed_dtype)),
            from_packed: Steps::new(&Program::cast(packed_dtype, dtype)),
        }
    }

    /// Writes `elements` of the view densely at `packed`. `first` is the element whose indices are
    /// all zero.
    ///
    /// # Safety
    /// `elements` must lie within the view, and be readable and initialised. `packed` must be
    /// writable for as many, and apart from the view.
    pub unsafe fn gather(
        &self,
        first: *const u8,
        elements: Range<usize>,
        packed: *mut u8,
        stores: Stores,
    ) {
        let [view, packed] = self.views(first.cast_mut(), elements.start, packed);
        let mut evaluator = Evaluator::new(&self.to_packed, &[], elements.len(), stores);
        // SAFETY: the caller vouches for these positions of both views.
        unsafe { evaluator.run(&[packed, view], elements) };
    }

    /// Writes `elements` of the view from the dense ones at `packed`, and no bytes between them.
    ///
    /// # Safety
    /// `elements` must lie within the view, and be writable. `packed` must be readable and
    /// initialised for as many, and apart from the view. If elements overlap, `stores` must be
    /// [`Stores::Cached`], and which of them prevails is unspecified.
    pub unsafe fn scatter(
        &self,
        packed: *const u8,
        elements: Range<usize>,
        first: *mut u8,
        stores: Stores,
    ) {
        let views = self.views(first, elements.start, packed.cast_mut());
        let mut evaluator = Evaluator::new(&self.from_packed, &[], elements.len(), stores);
        // SAFETY: the caller vouches for these positions of both views.
        unsafe { evaluator.run(&views, elements) };
    }

    fn views(&self, first: *mut u8, start: usize, packed: *mut u8) -> [View<'_>; 2] {
        [View { layout: &self.view, first }, View::with_position_at(&self.packed, start, packed)]
    }
}
