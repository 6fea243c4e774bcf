//! Random gathers and scatters, with their results. The tests of the GPU's kernels use them too.

use fastrand::Rng;
use tensorlift_core::{
    DType, Kind,
    rows::{RowLayout, RowWay, Rows},
};

pub const WAYS: [RowWay; 2] = [RowWay::Gather, RowWay::Scatter];

pub fn index_dtypes() -> impl Iterator<Item = DType> {
    DType::ALL.into_iter().filter(|dtype| dtype.kind() == Kind::Int)
}

/// All that a gather or scatter may change.
#[derive(Clone, PartialEq)]
pub struct Memory {
    pub table: Vec<u8>,
    pub packed: Vec<u8>,
    pub fault: u32,
}

pub struct Case {
    pub rows: Rows,
    pub indices: Vec<u8>,
    pub before: Memory,
    pub after: Memory,
}

impl Case {
    /// Offsets and pitches of random alignment and sign. Half of all cases have stray indices.
    pub fn random(
        rng: &mut Rng,
        way: RowWay,
        index_dtype: DType,
        [count, table_rows, row_bytes]: [usize; 3],
    ) -> Self {
        let (table, table_bytes) = random_rows(rng, table_rows, row_bytes, way == RowWay::Gather);
        let (packed, packed_bytes) = random_rows(rng, count, row_bytes, way == RowWay::Scatter);
        let index_offset = rng.usize(..3);
        let rows =
            Rows { way, count, row_bytes, index_dtype, index_offset, table, table_rows, packed };
        let before = Memory { table: table_bytes, packed: packed_bytes, fault: 0 };

        let (mut indices, mut after) = (vec![0; index_offset * index_dtype.size()], before.clone());
        let (len, strays) = (table_rows as i128, rng.bool());
        let values = 1i128 << (8 * index_dtype.size());
        let least = if index_dtype.is_signed_int() { -values / 2 } else { 0 };
        let most = least + values - 1;
        for i in 0..count {
            let index = if len == 0 || (strays && rng.u8(..4) == 0) {
                rng.choice([len, -len - 1, least, most, 1 << 32]).unwrap()
            } else {
                rng.i128(least.max(-len)..len)
            };
            let index = index.clamp(least, most);
            indices.extend(&index.to_le_bytes()[..index_dtype.size()]);
            apply(&rows, i, index, &mut after);
        }
        Self { rows, indices, before, after }
    }
}

fn random_rows(rng: &mut Rng, count: usize, len: usize, only_read: bool) -> (RowLayout, Vec<u8>) {
    let unit = 1 << rng.u32(..8).min(4);
    let broadcast = only_read && rng.u8(..8) == 0;
    let step = if broadcast { 0 } else { len + unit * rng.usize(..3) };
    let (start, span) = (unit * rng.usize(..3), count.saturating_sub(1) * step);
    let mut bytes = vec![0; start + span + len];
    rng.fill(&mut bytes);
    let layout = match rng.bool() {
        true => RowLayout { offset: start, pitch: step as isize },
        false => RowLayout { offset: start + span, pitch: -(step as isize) },
    };
    (layout, bytes)
}

/// What index `i` does, by definition.
fn apply(rows: &Rows, i: usize, index: i128, memory: &mut Memory) {
    let bytes = |layout: RowLayout, row: usize| {
        let start = (layout.offset as isize + layout.pitch * row as isize) as usize;
        start..start + rows.row_bytes
    };
    let len = rows.table_rows as i128;
    let packed = &mut memory.packed[bytes(rows.packed, i)];
    if (-len..len).contains(&index) {
        let table = &mut memory.table[bytes(rows.table, index.rem_euclid(len) as usize)];
        match rows.way {
            RowWay::Gather => packed.copy_from_slice(table),
            RowWay::Scatter => table.copy_from_slice(packed),
        }
    } else {
        memory.fault = 1;
        if rows.way == RowWay::Gather {
            packed.fill(0);
        }
    }
}
