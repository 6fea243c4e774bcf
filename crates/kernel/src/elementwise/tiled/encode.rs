//! Writes a tile's values, in the order in which the kernel declares them.

use tensorlift_core::{
    DType::{self, U32},
    walk::Dims,
};

use super::{
    Tiled,
    side::{Runs, Side, volume},
    tile::{Tile, Tiling},
};
use crate::elementwise::{VECTOR_BYTES, indexing::Values};

/// The most threads that write neighbouring vectors of one run.
const GROUP: usize = 16;
/// The same where each gathers sixteen bytes from as many rows, and bank conflicts set the pace.
const BYTE_GROUP: usize = 8;

/// The kernel and its number of blocks.
pub fn encode(tile: &Tile, index: DType, values: &mut Values) -> (Tiled, usize) {
    let grid = grid_order(tile);
    let counts = grid.iter().map(|&axis| tile.count(axis));
    let blocks = counts.clone().product();
    values.scalar(blocks);
    values.axes(index, counts);

    let (read_rows, write_rows) =
        (row_axes(&tile.read, &tile.write), row_axes(&tile.write, &tile.read));
    runs(tile, &tile.tiling.read, &tile.read, &read_rows, &grid, values);
    runs(tile, &tile.tiling.write, &tile.write, &write_rows, &grid, values);
    values.scalar(tile.tiling.read.step() as usize);
    values.divisor(U32, tile.vectors_per_read());
    places(tile, &read_rows, &write_rows, values);
    slots(tile, values);

    let tiled = Tiled {
        widths: tile.tiling.widths,
        ragged: !tile.write.aligned,
        grid_rank: grid.len(),
        read_rows_rank: read_rows.len(),
        write_rows_rank: write_rows.len(),
        write_run_rank: tile.write.axes.len(),
    };
    (tiled, blocks)
}

/// The axes along which there are several tiles, fastest first.
///
/// Tiles that share a cache line should run at about the same time, so the two sides take turns to
/// name their innermost axis. Aligned tiles share none, and are fastest in the output's order.
fn grid_order(tile: &Tile) -> Dims<usize> {
    let count = |axis| tile.count(axis);
    let next = |side: &Side, grid: &[usize]| {
        side.order.iter().copied().find(|axis| count(*axis) > 1 && !grid.contains(axis))
    };
    let (mut grid, mut along_write, mut along_read) = (Dims::new(), 1, 1);
    while let (Some(write), Some(read)) =
        (next(&tile.tiling.write, &grid), next(&tile.tiling.read, &grid))
    {
        if tile.write.aligned || along_write * count(write) <= along_read * count(read) {
            along_write *= count(write);
            grid.push(write);
        } else {
            along_read *= count(read);
            grid.push(read);
        }
    }
    grid
}

/// One side's rows are numbered along the other's run.
fn row_axes(own: &Runs, other: &Runs) -> Dims<usize> {
    other.axes.iter().copied().filter(|axis| !own.axes.contains(axis)).collect()
}

fn runs(
    tile: &Tile,
    side: &Side,
    runs: &Runs,
    rows: &[usize],
    grid: &[usize],
    values: &mut Values,
) {
    let strides = &side.operand.strides;
    let tile_stride = |&axis: &usize| strides[axis] * tile.extents[axis] as isize;
    values.layout(side.operand.offset, grid.iter().map(tile_stride));
    for (axes, with_halo) in [(runs.axes, runs.len), (rows, runs.rows)] {
        // What remains of the walk shrinks from tile to tile, and only along the outermost axis.
        let shrinkage =
            |axis| if axes.last() == Some(axis) { -(tile.volume(axes) as isize) } else { 0 };
        values.scalar(with_halo);
        values.layout(volume(tile.tiling.shape, axes), grid.iter().map(shrinkage));
    }
    values.axes(U32, rows.iter().map(|&axis| tile.extents[axis]));
    values.layout(0, rows.iter().map(|&axis| strides[axis]));
}

fn places(tile: &Tile, read_rows: &[usize], write_rows: &[usize], values: &mut Values) {
    // An axis's stride when only `axes` are counted, which is zero for the others.
    let stride_among = |axes: &[usize], axis: usize| {
        axes.iter()
            .position(|&own| own == axis)
            .map_or(0, |place| tile.volume(&axes[..place]) as isize)
    };
    let in_row = |&axis: &usize| stride_among(tile.read.axes, axis);
    let input = tile.tiling.read.operand;
    let row_start = |axis: &usize| if read_rows.contains(axis) { input.strides[*axis] } else { 0 };

    let run = tile.write.axes;
    values.axes(U32, run.iter().map(|&axis| tile.extents[axis]));
    values.layout(0, run.iter().map(|&axis| stride_among(read_rows, axis)));
    values.layout(0, run.iter().map(row_start));
    values.layout(0, run.iter().map(in_row));
    values.scalar(tile.table_len());
    values.divisor(U32, tile.period());
    let (inner, outermost) = tile.write_axes();
    values.scalar(in_row(&outermost) as usize * (tile.period() / tile.volume(inner)));
    values.layout(0, write_rows.iter().map(in_row));
}

fn slots(tile: &Tile, values: &mut Values) {
    let Tiling { read, write, widths, .. } = tile.tiling;
    let gathers_bytes = widths.write == VECTOR_BYTES && read.order[0] != write.order[0];
    // Groups are whole sectors, so that no warp writes part of one.
    let (sectors, per_sector) = (tile.sectors_per_write(), widths.sector() / widths.write);
    let groups = (sectors * per_sector)
        .div_ceil(if gathers_bytes { BYTE_GROUP } else { GROUP })
        .min(sectors);
    let group = sectors.div_ceil(groups) * per_sector;
    values.scalar(tile.volume(tile.write.axes));
    values.divisor(U32, group);
    values.divisor(U32, tile.write.rows);
    values.scalar(groups * tile.write.rows * group);
}
