//! Plans that pass a program's only input through shared memory.
//!
//! A block loads the aligned vectors that cover its tile's input runs, and keeps them in shared
//! memory as they are. It then gathers each aligned vector of the output from there, by a small
//! table of places. So global accesses are wide on both sides, whatever the extents and offsets.

mod kernel;
mod tile;

use tensorlift_core::{
    DType,
    program::Program,
    walk::{Dims, Walk},
};

use self::tile::{Runs, Side, Tile, Tiling};
use super::{THREADS, VECTOR_BYTES, evaluate::affordable_copies, indexing::Values};

/// Fewer elements take no longer than a launch, however they are read.
const MIN_ELEMENTS: usize = 1 << 13;
/// The bytes from which an inner axis that both sides share is better copied directly.
const LONG_ROW: usize = 256;
const LONG_ALIGNED_ROW: usize = 64;
/// The vectors that each thread loads.
const LOADS: usize = 4;
/// The most threads that write neighbouring vectors of one run.
const GROUP: usize = 8;

/// What a tiled kernel is specialised by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tiled {
    widths: Widths,
    /// Whether written runs may start or end inside an aligned vector.
    ragged: bool,
    grid_rank: usize,
    read_rows_rank: usize,
    write_rows_rank: usize,
    write_run_rank: usize,
}

/// The elements of each side's vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Widths {
    read: usize,
    write: usize,
    write_size: usize,
}

/// The limits of a block.
struct Capacity;

impl Capacity {
    /// The vectors that shared memory has for skewing rows across its banks.
    const SKEW: usize = 64;
    const TABLE: usize = 1024;
    const MIN_ELEMENTS: usize = THREADS;

    fn vectors() -> usize {
        LOADS * THREADS
    }

    /// The most vectors in each of `rows` rows, with one more after every `skew_every` rows.
    fn vectors_per_row(rows: usize, skew_every: usize) -> usize {
        (Self::vectors() + Self::SKEW).saturating_sub(rows / skew_every).min(Self::vectors()) / rows
    }
}

impl Tiled {
    /// The kernel and its number of blocks, if tiles pay. Otherwise `values` stays empty.
    pub fn plan(
        program: &Program,
        walk: &Walk,
        index: DType,
        values: &mut Values,
    ) -> Option<(Self, usize)> {
        if walk.operands.len() != 2 || walk.shape.len() < 2 || walk.element_count() < MIN_ELEMENTS {
            return None;
        }
        let (write, read) = (Side::new(walk, 0), Side::new(walk, 1));
        let (read_size, write_size) =
            (program.input_dtype(0).size(), program.output_dtype().size());
        if !pays(walk, &read, &write, read_size) {
            return None;
        }
        let widths = Widths {
            read: if read.step() == 1 { VECTOR_BYTES / read_size } else { 1 },
            write: (VECTOR_BYTES / write_size).min(affordable_copies(program) / 2).max(1),
            write_size,
        };
        let tiling = Tiling { shape: &walk.shape, read, write, widths };
        let tile = tiling.choose()?;
        Some(Self::encode(&tiling, &tile, index, values))
    }

    /// Writes the values in the order in which the kernel declares them.
    fn encode(tiling: &Tiling, tile: &Tile, index: DType, values: &mut Values) -> (Self, usize) {
        let Tiling { shape, read, write, widths } = tiling;
        let extents = &tile.extents;
        let count = |axis: usize| shape[axis].div_ceil(extents[axis]);
        let grid = grid_order(tiling, count);
        let blocks = grid.iter().map(|&axis| count(axis)).product();
        values.scalar(blocks);
        values.axes(index, grid.iter().map(|&axis| count(axis)));

        let rows_of = |own: &Runs, other: &Runs| -> Dims<usize> {
            let outside = |axis: &usize| !own.axes.contains(axis) && extents[*axis] > 1;
            other.axes.iter().copied().filter(outside).collect()
        };
        let (read_rows, write_rows) =
            (rows_of(&tile.read, &tile.write), rows_of(&tile.write, &tile.read));
        for (side, run, rows) in
            [(read, tile.read.axes, &read_rows), (write, tile.write.axes, &write_rows)]
        {
            let strides = &side.operand.strides;
            values.layout(
                side.operand.offset,
                grid.iter().map(|&a| strides[a] * extents[a] as isize),
            );
            for axes in [run, rows] {
                // Only the outermost axis can be cut short, by the end of the walk.
                let full: usize = axes.iter().map(|&axis| extents[axis]).product();
                let step = |axis| if axes.last() == Some(axis) { -(full as isize) } else { 0 };
                values.scalar(full);
                values
                    .layout(axes.iter().map(|&axis| shape[axis]).product(), grid.iter().map(step));
            }
            values.axes(DType::U32, rows.iter().map(|&axis| extents[axis]));
            values.layout(0, rows.iter().map(|&axis| strides[axis]));
        }

        // An axis's stride when only `axes` are counted, which is zero for the others.
        let stride_among = |axes: &[usize], axis: usize| match axes.iter().position(|&a| a == axis)
        {
            Some(place) => axes[..place].iter().map(|&a| extents[a] as isize).product(),
            None => 0,
        };
        let in_read_run = |&axis: &usize| stride_among(tile.read.axes, axis);
        values.scalar(read.step() as usize);
        values.divisor(DType::U32, tile.vectors_per_read(widths.read));

        let run = tile.write.axes;
        values.axes(DType::U32, run.iter().map(|&axis| extents[axis]));
        values.layout(0, run.iter().map(|&axis| stride_among(&read_rows, axis)));
        let input_stride =
            |axis: &usize| if read_rows.contains(axis) { read.operand.strides[*axis] } else { 0 };
        values.layout(0, run.iter().map(input_stride));
        values.layout(0, run.iter().map(in_read_run));
        values.scalar(tile.table_len(widths.write));
        values.divisor(DType::U32, tile.period);
        let outermost = run[run.len() - 1];
        values.scalar(
            in_read_run(&outermost) as usize * (tile.period * extents[outermost] / tile.write.len),
        );

        values.layout(0, write_rows.iter().map(in_read_run));
        let vectors = (tile.write.len / widths.write).max(1);
        let groups = vectors.div_ceil(GROUP);
        let group = vectors.div_ceil(groups);
        values.divisor(DType::U32, group);
        values.divisor(DType::U32, tile.write.rows);
        values.scalar(groups * tile.write.rows * group);

        let tiled = Self {
            widths: *widths,
            ragged: !tile.write.aligned,
            grid_rank: grid.len(),
            read_rows_rank: read_rows.len(),
            write_rows_rank: write_rows.len(),
            write_run_rank: run.len(),
        };
        (tiled, blocks)
    }
}

/// Whether a direct kernel would read the input in pieces too small to be fast.
fn pays(walk: &Walk, read: &Side, write: &Side, size: usize) -> bool {
    let inner = write.order[0];
    let strides = &read.operand.strides;
    if write.step() != 1 || strides[inner] == 0 {
        return false;
    }
    if read.order[0] != inner {
        return true;
    }
    let bits = strides[..inner]
        .iter()
        .fold(walk.shape[inner] | read.operand.offset, |bits, &s| bits | s as usize);
    let long_enough =
        if bits.is_multiple_of(VECTOR_BYTES / size) { LONG_ALIGNED_ROW } else { LONG_ROW };
    walk.shape[inner] * size < long_enough
        && read.order[1] != write.order[1]
        && strides[write.order[1]] != 0
}

/// The axes along which there are several tiles, fastest first.
///
/// Tiles that share a cache line should run at about the same time, so the two sides take turns to
/// name their innermost axis.
fn grid_order(tiling: &Tiling, count: impl Fn(usize) -> usize) -> Dims<usize> {
    let mut grid = Dims::new();
    let next = |side: &Side, grid: &[usize]| {
        side.order.iter().copied().find(|axis| count(*axis) > 1 && !grid.contains(axis))
    };
    let (mut along_write, mut along_read) = (1, 1);
    while let (Some(write), Some(read)) = (next(&tiling.write, &grid), next(&tiling.read, &grid)) {
        if along_write * count(write) <= along_read * count(read) {
            along_write *= count(write);
            grid.push(write);
        } else {
            along_read *= count(read);
            grid.push(read);
        }
    }
    grid
}
