//! The way of one input through the caches: into a tile by columns, and out of it by rows.

use std::ops::Range;

use super::{Tiled, Tiling};
use crate::{
    host::{
        layout::View,
        plane::Plane,
        scratch::Scratch,
        transpose::{Transpose, VECTOR},
    },
    simd::{LINE, PREFETCH_DISTANCE},
};

/// The bytes from which a tile's columns are read one by one, and padded.
const LONG_COLUMN: usize = 256;

/// One thread's tile and band of one input.
pub(super) struct Stage<'a> {
    tiling: &'a Tiling,
    pub input: &'a Tiled,
    cell_bytes: usize,
    /// The tile, column by column, and then the band, row by row.
    memory: Scratch,
    band_offset: usize,
    column_pitch: usize,
    row_pitch: usize,
}

impl<'a> Stage<'a> {
    pub fn new(tiling: &'a Tiling, input: &'a Tiled) -> Self {
        let cell_bytes = tiling.cell * input.dense.size;
        // An odd number of lines spreads the rows over the cache's sets.
        let pitch = |cells: usize, dense: bool| match cells * cell_bytes {
            bytes if dense => bytes,
            bytes => (bytes.div_ceil(LINE) | 1) * LINE,
        };
        let short_columns =
            tiling.tile_rows == tiling.rows && tiling.rows * cell_bytes < LONG_COLUMN;
        let column_pitch = pitch(tiling.tile_rows, short_columns);
        let row_pitch = pitch(tiling.tile_columns, tiling.tile_columns == tiling.columns);
        let band_offset = (tiling.tile_columns * column_pitch + VECTOR).next_multiple_of(LINE);
        let memory = Scratch::new(band_offset + tiling.band_rows * row_pitch + VECTOR);
        Self { tiling, input, cell_bytes, memory, band_offset, column_pitch, row_pitch }
    }

    /// # Safety
    /// The rows and columns must be a tile of the input at `first`, and be readable.
    pub unsafe fn load(
        &mut self,
        first: *mut u8,
        matrix: usize,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) {
        let Tiling { rows: all_rows, columns: all_columns, cell, .. } = *self.tiling;
        let view = View { layout: &self.input.by_columns, first };
        let start = |column| ((matrix * all_columns + column) * all_rows + rows.start) * cell;
        if rows.len() == all_rows && self.column_pitch == all_rows * self.cell_bytes {
            // SAFETY: whole columns follow one another, both in the order and in the tile.
            return unsafe {
                view.read(start(columns.start)..start(columns.end), self.memory.at(0), None)
            };
        }
        let lead = PREFETCH_DISTANCE.div_ceil(rows.len() * self.cell_bytes);
        let ahead = Some(self.input.column_stride.wrapping_mul(lead as isize));
        for (index, start) in columns.clone().map(start).enumerate() {
            let to = self.memory.at(index * self.column_pitch);
            // SAFETY: this is one column of the tile, which fits its pitch.
            unsafe { view.read(start..start + rows.len() * cell, to, ahead) };
        }
    }

    /// Makes a band of these rows of the tile.
    ///
    /// # Safety
    /// The rows and columns must be within the tile, and the rows no more than a band's.
    pub unsafe fn transpose(&mut self, rows: &Range<usize>, columns: usize) {
        let transpose = Transpose {
            from: self.memory.at(rows.start * self.cell_bytes),
            from_pitch: self.column_pitch,
            to: self.memory.at(self.band_offset),
            to_pitch: self.row_pitch,
            shape: Plane { rows: rows.len(), columns, size: self.cell_bytes },
        };
        // SAFETY: the tile and the band are separate parts of the scratch memory, each with slack.
        unsafe { transpose.run() };
    }

    /// The view in which `position` is the start of this row of the band.
    pub fn band_view(&mut self, row: usize, position: usize) -> View<'a> {
        let at = self.memory.at(self.band_offset + row * self.row_pitch);
        View::with_position_at(&self.input.dense, position, at)
    }
}
