//! Copies and fills, carried out by the host's cores.

use std::ptr::with_exposed_provenance_mut as pointer;

use tensorlift_core::{crew, host_copy, pages};

use crate::{CopySpec, FillSpec};

/// # Safety
/// As for [`Queue::copy`](crate::Queue::copy), with handles that are host addresses.
pub(crate) unsafe fn copy(copy: &CopySpec) {
    for row in 0..copy.rows {
        let [from, to] =
            [copy.from.plus(row * copy.pitches[0]), copy.to.plus(row * copy.pitches[1])]
                .map(|at| pointer(at.address() as usize));
        // SAFETY: the caller vouches for both ranges.
        unsafe { host_copy::copy_in_parallel(from, to, copy.bytes) };
    }
}

/// # Safety
/// As for [`Queue::fill`](crate::Queue::fill), with a handle that is a host address.
pub(crate) unsafe fn fill(fill: &FillSpec) {
    let start = fill.to.address() as usize;
    crew::for_each(crew::cores(), crew::pieces(start..start + fill.bytes, pages::HUGE), |piece| {
        // SAFETY: the caller vouches for the range, which is initialised, and pieces do not overlap.
        let bytes: &mut [u8] =
            unsafe { std::slice::from_raw_parts_mut(pointer(piece.start), piece.len()) };
        if fill.period == 1 {
            return bytes.fill(fill.pattern[0]);
        }
        // A piece starts at a multiple of the period, so the pattern is in phase.
        let (words, rest) = bytes.as_chunks_mut();
        words.fill(fill.pattern);
        rest.copy_from_slice(&fill.pattern[..rest.len()]);
    });
}
