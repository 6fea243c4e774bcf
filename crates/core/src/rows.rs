//! Gathering and scattering rows by index: what to do, and how the CPU does it.

use std::{
    ops::Range,
    ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::{DType, crew};

/// The bytes that are worth handing to another thread.
const TASK_BYTES: usize = 256 << 10;

/// A cache line, which is the least that moving a row costs.
const LINE: usize = 64;

/// The run of a table's bytes that one thread owns in a scatter.
const STRIPE_BYTES: usize = 4 << 10;

/// Which way rows move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowWay {
    /// `packed[i] = table[index[i]]`. An index out of range gives a row of zeros.
    Gather,
    /// `table[index[i]] = packed[i]`. An index out of range is skipped, and of several that name
    /// one row the last wins.
    Scatter,
}

/// Where dense rows lie, in bytes from the start of their memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowLayout {
    /// The position of row 0.
    pub offset: usize,
    /// The step from one row to the next. Rows that are only read may overlap.
    pub pitch: isize,
}

/// A gather or a scatter. Negative indices count from the table's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    /// Which of the two it is.
    pub way: RowWay,
    /// The number of indices, and so of packed rows. Not zero.
    pub count: usize,
    /// The bytes of one row. Not zero.
    pub row_bytes: usize,
    /// The type of the indices: any integer.
    pub index_dtype: DType,
    /// The position of the first index, in elements. The others follow it densely.
    pub index_offset: usize,
    /// The rows that indices name.
    pub table: RowLayout,
    /// How many of those there are.
    pub table_rows: usize,
    /// The rows that lie in the indices' order.
    pub packed: RowLayout,
}

/// Moves the rows on up to `threads` threads, and writes 1 to `fault` if an index is out of range.
///
/// # Safety
/// The indices and the rows that are read must be initialised and must not change meanwhile. The
/// rows that are written, and `fault`, must be writable, and must overlap nothing else in use.
///
/// # Panics
/// If the indices are not integers.
pub unsafe fn run(
    rows: &Rows,
    table: *mut u8,
    packed: *mut u8,
    indices: *const u8,
    fault: *mut u32,
    threads: usize,
) {
    let job = Job {
        rows: *rows,
        table: table.expose_provenance() + rows.table.offset,
        packed: packed.expose_provenance() + rows.packed.offset,
        indices: indices.expose_provenance() + rows.index_offset * rows.index_dtype.size(),
    };
    let move_share = match rows.index_dtype {
        DType::I8 => Job::move_share::<i8>,
        DType::I16 => Job::move_share::<i16>,
        DType::I32 => Job::move_share::<i32>,
        DType::I64 => Job::move_share::<i64>,
        DType::U8 => Job::move_share::<u8>,
        DType::U16 => Job::move_share::<u16>,
        DType::U32 => Job::move_share::<u32>,
        DType::U64 => Job::move_share::<u64>,
        other => panic!("{other} cannot index rows"),
    };
    let faulted = AtomicBool::new(false);
    crew::for_each(threads, shares(rows, threads), |share| {
        // SAFETY: the caller vouches for the memory, and no two shares write the same byte.
        if !unsafe { move_share(job, &share) } {
            faulted.store(true, Relaxed);
        }
    });
    if faulted.into_inner() {
        // SAFETY: the caller vouches for the word.
        unsafe { fault.write(1) };
    }
}

/// One thread's part: these bytes of the rows that these indices name, if it owns those rows.
struct Share {
    indices: Range<usize>,
    columns: Range<usize>,
    /// It owns the table's rows whose number has `owned_bits` under `owner_mask`.
    owner_mask: usize,
    owned_bits: usize,
}

/// A gather is shared out by index. A scatter is shared out by the table's rows, and each thread
/// reads all indices in order, which lets the last duplicate win with no table of owners.
fn shares(rows: &Rows, threads: usize) -> impl Iterator<Item = Share> {
    let Rows { way, count, row_bytes, .. } = *rows;
    let rows_per_task = TASK_BYTES.div_ceil(row_bytes.max(LINE));
    let (step, owners) = match way {
        RowWay::Gather => (rows_per_task, 1),
        // Owners of short rows would spend more on skipping indices than they save.
        RowWay::Scatter if row_bytes < LINE => (count, 1),
        RowWay::Scatter => (count, threads.min(count / rows_per_task).next_power_of_two()),
    };
    let stripe = STRIPE_BYTES.div_ceil(row_bytes).next_power_of_two();
    crew::pieces(0..count, step).flat_map(move |indices| {
        crew::pieces(0..row_bytes, TASK_BYTES).flat_map(move |columns| {
            let indices = indices.clone();
            (0..owners).map(move |owner| Share {
                indices: indices.clone(),
                columns: columns.clone(),
                owner_mask: (owners - 1) * stripe,
                owned_bits: owner * stripe,
            })
        })
    })
}

/// The addresses of the first table row, the first packed row and the first index.
#[derive(Clone, Copy)]
struct Job {
    rows: Rows,
    table: usize,
    packed: usize,
    indices: usize,
}

impl Job {
    /// Returns whether every index was in range.
    ///
    /// # Safety
    /// As for [`run`], and `I` must be the type of the indices.
    unsafe fn move_share<I: Into<i128>>(self, share: &Share) -> bool {
        // SAFETY: the caller's promise. A constant length turns each copy into one move.
        unsafe {
            match share.columns.len() {
                1 => self.move_bytes::<I>(share, 1),
                2 => self.move_bytes::<I>(share, 2),
                4 => self.move_bytes::<I>(share, 4),
                8 => self.move_bytes::<I>(share, 8),
                16 => self.move_bytes::<I>(share, 16),
                len => self.move_bytes::<I>(share, len),
            }
        }
    }

    /// # Safety
    /// As for [`Self::move_share`], and `len` must be the length of the share's columns.
    #[inline(always)]
    unsafe fn move_bytes<I: Into<i128>>(self, share: &Share, len: usize) -> bool {
        let Rows { way, table, table_rows, packed, .. } = self.rows;
        let Share { owner_mask, owned_bits, columns: Range { start: column, .. }, .. } = *share;
        let locate = |first: usize, pitch: isize, row: usize| {
            let address = (first + column).wrapping_add_signed(pitch.wrapping_mul(row as isize));
            ptr::with_exposed_provenance_mut::<u8>(address)
        };
        let indices = ptr::with_exposed_provenance::<I>(self.indices);
        let mut all_in_range = true;
        for i in share.indices.clone() {
            // SAFETY: `i` is less than the count of indices.
            let row = resolve(unsafe { indices.add(i).read_unaligned() }.into(), table_rows);
            all_in_range &= row.is_some();
            let in_packed = locate(self.packed, packed.pitch, i);
            let in_table = |row| locate(self.table, table.pitch, row);
            // SAFETY: `resolve` gives only rows of the table, and the columns lie within a row.
            unsafe {
                match (way, row) {
                    (RowWay::Gather, Some(row)) => {
                        in_packed.copy_from_nonoverlapping(in_table(row), len);
                    }
                    (RowWay::Gather, None) => in_packed.write_bytes(0, len),
                    (RowWay::Scatter, Some(row)) if row & owner_mask == owned_bits => {
                        in_packed.copy_to_nonoverlapping(in_table(row), len);
                    }
                    (RowWay::Scatter, _) => {}
                }
            }
        }
        all_in_range
    }
}

/// The row that an index names, if there is one.
#[inline(always)]
fn resolve(index: i128, table_rows: usize) -> Option<usize> {
    let row = if index < 0 { index + table_rows as i128 } else { index };
    usize::try_from(row).ok().filter(|&row| row < table_rows)
}
