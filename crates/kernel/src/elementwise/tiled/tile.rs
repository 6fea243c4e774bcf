//! Chooses the box of elements that one block moves.
//!
//! Each side sees a tile as *rows* of one *run*, a stretch of consecutive elements that may span
//! several axes. A tile grows along the inner axes of both sides, so every axis of it is in at least
//! one of the two runs, and an axis that it covers only in part is the outermost of a run.

use tensorlift_core::walk::{Dims, Operand, Walk};

use super::{Capacity, Widths};

/// The lengths of output run that are tried, in bytes.
const WRITE_RUN_BYTES: [usize; 9] = [32, 64, 128, 192, 256, 384, 512, 1024, 16384];

// What a tile and each of its runs cost beyond their bytes, in the time it takes to move a byte.
const TILE_COST: usize = 8192;
const ALIGNED_RUN_COST: usize = 32;
const RAGGED_READ_COST: usize = 48;
const RAGGED_WRITE_COST: usize = 128;

/// One operand's order of axes.
pub struct Side<'w> {
    pub operand: &'w Operand,
    /// Every axis, from the least stride to the greatest, and then those of stride zero.
    pub order: Dims<usize>,
    /// How many of them, from the first, continue one another.
    chained: usize,
}

impl<'w> Side<'w> {
    pub fn new(walk: &'w Walk, operand: usize) -> Self {
        let operand = &walk.operands[operand];
        let mut order: Dims<usize> = (0..walk.shape.len()).collect();
        order.sort_unstable_by_key(|&axis| operand.strides[axis].unsigned_abs().wrapping_sub(1));
        let continues = |pair: &&[usize]| {
            operand.strides[pair[0]].checked_mul(walk.shape[pair[0]] as isize)
                == Some(operand.strides[pair[1]])
        };
        let chained = 1 + order.windows(2).take_while(continues).count();
        Self { operand, order, chained }
    }

    /// The distance between the elements of a run.
    pub fn step(&self) -> isize {
        self.operand.strides[self.order[0]]
    }

    /// The axes of its run in a tile of these extents.
    fn run(&self, shape: &[usize], extents: &[usize]) -> &[usize] {
        let chain = &self.order[..self.chained];
        let whole = chain.iter().take_while(|&&axis| extents[axis] == shape[axis]).count();
        let in_part = chain.get(whole).is_some_and(|&axis| extents[axis] > 1);
        &chain[..(whole + usize::from(in_part)).max(1)]
    }

    /// Grows a tile until its run has up to `len` elements, with cuts at multiples of `width`
    /// where that is cheap.
    fn grow(&self, shape: &[usize], extents: &mut [usize], len: usize, width: usize) {
        let mut inner = 1;
        for &axis in &self.order[..self.chained] {
            let most = len / inner;
            if most < shape[axis] {
                let unit = width >> inner.trailing_zeros().min(width.ilog2());
                let unit = if most >= unit { unit } else { 1 };
                let pieces = shape[axis].div_ceil((most / unit * unit).max(1));
                let even = shape[axis].div_ceil(pieces).next_multiple_of(unit);
                extents[axis] = extents[axis].max(even.min(shape[axis]));
                return;
            }
            extents[axis] = shape[axis];
            inner *= shape[axis];
        }
    }
}

/// The two sides of a copy, and what limits its tiles.
pub struct Tiling<'w> {
    pub shape: &'w [usize],
    pub read: Side<'w>,
    pub write: Side<'w>,
    pub widths: Widths,
}

/// A tile that fits in shared memory.
pub struct Tile<'t> {
    /// Its extent along each axis of the walk.
    pub extents: Dims<usize>,
    pub read: Runs<'t>,
    pub write: Runs<'t>,
    /// After this many elements, a written run's places in shared memory repeat at a fixed distance.
    pub period: usize,
}

/// A tile, as one side sees it.
pub struct Runs<'t> {
    pub axes: &'t [usize],
    pub len: usize,
    pub rows: usize,
    /// Whether every run of every tile is a whole number of aligned vectors.
    pub aligned: bool,
}

impl Tile<'_> {
    /// The aligned vectors that a read run can touch.
    pub fn vectors_per_read(&self, width: usize) -> usize {
        (self.read.len + if self.read.aligned { 0 } else { width - 1 }).div_ceil(width)
    }

    /// The entries of the table of places, where a vector may start anywhere in a period.
    pub fn table_len(&self, width: usize) -> usize {
        self.write.len.min(self.period + width)
    }
}

impl Tiling<'_> {
    /// The cheapest tile, unless none is worth a block.
    pub fn choose(&self) -> Option<Tile<'_>> {
        let lens = WRITE_RUN_BYTES.map(|bytes| bytes / self.widths.write_size);
        let tiles = lens.into_iter().filter_map(|len| self.largest_with_write_run(len));
        let (_, best) =
            tiles.map(|tile| (self.cost(&tile), tile)).min_by(|a, b| a.0.total_cmp(&b.0))?;
        (best.read.len * best.read.rows >= Capacity::MIN_ELEMENTS).then_some(best)
    }

    fn largest_with_write_run(&self, len: usize) -> Option<Tile<'_>> {
        let Widths { read: read_width, write: write_width, .. } = self.widths;
        let mut base = Dims::from_elem(1, self.shape.len());
        self.write.grow(self.shape, &mut base, len, write_width);
        let mut read_len = Capacity::vectors() * read_width;
        // A longer read run can absorb axes that were rows, so the limit is found from above.
        while read_len > 0 {
            let mut extents = base.clone();
            self.read.grow(self.shape, &mut extents, read_len, read_width.max(write_width));
            let tile = self.tile(extents);
            let vectors = tile.vectors_per_read(read_width);
            let room = Capacity::vectors_per_row(tile.read.rows, write_width);
            if vectors <= room {
                return (tile.table_len(write_width) <= Capacity::TABLE).then_some(tile);
            }
            read_len = (read_len.min(tile.read.len) - 1).min(room * read_width);
            if !tile.read.aligned {
                read_len = read_len.min((room * read_width).saturating_sub(read_width - 1));
            }
        }
        None
    }

    fn tile(&self, extents: Dims<usize>) -> Tile<'_> {
        let read = self.runs(&self.read, &extents, self.widths.read);
        let write = self.runs(&self.write, &extents, self.widths.write);
        let outermost = write.axes[write.axes.len() - 1];
        let period = if read.axes.contains(&outermost) {
            let (inner, width) = (write.len / extents[outermost], self.widths.write);
            if write.aligned {
                inner * (width >> inner.trailing_zeros().min(width.ilog2()))
            } else {
                inner
            }
        } else {
            write.len
        };
        Tile { extents, read, write, period }
    }

    fn runs<'t>(&self, side: &'t Side, extents: &[usize], width: usize) -> Runs<'t> {
        let axes = side.run(self.shape, extents);
        let (mut len, mut whole_len, mut rows) = (1, 1, 1);
        let mut bits = side.operand.offset;
        for (place, &axis) in side.order.iter().enumerate() {
            if place < axes.len() {
                len *= extents[axis];
                whole_len *= self.shape[axis];
            } else {
                rows *= extents[axis];
                bits |= side.operand.strides[axis] as usize;
            }
        }
        Runs { axes, len, rows, aligned: (bits | len | whole_len) & (width - 1) == 0 }
    }

    /// The overhead of the whole copy.
    fn cost(&self, tile: &Tile) -> f32 {
        let tiles: usize =
            self.shape.iter().zip(&tile.extents).map(|(n, e)| n.div_ceil(*e)).product();
        let per_run = |runs: &Runs, aligned: usize, ragged: usize| {
            runs.rows * if runs.aligned { aligned } else { ragged }
        };
        let each = TILE_COST
            + per_run(&tile.read, ALIGNED_RUN_COST, RAGGED_READ_COST)
            + per_run(&tile.write, ALIGNED_RUN_COST, RAGGED_WRITE_COST)
            + 8 * tile.table_len(self.widths.write);
        tiles as f32 * each as f32
    }
}
