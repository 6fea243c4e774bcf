//! Copies within host memory.

#[cfg(target_arch = "x86_64")]
mod x86;

use std::{marker::PhantomData, ops::Range, ptr};

use crate::{crew, pages};

/// From this size a destination is unlikely to be read again before the caches have lost it.
const LARGE: usize = 16 << 20;

/// Where a copy leaves its destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    /// In this core's cache. A device reads it from there very slowly.
    Cached,
    /// In memory, without its being read first.
    Streaming,
    /// In the cache that all cores share, where a device reads it without using the memory bus.
    /// It costs the core more time than `Streaming`, which it becomes on processors that lack it.
    Shared,
}

impl Stores {
    /// The best choice for a destination of `bytes` in all, which the host reads next.
    pub fn for_size(bytes: usize) -> Self {
        if bytes >= LARGE { Self::Streaming } else { Self::Cached }
    }
}

/// Makes copies on one thread. Their stores are visible to other threads and to devices once it
/// has been dropped.
pub struct Writer {
    stores: Stores,
    _on_this_thread: PhantomData<*const ()>,
}

impl Writer {
    /// A writer that stores in this way.
    pub fn new(stores: Stores) -> Self {
        #[cfg(target_arch = "x86_64")]
        let stores = x86::nearest_supported(stores);
        Self { stores, _on_this_thread: PhantomData }
    }

    /// Copies `len` bytes.
    ///
    /// # Safety
    /// As for [`ptr::copy_nonoverlapping`]. The source must be initialised, and nothing may touch
    /// the destination again until the writer has been dropped.
    pub unsafe fn copy(&self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for the ranges, and `new` has checked the processor.
        unsafe {
            match self.stores {
                #[cfg(target_arch = "x86_64")]
                Stores::Streaming if len >= x86::SHORTEST => x86::stream(from, to, len),
                #[cfg(target_arch = "x86_64")]
                Stores::Shared if len >= x86::SHORTEST => x86::share(from, to, len),
                _ => ptr::copy_nonoverlapping(from, to, len),
            }
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        if self.stores == Stores::Streaming {
            x86::fence();
        }
    }
}

/// The size of the pieces in which threads share a copy of `bytes`.
pub(crate) fn piece_size(bytes: usize) -> usize {
    if bytes >= LARGE { pages::HUGE } else { 128 << 10 }
}

/// Cuts the copying of `range` into pieces, and shares them among up to `threads` threads if that pays.
pub fn share_out(threads: usize, range: Range<usize>, copy: impl Fn(Range<usize>) + Sync) {
    let step = piece_size(range.len());
    let threads = if range.len() > 2 * step { threads } else { 1 };
    crew::for_each(threads, crew::pieces(range, step), copy);
}

/// Copies `len` bytes, on all cores if that pays.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`], and the source must be initialised.
pub unsafe fn copy_in_parallel(from: *const u8, to: *mut u8, len: usize) {
    let (from, to) = (from.expose_provenance(), to.expose_provenance());
    share_out(crew::cores(), to..to + len, |piece| {
        let from = ptr::with_exposed_provenance(from + (piece.start - to));
        let writer = Writer::new(Stores::for_size(len));
        // SAFETY: the caller vouches for both ranges, and pieces do not overlap.
        unsafe { writer.copy(from, ptr::with_exposed_provenance_mut(piece.start), piece.len()) };
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_store_copies_exactly_its_range_at_any_alignment() {
        let source: Vec<u8> = (0..70_000u32).map(|i| (i % 251) as u8).collect();
        for (from, to, len) in
            [(0, 0, 65536), (1, 63, 1024), (17, 5, 40_001), (64, 1, 16_447), (3, 2, 1)]
        {
            let mut expected = vec![0xEE; source.len()];
            let blank = expected.clone();
            expected[to..to + len].copy_from_slice(&source[from..from + len]);
            let check = |copy: &dyn Fn(*const u8, *mut u8)| {
                let mut actual = blank.clone();
                copy(source[from..].as_ptr(), actual[to..].as_mut_ptr());
                assert!(actual == expected, "{len} bytes from {from} to {to}");
            };
            for stores in [Stores::Cached, Stores::Streaming, Stores::Shared] {
                // SAFETY: `check` passes ranges within two separate vectors.
                check(&|from, to| unsafe { Writer::new(stores).copy(from, to, len) });
            }
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx") && len >= x86::SHORTEST {
                // SAFETY: as above. A processor that cannot demote lines ignores the hint.
                check(&|from, to| unsafe { x86::share(from, to, len) });
            }
        }
    }
}
