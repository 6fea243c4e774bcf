//! The box of elements that one block moves.
//!
//! Each side sees a tile as *rows* of one *run*, a stretch of consecutive elements that may span
//! several axes. A tile grows along the inner axes of both sides, so every axis of it is in at least
//! one of the two runs, and an axis that it covers only in part is the outermost of a run.
//!
//! A sector that two blocks share costs far more to write than a whole one. So each sector belongs
//! to the tile in which it starts, and a tile also reads the *halo* that completes its last sectors.

use tensorlift_core::walk::Dims;

use super::{
    Widths,
    side::{Runs, Side, volume},
};
use crate::elementwise::THREADS;

/// The vectors of shared memory that are set aside to skew rows across its banks.
pub const SKEW_VECTORS: usize = 64;
/// The vectors that each thread loads. Unaligned tiles lose some to their margins, and so get more.
const ALIGNED_LOADS: usize = 4;
const RAGGED_LOADS: usize = 6;
/// The bytes from which a run of whole axes is cheaper with two ragged ends than with a halo.
const LONG_RUN: usize = 1024;

/// The vectors that a block loads.
pub fn capacity(ragged: bool) -> usize {
    THREADS * if ragged { RAGGED_LOADS } else { ALIGNED_LOADS }
}

/// The two sides of a copy.
pub struct Tiling<'w> {
    pub shape: &'w [usize],
    pub read: Side<'w>,
    pub write: Side<'w>,
    pub widths: Widths,
}

pub struct Tile<'t> {
    pub tiling: &'t Tiling<'t>,
    /// Its extent along each axis of the walk, without the halo.
    pub extents: Dims<usize>,
    /// With the halo, and with boundaries between vectors.
    pub read: Runs<'t>,
    /// With the halo, and with boundaries between sectors.
    pub write: Runs<'t>,
}

impl<'t> Tile<'t> {
    pub fn new(tiling: &'t Tiling<'t>, extents: Dims<usize>) -> Self {
        let Tiling { shape, widths, .. } = *tiling;
        let read = tiling.read.runs(shape, &extents, widths.read);
        let write = tiling.write.runs(shape, &extents, widths.sector());
        let mut tile = Self { tiling, extents, read, write };
        let chain = tiling.write.chain();
        if !tile.write.aligned
            && let Some(cut) = chain.iter().position(|&axis| tile.extents[axis] < shape[axis])
            && (cut < tile.write.axes.len() || tile.write.len * widths.write_size < LONG_RUN)
        {
            tile.write.axes = &chain[..=cut];
            tile.add_halo(widths.sector() - 1);
        }
        tile
    }

    /// Lengthens the written runs by `halo` elements, and reads what they need.
    fn add_halo(&mut self, halo: usize) {
        self.write.len += halo;
        let (inner, outermost) = self.write_axes();
        let steps = halo.div_ceil(self.volume(inner));
        if self.read.axes.contains(&outermost) {
            self.read.len += self.read.len / self.extents[outermost] * steps;
            return;
        }
        // The halo takes the first rows of one more step of the outermost axis, or several steps.
        let (mut rows, mut reach) = (steps, halo);
        for axis in inner {
            if !self.read.axes.contains(axis) {
                rows *= reach.min(self.extents[*axis]);
            }
            reach = reach.div_ceil(self.extents[*axis]);
        }
        self.read.rows += rows;
    }

    /// The inner axes of a written run, and its outermost.
    pub fn write_axes(&self) -> (&'t [usize], usize) {
        let (&outermost, inner) = self.write.axes.split_last().expect("a run has an axis");
        (inner, outermost)
    }

    pub fn volume(&self, axes: &[usize]) -> usize {
        volume(&self.extents, axes)
    }

    /// How many tiles lie along an axis.
    pub fn count(&self, axis: usize) -> usize {
        self.tiling.shape[axis].div_ceil(self.extents[axis])
    }

    /// The aligned vectors that a read run can touch.
    pub fn vectors_per_read(&self) -> usize {
        self.reach().div_ceil(self.tiling.widths.read)
    }

    /// The elements by which a read run is too long for shared memory.
    pub fn excess(&self) -> usize {
        let (widths, rows, capacity) =
            (self.tiling.widths, self.read.rows, capacity(!self.write.aligned));
        let vectors = (capacity + SKEW_VECTORS).saturating_sub(rows / widths.write).min(capacity);
        self.reach().saturating_sub(vectors / rows * widths.read)
    }

    /// How far a read run can end from the start of its first vector.
    fn reach(&self) -> usize {
        self.read.len + if self.read.aligned { 0 } else { self.tiling.widths.read - 1 }
    }

    /// The elements of a written run after which its places in shared memory repeat, at a fixed distance.
    pub fn period(&self) -> usize {
        let (inner, outermost) = self.write_axes();
        let inner = self.volume(inner);
        match (self.read.axes.contains(&outermost), self.write.aligned) {
            (true, true) => inner * steps_to_align(inner, self.tiling.widths.write),
            (true, false) => inner,
            (false, _) => self.write.len,
        }
    }

    /// The entries of the table of places, where a vector may start anywhere in a period.
    pub fn table_len(&self) -> usize {
        self.write.len.min(self.period() + self.tiling.widths.write)
    }

    /// The most sectors that start in a written run.
    pub fn sectors_per_write(&self) -> usize {
        self.volume(self.write.axes).div_ceil(self.tiling.widths.sector())
    }
}

/// The fewest steps of `stride` that make a multiple of `width`, a power of two.
pub fn steps_to_align(stride: usize, width: usize) -> usize {
    width >> stride.trailing_zeros().min(width.ilog2())
}
