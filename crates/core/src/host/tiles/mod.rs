//! Walks in which an input's fastest axis is not the output's.
//!
//! The axes are grouped into a stack of matrices. Along a row the output is as dense as it can be,
//! and down a column the input is. A tile of the input is read column by column, and then
//! transposed and evaluated a band of rows at a time, so memory is read and written in long runs.

mod stage;

use std::ops::Range;

use self::stage::Stage;
use super::{
    PerOperand,
    evaluate::Evaluator,
    layout::{Layout, View},
};
use crate::{
    crew::pieces,
    simd::LINE,
    walk::{Dims, Walk},
};

/// The bytes of all inputs' tiles together, which stay in the second cache.
const TILE: usize = 512 << 10;
/// The bytes of a band, unless it needs more to read whole cache lines of its tile.
const BAND: usize = 32 << 10;
/// The bytes that a tile should write in a run.
const RUN: usize = 1536;
/// An axis is added to the rows or columns until they have this many bytes.
const SIDE: usize = 16 << 10;
/// The most bytes of an innermost axis that both sides share, for it to move as one cell.
const LARGEST_CELL: usize = 128;
/// The fewest elements of a matrix that is worth tiling.
const SMALLEST_MATRIX: usize = 256;

/// An input that is read in tiles.
struct Tiled {
    operand: usize,
    /// Its positions with the matrices' columns outside their rows.
    by_columns: Layout,
    /// The bytes from one column to the next.
    column_stride: isize,
    /// The layout of a band.
    dense: Layout,
}

pub(super) struct Tiling {
    /// The axes of the stack, the rows, the columns and the cell, each outermost first.
    order: Dims<usize>,
    inputs: PerOperand<Tiled>,
    matrices: usize,
    rows: usize,
    columns: usize,
    /// The elements at one row and column.
    cell: usize,
    tile_rows: usize,
    tile_columns: usize,
    band_rows: usize,
}

impl Tiling {
    /// The plan for operands with elements of these sizes, if tiles help any of them.
    pub fn new(walk: &Walk, sizes: &[usize]) -> Option<Self> {
        let shape = &walk.shape[..];
        if shape.len() < 2 || walk.element_count() < SMALLEST_MATRIX {
            return None;
        }
        let crossings =
            || (1..sizes.len()).filter_map(|at| Some((at, crossing(walk, at, sizes[at])?)));
        let (_, (rank, fastest_first)) = crossings().next()?;
        let alike = |(_, (own_rank, own)): &(usize, (usize, Dims<usize>))| {
            *own_rank == rank && own[0] == fastest_first[0]
        };
        let operands: PerOperand<usize> = crossings().filter(alike).map(|(at, _)| at).collect();

        let cell: usize = shape[rank..].iter().product();
        let cell_bytes = cell * operands.iter().map(|&operand| sizes[operand]).sum::<usize>();
        let (row_axes, first_column_axis) =
            group(&shape[..rank], &fastest_first, SIDE / cell_bytes);
        let rows: usize = row_axes.iter().map(|&axis| shape[axis]).product();
        let columns: usize = shape[first_column_axis..rank].iter().product();
        if rows * columns * cell < SMALLEST_MATRIX {
            return None;
        }

        let stack = (0..first_column_axis).filter(|axis| !row_axes.contains(axis));
        let (down, across) = (row_axes.iter().rev().copied(), first_column_axis..rank);
        let tiled = |&operand: &usize| {
            let size = sizes[operand];
            let order = stack.clone().chain(across.clone()).chain(down.clone());
            Tiled {
                operand,
                by_columns: Layout::of_operand(walk, operand, size, order.chain(rank..shape.len())),
                column_stride: walk.operands[operand].strides[rank - 1] * size as isize,
                dense: Layout::dense(size).without_prefetch(),
            }
        };
        let inputs = operands.iter().map(tiled).collect();

        let run = (RUN / (cell * sizes[0])).max(BAND / (rows * cell_bytes));
        let tile_columns = share(columns, run, cell * sizes[0]);
        let row_bytes = tile_columns * cell_bytes;
        let tile_rows = share(rows, TILE / row_bytes, cell_bytes);
        let band_rows = share(tile_rows, BAND / row_bytes, cell_bytes);
        Some(Self {
            order: stack.chain(down).chain(first_column_axis..shape.len()).collect(),
            inputs,
            matrices: walk.element_count() / (rows * columns * cell),
            rows,
            columns,
            cell,
            tile_rows,
            tile_columns,
            band_rows,
        })
    }

    /// The order of the axes in the views that [`Self::run`] takes.
    pub fn order(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.order.iter().copied()
    }

    /// All tiles, in ranges of about `elements` each.
    pub fn batches(&self, elements: usize) -> impl Iterator<Item = Range<usize>> {
        let (down, across) = self.tiles_in_matrix();
        let tile = self.tile_rows * self.tile_columns * self.cell;
        pieces(0..self.matrices * down * across, elements.div_ceil(tile))
    }

    fn tiles_in_matrix(&self) -> (usize, usize) {
        (self.rows.div_ceil(self.tile_rows), self.columns.div_ceil(self.tile_columns))
    }

    /// Evaluates these tiles.
    ///
    /// # Safety
    /// As for [`Evaluator::run`], for the positions in those tiles.
    pub unsafe fn run(&self, tiles: Range<usize>, views: &[View], evaluator: &mut Evaluator) {
        let mut stages: PerOperand<Stage> =
            self.inputs.iter().map(|input| Stage::new(self, input)).collect();
        let mut staged = PerOperand::from_slice(views);
        let (down, across) = self.tiles_in_matrix();
        let nth =
            |index: usize, step: usize, extent: usize| index * step..extent.min((index + 1) * step);
        for tile in tiles {
            let matrix = tile / (down * across);
            let rows = nth(tile % down, self.tile_rows, self.rows);
            let columns = nth(tile / down % across, self.tile_columns, self.columns);
            // Whole rows follow one another in the order, and so are evaluated together.
            let together = if across == 1 { self.band_rows } else { 1 };
            let long_runs = columns.len() * self.cell * views[0].layout.size >= RUN / 2;
            let positions = |of_tile: Range<usize>| {
                let row = matrix * self.rows + rows.start + of_tile.start;
                let start = (row * self.columns + columns.start) * self.cell;
                start..start + of_tile.len() * columns.len() * self.cell
            };
            // SAFETY: the tile is within the matrix, each band within the tile, and each run within
            // the band, which the staged views then hold.
            unsafe {
                for stage in &mut stages {
                    stage.load(views[stage.input.operand].first, matrix, &rows, &columns);
                }
                for band in pieces(0..rows.len(), self.band_rows) {
                    if long_runs {
                        band.clone()
                            .for_each(|row| views[0].prefetch_ends(positions(row..row + 1)));
                    }
                    stages.iter_mut().for_each(|stage| stage.transpose(&band, columns.len()));
                    for run in pieces(band.clone(), together) {
                        let (row, run) = (run.start - band.start, positions(run));
                        for stage in &mut stages {
                            staged[stage.input.operand] = stage.band_view(row, run.start);
                        }
                        evaluator.run(&staged, run);
                    }
                }
            }
        }
    }
}

/// If an input's fastest axis is not the output's, the number of axes outside the cell, and those
/// of them along which the input moves, fastest first.
fn crossing(walk: &Walk, operand: usize, size: usize) -> Option<(usize, Dims<usize>)> {
    let stride = |axis: usize| walk.operands[operand].strides[axis].unsigned_abs();
    let mut axes: Dims<usize> =
        (0..walk.shape.len()).rev().filter(|&axis| stride(axis) > 0).collect();
    axes.sort_by_key(|&axis| stride(axis));
    let mut rank = walk.shape.len();
    while *axes.first()? == rank - 1 || stride(rank - 1) == 0 {
        rank -= 1;
        axes.retain(|axis| *axis != rank);
    }
    (walk.shape[rank..].iter().product::<usize>() * size <= LARGEST_CELL).then_some((rank, axes))
}

/// Chooses the rows' axes, fastest first, and the first of the columns' axes. The shorter side takes
/// its next axis until both have `enough` cells, or want one that the other has.
fn group(shape: &[usize], fastest_first: &[usize], enough: usize) -> (Dims<usize>, usize) {
    let (mut taken, mut first_column_axis) = (1, shape.len() - 1);
    let (mut rows, mut columns) = (shape[fastest_first[0]], shape[first_column_axis]);
    loop {
        let row_axes = &fastest_first[..taken];
        let down =
            fastest_first.get(taken).filter(|&&axis| rows < enough && axis < first_column_axis);
        let across = columns < enough && !row_axes.contains(&(first_column_axis - 1));
        match down {
            Some(&axis) if !across || rows < columns => {
                (rows, taken) = (rows * shape[axis], taken + 1)
            }
            _ if across => {
                first_column_axis -= 1;
                columns *= shape[first_column_axis];
            }
            _ => return (row_axes.into(), first_column_axis),
        }
    }
}

/// The length, near `wanted`, that cuts `extent` cells of `bytes` into about equal parts, which are
/// whole cache lines where a cell's size allows.
fn share(extent: usize, wanted: usize, bytes: usize) -> usize {
    let unit = (LINE / bytes.next_power_of_two()).max(1);
    let wanted = wanted.max(unit);
    let parts = ((extent + wanted / 2) / wanted).max(1);
    extent.div_ceil(parts).next_multiple_of(unit).min(extent)
}
