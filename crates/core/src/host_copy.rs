//! Copies within host memory.

use std::ptr;

use crate::{crew, pages};

/// How a copy's stores treat the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    /// The destination stays in the cache.
    Cached,
    /// The destination goes straight to memory without being read first.
    Streaming,
}

impl Stores {
    /// The better choice for a destination of `bytes` in all.
    pub fn for_size(bytes: usize) -> Self {
        if bytes >= crate::knob!("NT_FROM", 16 << 20) { Self::Streaming } else { Self::Cached }
    }
}

/// Copies `len` bytes. All stores are visible to other threads and devices on return.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], and the source must be initialised.
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize, stores: Stores) {
    #[cfg(target_arch = "x86_64")]
    if stores == Stores::Streaming && len >= 4096 {
        if is_x86_feature_detected!("avx512f") && crate::knob!("AVX512", 1) == 1 {
            // SAFETY: the feature is present; the caller vouches for the ranges.
            return unsafe { x86::stream_avx512(from, to, len) };
        }
        if is_x86_feature_detected!("avx") {
            // SAFETY: as above.
            return unsafe { x86::stream_avx(from, to, len) };
        }
    }
    let _ = stores;
    // SAFETY: the caller vouches for the ranges.
    unsafe { ptr::copy_nonoverlapping(from, to, len) }
}

/// Copies `len` bytes, on all cores if that pays.
///
/// # Safety
/// As for [`copy`].
pub unsafe fn copy_in_parallel(from: *const u8, to: *mut u8, len: usize) {
    let (from, to, stores) =
        (from.expose_provenance(), to.expose_provenance(), Stores::for_size(len));
    crew::for_each(crew::cores(), crew::pieces(to..to + len, pages::HUGE), |piece| {
        let from = ptr::with_exposed_provenance(from + (piece.start - to));
        // SAFETY: the caller vouches for both ranges, and pieces do not overlap.
        unsafe { copy(from, ptr::with_exposed_provenance_mut(piece.start), piece.len(), stores) };
    });
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::{arch::x86_64::*, ptr::copy_nonoverlapping};

    const LINE: usize = 64;
    const PAGE: usize = 4096;

    macro_rules! streaming_copy {
        ($name:ident, $feature:literal, $width:literal, $load:ident, $store:ident) => {
            /// # Safety
            /// As for [`super::copy`], with `len` of at least a cache line.
            #[target_feature(enable = $feature)]
            pub unsafe fn $name(from: *const u8, to: *mut u8, len: usize) {
                // The hardware prefetches within a page, so reading several at once keeps more
                // lines in flight.
                let pages = crate::knob!("PAGES", 4);
                let mut at = to.align_offset(LINE);
                // SAFETY: every access lies within `0..len`, the streaming stores start on a line
                // of `to`, and the fence orders them before anything that follows.
                unsafe {
                    let line = |at: usize| {
                        for part in (0..LINE).step_by($width) {
                            $store(to.add(at + part).cast(), $load(from.add(at + part).cast()));
                        }
                    };
                    copy_nonoverlapping(from, to, at);
                    while len - at >= pages * PAGE {
                        for column in (0..PAGE).step_by(2 * LINE) {
                            for page in 0..pages {
                                line(at + page * PAGE + column);
                                line(at + page * PAGE + column + LINE);
                            }
                        }
                        at += pages * PAGE;
                    }
                    while len - at >= LINE {
                        line(at);
                        at += LINE;
                    }
                    copy_nonoverlapping(from.add(at), to.add(at), len - at);
                    _mm_sfence();
                }
            }
        };
    }

    streaming_copy!(stream_avx512, "avx512f", 64, _mm512_loadu_si512, _mm512_stream_si512);
    streaming_copy!(stream_avx, "avx", 32, _mm256_loadu_si256, _mm256_stream_si256);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(copy: impl Fn(*const u8, *mut u8, usize)) {
        let source: Vec<u8> = (0..70_000u32).map(|i| (i % 251) as u8).collect();
        for (from, to, len) in [(0, 0, 65536), (1, 63, 4096), (17, 5, 40_001), (64, 1, 16_447)] {
            let mut actual = vec![0xEE; source.len()];
            let mut expected = actual.clone();
            expected[to..to + len].copy_from_slice(&source[from..from + len]);
            copy(source[from..].as_ptr(), actual[to..].as_mut_ptr(), len);
            assert!(actual == expected, "{len} bytes from {from} to {to}");
        }
    }

    #[test]
    fn streaming_copies_exactly_its_range_at_any_alignment() {
        // SAFETY: `check` passes ranges within two separate vectors.
        check(|from, to, len| unsafe { copy(from, to, len, Stores::Streaming) });
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx") {
            // SAFETY: as above, and the feature is present.
            check(|from, to, len| unsafe { x86::stream_avx(from, to, len) });
        }
    }
}
