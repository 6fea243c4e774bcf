//! The kernel of a tiled plan.

use tensorlift_core::{
    DType::{self, U16, U32},
    program::Program,
};

use super::{Capacity, Tiled, Widths};
use crate::{
    Array, Builder, Value,
    elementwise::{
        THREADS, VECTOR_BYTES,
        evaluate::{Function, Operands},
        indexing::{Axes, Divisor, Layout, block_index, distance_to_multiple},
    },
};

/// This block's tile, as one side sees it.
struct Runs<'k> {
    origin: Value<'k>,
    len: Value<'k>,
    rows: Value<'k>,
    row_axes: Axes<'k>,
    row_layout: Layout<'k>,
}

impl<'k> Runs<'k> {
    fn declare(
        k: &'k Builder,
        index: DType,
        tile: &[Value<'k>],
        grid_rank: usize,
        rank: usize,
    ) -> Self {
        let at_tile = || Layout::declare(k, index, grid_rank).at(tile);
        let cut_short = || k.scalar(index).min(at_tile()).cast(U32);
        Self {
            origin: at_tile(),
            len: cut_short(),
            rows: cut_short(),
            row_axes: Axes::declare(k, U32, rank),
            row_layout: Layout::declare(k, index, rank),
        }
    }

    /// The position of the row with these coordinates.
    fn start(&self, row: &[Value<'k>]) -> Value<'k> {
        self.row_layout.at(row) + self.origin
    }
}

/// Where the elements of a written run lie in shared memory, less a term that depends on its row.
struct Places<'k> {
    axes: Axes<'k>,
    /// For an element: the row that read it, that row's position, and its own in that row.
    row: Layout<'k>,
    row_start: Layout<'k>,
    in_row: Layout<'k>,
    table: Array<'k>,
    table_len: Value<'k>,
    period: Divisor<'k>,
    shift_per_period: Value<'k>,
}

struct Block<'k, 'p> {
    k: &'k Builder,
    widths: Widths,
    ragged: bool,
    input: Array<'k>,
    output: Array<'k>,
    staged: Array<'k>,
    read: Runs<'k>,
    write: Runs<'k>,
    read_step: Value<'k>,
    vectors_per_read: Divisor<'k>,
    places: Places<'k>,
    write_row_place: Layout<'k>,
    /// Threads write a group of one row's vectors, and then the same group of the next row. The
    /// rows of a warp lie close together in shared memory, and so in different banks.
    group: Divisor<'k>,
    full_write_rows: Divisor<'k>,
    write_slots: Value<'k>,
    function: Function<'k, 'p>,
}

impl Tiled {
    pub fn describe<'k>(
        &self,
        k: &'k Builder,
        program: &Program,
        operands: &Operands<'k>,
        index: DType,
    ) {
        let (number, tiles) = (block_index(k, index), k.scalar(index));
        let tile = Axes::declare(k, index, self.grid_rank).coordinates(number);
        let input = operands.inputs[0];
        let block = Block {
            k,
            widths: self.widths,
            ragged: self.ragged,
            input,
            output: operands.output,
            staged: k
                .shared(input.dtype(), (Capacity::vectors() + Capacity::SKEW) * self.widths.read),
            read: Runs::declare(k, index, &tile, self.grid_rank, self.read_rows_rank),
            write: Runs::declare(k, index, &tile, self.grid_rank, self.write_rows_rank),
            read_step: k.scalar(index),
            vectors_per_read: Divisor::declare(k, U32),
            places: Places {
                axes: Axes::declare(k, U32, self.write_run_rank),
                row: Layout::declare(k, U32, self.write_run_rank),
                row_start: Layout::declare(k, U32, self.write_run_rank),
                in_row: Layout::declare(k, U32, self.write_run_rank),
                table: k.shared(U16, Capacity::TABLE),
                table_len: k.scalar(U32),
                period: Divisor::declare(k, U32),
                shift_per_period: k.scalar(U32),
            },
            write_row_place: Layout::declare(k, U32, self.write_rows_rank),
            group: Divisor::declare(k, U32),
            full_write_rows: Divisor::declare(k, U32),
            write_slots: k.scalar(U32),
            function: Function::declare(k, program),
        };
        k.when(number.lt(tiles), || {
            block.stage();
            k.barrier();
            block.write_vectors();
            if self.ragged {
                block.write_ends();
            }
        });
    }
}

impl<'k> Block<'k, '_> {
    /// Where a read row's first vector is staged, in vectors.
    ///
    /// Neighbouring threads gather from rows a vector's width apart. The skew makes that an odd
    /// number of vectors, which spreads them over the banks.
    fn staged_row(&self, row: Value<'k>) -> Value<'k> {
        row * self.vectors_per_read.value + (row >> self.widths.write.ilog2())
    }

    /// Copies the tile to shared memory, and fills the table while the loads are in flight.
    fn stage(&self) {
        let Self { k, read, .. } = self;
        let width = self.widths.read;
        let carrier = if width == 1 { self.input.dtype().bits() } else { U32 };
        let lanes = width * self.input.dtype().size() / carrier.size();
        let load = |step: usize| {
            let (row, vector) = self.vectors_per_read.div_rem(k.thread_id(0) + step * THREADS);
            // A slot outside the tile loads the nearest vector inside, which spares a branch.
            let start = read.start(&read.row_axes.coordinates(row.min(read.rows - 1)));
            let last = ((start.cast(U32) & (width - 1)) + read.len - 1) >> width.ilog2();
            let nearest = vector.min(last).cast(start.dtype());
            let source = match width {
                1 => nearest * self.read_step + start,
                _ => ((start >> width.ilog2()) + nearest) * lanes,
            };
            let data = self.input.view(carrier).load_vector(source, lanes);
            (row.lt(read.rows), (self.staged_row(row) + vector) * lanes, data)
        };
        let loaded: Vec<_> = (0..Capacity::vectors() / THREADS).map(load).collect();
        self.fill_table();
        for (inside, place, data) in loaded {
            k.when(inside, || self.staged.view(carrier).store_vector(place, &data));
        }
    }

    fn fill_table(&self) {
        let Self { k, places, .. } = self;
        let width = self.widths.read;
        k.repeat(k.thread_id(0), places.table_len, THREADS, |element| {
            let at = places.axes.coordinates(element);
            let lead = (places.row_start.at(&at) + self.read.origin.cast(U32)) & (width - 1);
            let place = self.staged_row(places.row.at(&at)) * width + lead + places.in_row.at(&at);
            places.table.store(element, place.cast(U16));
        });
    }

    /// Writes the aligned vectors of each run.
    fn write_vectors(&self) {
        let Self { k, write, .. } = self;
        let width = self.widths.write;
        k.repeat(k.thread_id(0), self.write_slots, THREADS, |slot| {
            let (rest, in_group) = self.group.div_rem(slot);
            let (group, row_number) = self.full_write_rows.div_rem(rest);
            let row = write.row_axes.coordinates(row_number);
            let start = write.start(&row);
            let mut first = (group * self.group.value + in_group) * width;
            if self.ragged {
                first = first + distance_to_multiple(start.cast(U32), width);
            }
            k.when(row_number.lt(write.rows) & (first + width).le(write.len), || {
                self.write_piece(&row, start, first, width);
            });
        });
    }

    /// Writes what lies before and after each run's vectors, as one aligned piece for each bit of
    /// its length.
    fn write_ends(&self) {
        let Self { k, write, .. } = self;
        let width = self.widths.write;
        let pieces = (0..width.ilog2()).map(|bit| 1usize << bit);
        k.repeat(k.thread_id(0), write.rows * 2, THREADS, |slot| {
            let row = write.row_axes.coordinates(slot >> 1);
            let start = write.start(&row);
            // A short run may end before the next vector starts. It splits at a lesser alignment.
            let head = pieces.clone().fold(k.constant(U32, 0), |head, piece| {
                let longer = distance_to_multiple(start.cast(U32), 2 * piece);
                longer.le(write.len).select(longer, head)
            });
            let is_head = (slot & 1).eq(0);
            let len = is_head.select(head, (write.len - head) & (width - 1));
            for piece in pieces.clone() {
                k.when((len & piece).ne(0), || {
                    let smaller = len & (piece - 1);
                    let first = is_head.select(smaller, write.len - smaller - piece);
                    self.write_piece(&row, start, first, piece);
                });
            }
        });
    }

    /// Gathers, computes and stores `len` elements from `first` on, in the run at `start`.
    fn write_piece(&self, row: &[Value<'k>], start: Value<'k>, first: Value<'k>, len: usize) {
        let places = &self.places;
        let (periods, entry) = places.period.div_rem(first);
        let base = periods * places.shift_per_period + self.write_row_place.at(row);
        let at_once = if self.ragged { 1 } else { len.min(VECTOR_BYTES / U16.size()) };
        let lanes: Vec<_> = (0..len)
            .step_by(at_once)
            .flat_map(|lane| places.table.load_vector(entry + lane, at_once))
            .map(|place| self.staged.load(place.cast(U32) + base))
            .map(|element| self.function.apply(|_| element))
            .collect();
        self.output.store_vector(start + first.cast(start.dtype()), &lanes);
    }
}
