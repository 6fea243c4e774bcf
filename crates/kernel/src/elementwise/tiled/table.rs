//! A table of 16-bit numbers in shared memory, of which each thread reads a vector's worth.

use tensorlift_core::DType::{U16, U32};

use crate::{Array, Builder, Value, elementwise::VECTOR_BYTES};

pub const MAX_ENTRIES: usize = 1024;
const ENTRIES_PER_ACCESS: usize = VECTOR_BYTES / U16.size();

/// From this width on, shared memory's bandwidth is what limits a ragged kernel.
const PAIRED_WIDTH: usize = 16;

pub struct Table<'k> {
    entries: Array<'k>,
    /// The entries that a thread reads.
    width: usize,
    matrix: Option<Matrix>,
}

/// The layout for reads that may start anywhere, which cannot be vectors.
///
/// Column `c + 1` has a cell for each of the `2 * width` entries from `c * width` on. So a thread
/// reads down one column, and its neighbours read from the neighbouring banks.
#[derive(Clone, Copy)]
struct Matrix {
    columns: usize,
    /// A cell holds its own entry, and may hold the next too, which halves the reads.
    cell_len: usize,
}

impl Matrix {
    /// Where the cell of entry `number - width` starts, in the upper half.
    fn cell(self, number: Value<'_>, width: usize) -> Value<'_> {
        ((number & (width - 1)) * self.columns + (number >> width.ilog2())) * self.cell_len
    }
}

impl<'k> Table<'k> {
    /// Unless it is `ragged`, every read starts at a multiple of `width`.
    pub fn declare(k: &'k Builder, width: usize, ragged: bool) -> Self {
        // The spare columns shift each row to other banks than the row before.
        let matrix = ragged.then_some(Matrix {
            columns: MAX_ENTRIES / width + ENTRIES_PER_ACCESS,
            cell_len: if width >= PAIRED_WIDTH { 2 } else { 1 },
        });
        let len = matrix.map_or(MAX_ENTRIES, |matrix| 2 * width * matrix.columns * matrix.cell_len);
        Self { entries: k.shared(U16, len), width, matrix }
    }

    pub fn store(&self, entry: Value<'k>, number: Value<'k>) {
        let (number, width) = (number.cast(U16), self.width);
        let Some(matrix) = self.matrix else { return self.entries.store(entry, number) };
        let to_lower_half = (width * matrix.columns - 1) * matrix.cell_len;
        for place in 0..matrix.cell_len {
            let cell = matrix.cell(entry + (width - place), width);
            self.entries.store(cell + place, number);
            self.entries.store(cell + (to_lower_half + place), number);
        }
    }

    /// The `len` entries from `first` on, as u32. There are at most `width`.
    pub fn load(&self, first: Value<'k>, len: usize) -> Vec<Value<'k>> {
        let (start, step, at_once) = match self.matrix {
            Some(matrix) => (
                matrix.cell(first + self.width, self.width),
                matrix.columns * matrix.cell_len,
                matrix.cell_len,
            ),
            None => (first, 1, ENTRIES_PER_ACCESS),
        };
        let load = |lane| self.entries.load_vector(start + lane * step, at_once.min(len));
        (0..len).step_by(at_once).flat_map(load).map(|number| number.cast(U32)).collect()
    }
}
