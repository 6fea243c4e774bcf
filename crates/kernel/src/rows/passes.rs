//! The bodies of the kernels, and their arguments.

use std::ops::Range;

use tensorlift_core::{
    DType,
    rows::{RowLayout, Rows},
};

use super::{BLOCK_THREADS, Key, Move, Pass, UNROLL};
use crate::{Array, Builder, Value};

/// The scratch word that reports an index out of range.
const FAULT: usize = 0;

/// From this scratch word on, each row of the table has its owner's ticket, or zero.
pub(super) const FIRST_OWNER: usize = 1;

/// The scalar arguments, in the order in which [`describe`] takes them.
pub(super) fn pack(
    rows: &Rows,
    indices: &Range<usize>,
    access_bytes: usize,
    row_threads: usize,
) -> Vec<u64> {
    let in_accesses = |RowLayout { offset, pitch }| {
        [offset / access_bytes, (pitch / access_bytes as isize).cast_unsigned()]
    };
    let layouts = [rows.table, rows.packed].into_iter().flat_map(in_accesses);
    let others = [
        rows.index_offset,
        indices.start,
        indices.end,
        rows.table_rows,
        rows.row_bytes / access_bytes,
        row_threads.ilog2() as usize,
    ];
    layouts.chain(others).map(|value| value as u64).collect()
}

pub(super) fn describe(k: &Builder, key: &Key) {
    k.block_size([BLOCK_THREADS as u32, 1, 1]);
    let (access_bytes, gathers) = match key.pass {
        Pass::Move { way, access_bytes } => (access_bytes, way == Move::Gather),
        Pass::Claim | Pass::Release => (1, false),
    };
    let lane = match access_bytes {
        1 => DType::U8,
        2 => DType::U16,
        _ => DType::U32,
    };
    let buffers =
        [!gathers, gathers].map(|written| if written { k.output(lane) } else { k.input(lane) });
    let (indices, scratch) = (k.input(key.index_dtype), k.output(DType::U32));
    let wide = || k.scalar(DType::U64);
    let [table, packed] = buffers.map(|buffer| Side {
        buffer,
        lanes: access_bytes / lane.size(),
        offset: wide(),
        pitch: wide(),
    });
    let job = Job {
        k,
        table,
        packed,
        indices,
        scratch,
        index_offset: wide(),
        first: wide(),
        end: wide(),
        table_rows: wide(),
        row_accesses: wide(),
        log2_row_threads: k.scalar(DType::U32),
    };
    match key.pass {
        Pass::Claim => job.claim(),
        Pass::Release => job.release(),
        Pass::Move { way, .. } => job.move_rows(way),
    }
}

/// Rows whose positions count accesses. Sums wrap, which makes a negative pitch work.
#[derive(Clone, Copy)]
struct Side<'k> {
    buffer: Array<'k>,
    lanes: usize,
    offset: Value<'k>,
    pitch: Value<'k>,
}

impl<'k> Side<'k> {
    fn load(self, row: Value<'k>, column: Value<'k>) -> Vec<Value<'k>> {
        self.buffer.load_vector(self.element(row, column), self.lanes)
    }

    fn store(self, row: Value<'k>, column: Value<'k>, values: &[Value<'k>]) {
        self.buffer.store_vector(self.element(row, column), values);
    }

    fn element(self, row: Value<'k>, column: Value<'k>) -> Value<'k> {
        (self.offset + row * self.pitch + column) * self.lanes
    }
}

struct Job<'k> {
    k: &'k Builder,
    table: Side<'k>,
    packed: Side<'k>,
    indices: Array<'k>,
    scratch: Array<'k>,
    index_offset: Value<'k>,
    /// The indices of this launch.
    first: Value<'k>,
    end: Value<'k>,
    table_rows: Value<'k>,
    row_accesses: Value<'k>,
    log2_row_threads: Value<'k>,
}

impl<'k> Job<'k> {
    /// The row that index `i` names. If there is none, it is at least `table_rows`.
    fn row(&self, i: Value<'k>) -> Value<'k> {
        let index = self.indices.load(self.index_offset + i);
        if !index.dtype().is_signed_int() {
            return index.cast(DType::U64);
        }
        let signed = index.cast(DType::I64);
        signed.cast(DType::U64) + signed.lt(0).select(self.table_rows, 0)
    }

    /// A number that is never zero, and is greater for a later index.
    fn ticket(&self, i: Value<'k>) -> Value<'k> {
        (i - self.first).cast(DType::U32) + 1
    }

    fn claim(&self) {
        let k = self.k;
        k.repeat(self.first + k.global_id(0), self.end, k.global_dim(0), |i| {
            let row = self.row(i);
            k.when(row.lt(self.table_rows), || {
                self.scratch.atomic_max(row + FIRST_OWNER, self.ticket(i));
            });
        });
    }

    fn release(&self) {
        let k = self.k;
        k.repeat(k.global_id(0), self.table_rows, k.global_dim(0), |row| {
            self.scratch.store(row + FIRST_OWNER, 0);
        });
    }

    fn move_rows(&self, way: Move) {
        let Self { k, table, packed, log2_row_threads, .. } = *self;
        let first = self.first + (k.global_id(0) >> log2_row_threads);
        k.repeat(first, self.end, k.global_dim(0) >> log2_row_threads, |i| {
            let row = self.row(i);
            let scatter_if = |wins| k.when(wins, || self.copy((packed, i), (table, row)));
            let in_range = || match way {
                Move::Gather => self.copy((table, row), (packed, i)),
                Move::ScatterSearching => scatter_if(self.is_last_to_name(i, row)),
                Move::ScatterOwned => {
                    scatter_if(self.scratch.load(row + FIRST_OWNER).eq(self.ticket(i)));
                }
            };
            k.if_else(row.lt(self.table_rows), in_range, || {
                k.when(self.first_column().eq(0), || self.scratch.atomic_max(FAULT, 1));
                if way == Move::Gather {
                    self.zero_packed(i);
                }
            });
        });
    }

    fn is_last_to_name(&self, i: Value<'k>, row: Value<'k>) -> Value<'k> {
        let last = self.k.variable(true);
        self.k.repeat(i + 1, self.end, 1, |later| last.set(last.get() & self.row(later).ne(row)));
        last.get()
    }

    fn copy(&self, (from, from_row): (Side<'k>, Value<'k>), (to, to_row): (Side<'k>, Value<'k>)) {
        let copy_columns = |columns: &[Value<'k>]| {
            let loaded: Vec<_> =
                columns.iter().map(|&column| from.load(from_row, column)).collect();
            for (&column, values) in columns.iter().zip(&loaded) {
                to.store(to_row, column, values);
            }
        };
        self.for_each_tile(|columns| {
            self.k.if_else(
                columns[UNROLL - 1].lt(self.row_accesses),
                || copy_columns(&columns),
                || self.for_each_in_row(&columns[..UNROLL - 1], |column| copy_columns(&[column])),
            );
        });
    }

    fn zero_packed(&self, i: Value<'k>) {
        let zeros = vec![self.k.constant(self.packed.buffer.dtype(), 0); self.packed.lanes];
        self.for_each_tile(|columns| {
            self.for_each_in_row(&columns, |column| self.packed.store(i, column, &zeros));
        });
    }

    /// Passes this thread's columns in each of its block's tiles of a row.
    fn for_each_tile(&self, body: impl FnOnce([Value<'k>; UNROLL])) {
        let step = self.k.grid_dim(1).cast(DType::U64) * self.row_threads() * UNROLL;
        self.k.repeat(self.first_column(), self.row_accesses, step, |first| {
            body(std::array::from_fn(|n| first + self.row_threads() * n));
        });
    }

    fn for_each_in_row(&self, columns: &[Value<'k>], body: impl Fn(Value<'k>)) {
        for &column in columns {
            self.k.when(column.lt(self.row_accesses), || body(column));
        }
    }

    fn first_column(&self) -> Value<'k> {
        let in_tile = self.k.thread_id(0).cast(DType::U64) & (self.row_threads() - 1);
        self.k.block_id(1).cast(DType::U64) * self.row_threads() * UNROLL + in_tile
    }

    fn row_threads(&self) -> Value<'k> {
        (self.k.constant(DType::U32, 1) << self.log2_row_threads).cast(DType::U64)
    }
}
