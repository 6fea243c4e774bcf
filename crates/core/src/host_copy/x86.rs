//! The copy loops for x86-64.

use std::{
    arch::{asm, x86_64::*},
    ptr::copy_nonoverlapping,
    sync::LazyLock,
};

use super::Stores;

/// The shortest copy that these loops take.
pub(super) const SHORTEST: usize = 1024;

const LINE: usize = 64;
const PAGE: usize = 4096;
/// The hardware prefetches within a page, so reading several at once keeps more lines in flight.
const BLOCK: usize = 4 * PAGE;

static CAN_DEMOTE: LazyLock<bool> =
    LazyLock::new(|| __cpuid(0).eax >= 7 && __cpuid_count(7, 0).ecx & (1 << 25) != 0);

pub(super) fn nearest_supported(stores: Stores) -> Stores {
    match stores {
        _ if !is_x86_feature_detected!("avx") => Stores::Cached,
        Stores::Shared if !*CAN_DEMOTE => Stores::Streaming,
        stores => stores,
    }
}

/// Copies the ragged ends, and calls `line` with the offset of each whole cache line of `to`.
///
/// # Safety
/// As for [`copy_nonoverlapping`], with `len` of at least [`SHORTEST`].
#[inline(always)]
unsafe fn by_lines(from: *const u8, to: *mut u8, len: usize, line: impl Fn(usize)) {
    let mut at = to.align_offset(LINE);
    // SAFETY: this lies within the ranges.
    unsafe { copy_nonoverlapping(from, to, at) };
    while len - at >= BLOCK {
        for column in (0..PAGE).step_by(LINE) {
            for page in (0..BLOCK).step_by(PAGE) {
                line(at + page + column);
            }
        }
        at += BLOCK;
    }
    while len - at >= LINE {
        line(at);
        at += LINE;
    }
    // SAFETY: this lies within the ranges.
    unsafe { copy_nonoverlapping(from.add(at), to.add(at), len - at) };
}

/// # Safety
/// As for [`by_lines`], and [`fence`] must come before the next access to the destination.
#[target_feature(enable = "avx")]
pub(super) unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each line lies within both ranges, and is aligned in the destination.
    unsafe {
        by_lines(from, to, len, |at| {
            let halves =
                [at, at + 32].map(|at| (to.add(at), _mm256_loadu_si256(from.add(at).cast())));
            halves.into_iter().for_each(|(to, half)| _mm256_stream_si256(to.cast(), half));
        });
    }
}

/// # Safety
/// As for [`by_lines`].
#[target_feature(enable = "avx")]
pub(super) unsafe fn share(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each line lies within both ranges.
    unsafe {
        by_lines(from, to, len, |at| {
            copy_nonoverlapping(from.add(at), to.add(at), LINE);
            // A line is demoted a block later, when its store has completed.
            if let Some(earlier) = at.checked_sub(BLOCK) {
                demote_line(to.add(earlier));
            }
        });
        (len.saturating_sub(BLOCK)..len).step_by(LINE).for_each(|at| demote_line(to.add(at)));
    }
}

#[inline(always)]
fn demote_line(line: *const u8) {
    // SAFETY: it is a hint, which changes no memory and never faults; older processors ignore it.
    unsafe { asm!("cldemote [{}]", in(reg) line, options(nostack, preserves_flags)) };
}

pub(super) fn fence() {
    // SAFETY: every x86-64 processor has SSE.
    unsafe { _mm_sfence() };
}
