//! Copies of rows and columns of elements between any strides.

use std::ptr::copy_nonoverlapping;

use bytemuck::Pod;

use crate::{
    host_copy::Writer,
    simd::{LINE, Source, generate},
};

/// Rows shorter than this cost more to start than to copy.
const FEW_COLUMNS: usize = 12;

/// Distances in bytes.
#[derive(Clone, Copy)]
pub(super) struct Strides {
    /// From row to row.
    pub pitch: isize,
    /// From column to column.
    pub step: isize,
}

impl Strides {
    fn transposed(self) -> Self {
        Self { pitch: self.step, step: self.pitch }
    }
}

/// A rectangle of elements, with at least one.
#[derive(Clone, Copy)]
pub(super) struct Plane {
    pub rows: usize,
    pub columns: usize,
    /// The bytes of an element.
    pub size: usize,
}

impl Plane {
    /// Its strides when it has no gaps.
    pub fn dense(self) -> Strides {
        Strides { pitch: (self.columns * self.size) as isize, step: self.size as isize }
    }

    /// Copies it. Long dense rows are stored by `writer`, and others in the cache.
    ///
    /// # Safety
    /// As for [`Writer::copy`], for each element. Elements have 1, 2, 4 or 8 bytes, unless rows
    /// are dense on both sides.
    #[inline]
    pub unsafe fn copy(
        self,
        from: Source,
        mut from_strides: Strides,
        to: *mut u8,
        mut to_strides: Strides,
        writer: &Writer,
    ) {
        let Self { mut rows, mut columns, size } = self;
        let dense = [from_strides.step, to_strides.step] == [size as isize; 2];
        if !dense && columns < FEW_COLUMNS.min(rows) {
            (rows, columns) = (columns, rows);
            (from_strides, to_strides) = (from_strides.transposed(), to_strides.transposed());
        }
        let starts = (0..rows as isize).map(|row| {
            (from.offset(row * from_strides.pitch), to.wrapping_offset(row * to_strides.pitch))
        });
        let steps = (from_strides.step, to_strides.step);
        // SAFETY: `starts` holds the first element of each row, and the caller vouches for them.
        unsafe {
            match size {
                _ if dense => copy_dense_rows(starts, columns * size, writer),
                1 => starts.for_each(|(from, to)| copy_row::<u8>(from, to, steps, columns)),
                2 => starts.for_each(|(from, to)| copy_row::<u16>(from, to, steps, columns)),
                4 => starts.for_each(|(from, to)| copy_row::<u32>(from, to, steps, columns)),
                _ => starts.for_each(|(from, to)| copy_row::<u64>(from, to, steps, columns)),
            }
        }
    }

    /// Calls `copy` with each element's offset in a view, its offset when packed, and its size. The
    /// view's rows are `pitch` apart, and their columns lie at the offsets in `pattern`.
    #[inline(always)]
    pub fn follow(self, pattern: &[isize], pitch: isize, copy: impl Fn(isize, usize, usize)) {
        let pattern = &pattern[..self.columns];
        macro_rules! with_size {
            ($size:literal) => {
                for row in 0..self.rows {
                    for (column, offset) in pattern.iter().enumerate() {
                        copy(
                            row as isize * pitch + offset,
                            (row * self.columns + column) * $size,
                            $size,
                        );
                    }
                }
            };
        }
        match self.size {
            1 => with_size!(1),
            2 => with_size!(2),
            4 => with_size!(4),
            _ => with_size!(8),
        }
    }
}

/// # Safety
/// As for [`Writer::copy`], for `len` bytes at each pair of starts.
#[inline(always)]
unsafe fn copy_dense_rows(
    starts: impl Iterator<Item = (Source, *mut u8)>,
    len: usize,
    writer: &Writer,
) {
    macro_rules! by_both_ends {
        ($width:literal) => {
            for (from, to) in starts {
                from.prefetch(1);
                copy_nonoverlapping(from.at, to, $width);
                copy_nonoverlapping(from.at.add(len - $width), to.add(len - $width), $width);
            }
        };
    }
    // SAFETY: each width is at most `len`, so both ends lie within the row.
    unsafe {
        match len {
            1 => by_both_ends!(1),
            2..=4 => by_both_ends!(2),
            5..=8 => by_both_ends!(4),
            9..=16 => by_both_ends!(8),
            17..=32 => by_both_ends!(16),
            33..=64 => by_both_ends!(32),
            _ => starts.for_each(|(from, to)| {
                from.prefetch_row(len);
                writer.copy(from.at, to, len);
            }),
        }
    }
}

/// # Safety
/// `count` elements must be readable at the first step, and writable at the second.
unsafe fn copy_row<T: Pod>(mut from: Source, mut to: *mut u8, steps: (isize, isize), count: usize) {
    let (mut from_step, mut to_step) = steps;
    let size = size_of::<T>() as isize;
    if to_step == -size {
        let last = count as isize - 1;
        (from, to) = (from.offset(last * from_step), to.wrapping_offset(last * to_step));
        (from_step, to_step) = (-from_step, size);
    }
    // SAFETY: every arm touches the same `count` elements on each side.
    unsafe {
        match from_step / size {
            _ if to_step != size || from_step % size != 0 => {}
            -1 => return pack::<T, -1>(from, to, count),
            0 => return repeat(from.get::<T>(0), to, count),
            1 => return copy_nonoverlapping(from.at, to, count * size_of::<T>()),
            2 => return pack::<T, 2>(from, to, count),
            3 => return pack::<T, 3>(from, to, count),
            4 => return pack::<T, 4>(from, to, count),
            _ => {}
        }
        let one = |index: isize| {
            let value = from.offset(index * from_step).get::<T>(0);
            to.offset(index * to_step).cast::<T>().write_unaligned(value);
        };
        const GROUP: isize = 8;
        let grouped = count as isize / GROUP * GROUP;
        let span = (GROUP * from_step).unsigned_abs();
        for start in (0..grouped).step_by(GROUP as usize) {
            if (LINE / 2..=GROUP as usize * LINE).contains(&span) {
                from.offset(start * from_step).prefetch(span);
            }
            (0..GROUP).for_each(|index| one(start + index));
        }
        (grouped..count as isize).for_each(one);
    }
}

/// Packs elements that lie `STEP` elements apart, which the compiler does with shuffles.
///
/// # Safety
/// `count` such elements must be readable, and as many writable at `to`.
unsafe fn pack<T: Pod, const STEP: isize>(from: Source, to: *mut u8, count: usize) {
    // SAFETY: the caller vouches for each index below `count`.
    unsafe {
        generate(
            [(from, STEP * size_of::<T>() as isize)],
            to,
            count,
            #[inline(always)]
            move |index| from.at.cast::<T>().offset(index as isize * STEP).read_unaligned(),
        );
    }
}

/// # Safety
/// `count` elements must be writable at `to`.
pub(super) unsafe fn repeat<T: Pod>(value: T, to: *mut u8, count: usize) {
    // SAFETY: the caller vouches for it.
    unsafe { generate([], to, count, move |_| value) };
}
