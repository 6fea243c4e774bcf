//! Views of a tensor, which copy nothing.

use std::ops::RangeBounds;

use tensorlift_core::{DType, ErrorKind, Result, layout::Layout, walk::Dims};

use super::{Tensor, TensorKind};
use crate::buffer::resolve_range;

/// # Views
impl<K: TensorKind> Tensor<K> {
    fn viewed(
        &self,
        operation: &'static str,
        view: impl FnOnce(&Layout) -> Result<Layout, ErrorKind>,
    ) -> Result<Self> {
        let layout = view(&self.view.layout).map_err(|kind| self.origin(operation).error(kind))?;
        Ok(Self::new(&self.stream, self.view.with(self.view.dtype, layout)))
    }

    /// The same elements in the same row-major order. It fails if no strides give that; reshape
    /// the [`contiguous`](Self::contiguous) tensor then.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        let needs_copy = || {
            ErrorKind::InvalidArgument(format!(
                "{self:?} has no view of shape {shape:?}: make it contiguous first"
            ))
        };
        self.viewed("reshape", |layout| {
            layout.reshape(shape, self.view.dtype.size())?.ok_or_else(needs_copy)
        })
    }

    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this.
    pub fn permute(&self, axes: impl AsRef<[usize]>) -> Result<Self> {
        self.viewed("permute", |layout| layout.permute(axes.as_ref()))
    }

    /// Swaps two axes.
    pub fn transpose(&self, first: usize, second: usize) -> Result<Self> {
        self.viewed("transpose", |layout| {
            layout.extent(first.max(second))?;
            let mut axes: Dims<_> = (0..layout.shape().len()).collect();
            axes.swap(first, second);
            layout.permute(&axes)
        })
    }

    /// A range along one axis.
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.slice_with_step(axis, range, 1)
    }

    /// Every `step`th element of a range along one axis, from the range's end if `step` is negative.
    pub fn slice_with_step(
        &self,
        axis: usize,
        range: impl RangeBounds<usize>,
        step: isize,
    ) -> Result<Self> {
        self.viewed("slice", |layout| {
            layout.slice(axis, resolve_range(range, layout.extent(axis)?)?, step)
        })
    }

    /// Reverses one axis.
    pub fn flip(&self, axis: usize) -> Result<Self> {
        self.slice_with_step(axis, .., -1)
    }

    /// Repeats axes of extent 1, and adds axes in front, to reach `shape`. The result cannot be written.
    pub fn broadcast(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.viewed("broadcast", |layout| layout.broadcast(shape.as_ref(), self.view.dtype.size()))
    }

    /// Removes an axis of extent 1.
    pub fn squeeze(&self, axis: usize) -> Result<Self> {
        self.viewed("squeeze", |layout| layout.squeeze(axis))
    }

    /// Inserts an axis of extent 1.
    pub fn unsqueeze(&self, axis: usize) -> Result<Self> {
        self.viewed("unsqueeze", |layout| layout.unsqueeze(axis))
    }

    /// The same bits as another dtype. If its size differs, the last axis must be dense, and grows
    /// or shrinks to match.
    pub fn bitcast(&self, dtype: DType) -> Result<Tensor> {
        let layout = self.view.layout.with_element_size(self.view.dtype.size(), dtype.size());
        Ok(Tensor::new(
            &self.stream,
            self.view.with(dtype, layout.map_err(|kind| self.origin("bitcast").error(kind))?),
        ))
    }
}
