//! Where the positions of a row-major order lie in one operand's memory.

use std::{ops::Range, ptr::copy_nonoverlapping};

use super::plane::{Plane, Strides};
use crate::{
    host_copy::{Stores, Writer},
    simd::{LINE, PREFETCH_DISTANCE, Source, prefetch},
    walk::{Dims, Walk},
};

/// The bytes from which a dense row is used where it lies, rather than packed with its neighbours.
const LONG_ROW: usize = 2048;
/// The bytes of dense rows that are prefetched before they are written: too short for a [`Writer`]
/// to stream, and long enough to pay for it.
const UNSTREAMED_ROW: Range<usize> = LINE..1024;
/// The most elements in a pattern.
const LONGEST_PATTERN: usize = 256;
/// The bytes from which a dense row is copied faster whole than through a pattern.
const SHORT_ROW: usize = 16;

#[derive(Clone, Copy, Debug)]
struct Axis {
    extent: usize,
    /// In bytes.
    stride: isize,
}

/// Merged axes with strides in bytes. A row runs along the innermost.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    /// The bytes of an element.
    pub size: usize,
    /// Innermost first, and at least two.
    axes: Dims<Axis>,
    /// Unless it is empty, the offset of each column of a row, which then stands for several short
    /// axes and has a stride of zero.
    pattern: Vec<isize>,
    /// Whether rows are dense, and long or alone.
    pub has_long_rows: bool,
    /// Prefetches run this many elements ahead, or none if zero.
    lead: usize,
}

impl Layout {
    /// From the extent and byte stride of each axis, outermost first.
    pub fn new(size: usize, given: impl DoubleEndedIterator<Item = (usize, isize)>) -> Self {
        let mut axes = Dims::<Axis>::new();
        for (extent, stride) in given.rev().filter(|&(extent, _)| extent > 1) {
            match axes.last_mut() {
                Some(inner) if inner.stride.checked_mul(inner.extent as isize) == Some(stride) => {
                    inner.extent *= extent;
                }
                _ => axes.push(Axis { extent, stride }),
            }
        }
        while axes.len() < 2 {
            axes.push(Axis { extent: 1, stride: size as isize });
        }
        let pattern = fold_short_axes(&mut axes, size);
        let Axis { extent, stride } = axes[0];
        let has_long_rows =
            stride == size as isize && (extent * size >= LONG_ROW || axes[1].extent == 1);
        let lead = PREFETCH_DISTANCE / stride.unsigned_abs().clamp(size, LINE);
        Self { size, axes, pattern, has_long_rows, lead }
    }

    /// One operand of a walk, with its axes in this order.
    pub fn of_operand(
        walk: &Walk,
        operand: usize,
        size: usize,
        order: impl DoubleEndedIterator<Item = usize>,
    ) -> Self {
        let strides = &walk.operands[operand].strides;
        Self::new(size, order.map(|axis| (walk.shape[axis], strides[axis] * size as isize)))
    }

    /// Any number of adjacent elements.
    pub fn dense(size: usize) -> Self {
        Self::new(size, [(isize::MAX as usize / size, size as isize)].into_iter())
    }

    /// The same, for memory that is already in the cache.
    pub fn without_prefetch(self) -> Self {
        Self { lead: 0, ..self }
    }

    /// Calls `index` with each axis's index at `position`, and returns its offset in bytes.
    #[inline]
    fn locate(&self, mut position: usize, mut index: impl FnMut(usize)) -> isize {
        let mut offset = 0;
        for axis in &self.axes {
            let along;
            (position, along) = if position < axis.extent {
                (0, position)
            } else {
                (position / axis.extent, position % axis.extent)
            };
            index(along);
            offset += along as isize * axis.stride;
        }
        offset
    }

    /// The distance in bytes from an element in this column to the one to prefetch.
    fn ahead(&self, column: usize) -> isize {
        let (row, pitch) = (self.axes[0], self.axes[1].stride);
        let along = |elements: usize| row.stride.wrapping_mul(elements as isize);
        if row.extent <= self.lead {
            pitch.wrapping_mul(self.lead.div_ceil(row.extent) as isize)
        } else if column + self.lead < row.extent {
            along(self.lead)
        } else {
            pitch.wrapping_sub(along(row.extent - self.lead))
        }
    }

    /// Cuts `range` into planes, and passes each with its offset in bytes, its first column, and
    /// the number of elements before it.
    #[inline]
    fn for_each_plane(
        &self,
        range: Range<usize>,
        mut visit: impl FnMut(Plane, isize, usize, usize),
    ) {
        let axes = &self.axes[..];
        let mut indices = Dims::new();
        let mut offset = self.locate(range.start, |index| indices.push(index));
        let indices = &mut indices[..];
        let mut done = 0;
        while done < range.len() {
            let left = range.len() - done;
            let columns = left.min(axes[0].extent - indices[0]);
            let whole_rows = columns == axes[0].extent;
            let mut rows = if whole_rows { axes[1].extent - indices[1] } else { 1 };
            if rows * columns > left {
                rows = left / columns;
            }
            visit(Plane { rows, columns, size: self.size }, offset, indices[0], done);
            done += rows * columns;

            // Either the range is done, or the plane ended with a row.
            offset -= std::mem::take(&mut indices[0]) as isize * axes[0].stride;
            let mut carry = rows;
            for (axis, index) in axes.iter().zip(indices.iter_mut()).skip(1) {
                let next = if *index + carry < axis.extent { *index + carry } else { 0 };
                offset += (next as isize - *index as isize) * axis.stride;
                (*index, carry) = (next, 1);
                if next > 0 {
                    break;
                }
            }
        }
    }

    fn strides(&self) -> Strides {
        Strides { pitch: self.axes[1].stride, step: self.axes[0].stride }
    }
}

/// Where planes are too small to pay for starting each, makes one row of the innermost axes, and
/// returns its pattern.
fn fold_short_axes(axes: &mut Dims<Axis>, size: usize) -> Vec<isize> {
    let elements = |count: usize| axes[..count].iter().map(|axis| axis.extent).product::<usize>();
    let copies_rows = axes[0].stride == size as isize && axes[0].extent * size >= SHORT_ROW;
    let short = (2..axes.len()).take_while(|&count| elements(count) <= LONGEST_PATTERN).last();
    let Some(count) = short.filter(|_| !copies_rows) else { return Vec::new() };
    let mut pattern = Vec::with_capacity(elements(count));
    pattern.push(0);
    for axis in axes.drain(..count) {
        for earlier in 0..pattern.len() * (axis.extent - 1) {
            pattern.push(pattern[earlier] + axis.stride);
        }
    }
    axes.insert(0, Axis { extent: pattern.len(), stride: 0 });
    pattern
}

/// A layout placed in memory.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub layout: &'a Layout,
    /// The address of position zero.
    pub first: *mut u8,
}

// SAFETY: it is only an address; each method that goes through it is unsafe.
unsafe impl Sync for View<'_> {}

impl<'a> View<'a> {
    /// The view of a [`Layout::dense`] that has `position` at the address `at`.
    pub fn with_position_at(layout: &'a Layout, position: usize, at: *mut u8) -> Self {
        Self { layout, first: at.wrapping_sub(position.wrapping_mul(layout.size)) }
    }

    /// The address of `position`, and the number of elements from there to the end of its row.
    #[inline]
    pub fn row_from(self, position: usize) -> (*mut u8, usize) {
        let mut column = None;
        let offset = self.layout.locate(position, |index| _ = column.get_or_insert(index));
        (self.first.wrapping_offset(offset), self.layout.axes[0].extent - column.unwrap_or(0))
    }

    /// The source for `count` elements of a row, given what [`Self::row_from`] returned.
    pub fn source(self, (at, left): (*mut u8, usize), count: usize) -> Source {
        Source { at, ahead: self.layout.ahead(self.layout.axes[0].extent - left + count / 2) }
    }

    /// Starts to fetch the lines that a run about to be written shares with other bytes. Streaming
    /// stores cannot take those, and ordinary ones would wait for them.
    pub fn prefetch_ends(self, run: Range<usize>) {
        let start = self.row_from(run.start).0;
        let end = self.row_from(run.end - 1).0.wrapping_add(self.layout.size);
        for edge in [start, end].into_iter().filter(|edge| edge.addr() % LINE != 0) {
            prefetch(edge);
        }
    }

    /// Packs the elements in `range` at `dense`. It prefetches `ahead` bytes away if that is given,
    /// and else what follows in the order.
    ///
    /// # Safety
    /// Those elements must be readable, and `dense` writable for as many and apart from them.
    pub unsafe fn read(self, range: Range<usize>, dense: *mut u8, ahead: Option<isize>) {
        let (layout, strides) = (self.layout, self.layout.strides());
        let writer = Writer::new(Stores::Cached);
        layout.for_each_plane(range, |plane, offset, column, before| {
            let ahead = ahead.unwrap_or_else(|| layout.ahead(column + plane.columns / 2));
            let from = Source { at: self.first.wrapping_offset(offset), ahead };
            let to = dense.wrapping_add(before * layout.size);
            // SAFETY: the plane is part of the range, on both sides.
            unsafe {
                if layout.pattern.is_empty() {
                    return plane.copy(from, strides, to, plane.dense(), &writer);
                }
                plane.follow(&layout.pattern[column..], strides.pitch, move |own, packed, size| {
                    copy_nonoverlapping(from.at.wrapping_offset(own), to.add(packed), size);
                });
            }
        });
    }

    /// Writes the elements in `range` from `dense`.
    ///
    /// # Safety
    /// As for [`Writer::copy`], from as many elements at `dense` to those.
    pub unsafe fn write(self, range: Range<usize>, dense: *const u8, writer: &Writer) {
        let layout = self.layout;
        layout.for_each_plane(range, |plane, offset, column, before| {
            let from = Source::cached(dense.wrapping_add(before * layout.size));
            let to = self.first.wrapping_offset(offset);
            let (strides, row_bytes) = (layout.strides(), plane.dense().pitch as usize);
            if strides.step == layout.size as isize && UNSTREAMED_ROW.contains(&row_bytes) {
                let rows = Source { at: to, ahead: layout.ahead(column) };
                (0..plane.rows as isize)
                    .for_each(|row| rows.offset(row * strides.pitch).prefetch_row(row_bytes));
            }
            // SAFETY: the plane is part of the range, on both sides.
            unsafe {
                if layout.pattern.is_empty() {
                    return plane.copy(from, plane.dense(), to, strides, writer);
                }
                plane.follow(&layout.pattern[column..], strides.pitch, move |own, packed, size| {
                    copy_nonoverlapping(from.at.add(packed), to.wrapping_offset(own), size);
                });
            }
        });
    }
}
