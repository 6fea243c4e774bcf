//! Loops over dense elements, compiled for several instruction sets and chosen at run time.

use bytemuck::Pod;

/// The bytes of a cache line.
pub(crate) const LINE: usize = 64;
/// How many bytes of reading a prefetch runs ahead.
pub(crate) const PREFETCH_DISTANCE: usize = 4096;
/// The bytes of the widest source between two batches of prefetches. A longer burst stalls.
const BATCH: usize = 256;

/// Elements to read, at any alignment.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub at: *const u8,
    /// The distance in bytes to what will be read soon, or zero to prefetch nothing.
    pub ahead: isize,
}

impl Source {
    pub const fn cached(at: *const u8) -> Self {
        Self { at, ahead: 0 }
    }

    #[inline(always)]
    pub fn offset(self, bytes: isize) -> Self {
        Self { at: self.at.wrapping_offset(bytes), ..self }
    }

    /// # Safety
    /// The element at `index` must be readable.
    #[inline(always)]
    pub unsafe fn get<T: Pod>(self, index: usize) -> T {
        // SAFETY: the caller vouches for the address, and any bits are a `T`.
        unsafe { self.at.cast::<T>().add(index).read_unaligned() }
    }

    /// Starts to fetch `len` bytes from `ahead`, except a last line that only their tail is in.
    #[inline(always)]
    pub fn prefetch(self, len: usize) {
        if self.ahead != 0 {
            let start = self.at.wrapping_offset(self.ahead);
            (0..len.div_ceil(LINE)).for_each(|line| prefetch(start.wrapping_add(line * LINE)));
        }
    }

    /// The same with the last line, for bytes that nothing follows.
    #[inline(always)]
    pub fn prefetch_row(self, len: usize) {
        self.prefetch(len);
        self.offset(len as isize - 1).prefetch(1);
    }
}

/// Starts to bring a line into the second cache.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch(at: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is a hint, which never faults, and every x86-64 processor has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(at.cast());
    }
}

/// Writes a number of dense elements, each a function of the sources' elements at its index.
///
/// The sources that it uses must be readable, and the destination writable and apart from them.
pub(crate) type Loop = unsafe fn(&[Source; 3], *mut u8, usize);

/// Runs `body`, which must be `#[inline(always)]`, with the widest vectors of this processor.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2",))]
pub(crate) fn widest<F: FnOnce()>(body: F) {
    body();
}

/// Writes `value(index)` for each index below `count`, and prefetches from each source, whose
/// elements lie the given number of bytes apart.
///
/// # Safety
/// `to` must be writable for `count` elements.
#[inline(always)]
pub(crate) unsafe fn generate<T: Pod, const N: usize>(
    sources: [(Source, isize); N],
    to: *mut u8,
    count: usize,
    value: impl Fn(usize) -> T,
) {
    widest(
        #[inline(always)]
        move || {
            let longest_step = sources.iter().map(|(_, step)| step.unsigned_abs()).max();
            let batch = longest_step.map_or(count, |step| (BATCH / step).next_multiple_of(LINE));
            let mut start = 0;
            while start < count {
                let end = count.min(start + batch);
                for (source, step) in sources {
                    let lowest = if step < 0 { end - 1 } else { start };
                    source
                        .offset(lowest as isize * step)
                        .prefetch((end - start) * step.unsigned_abs());
                }
                for index in start..end {
                    // SAFETY: the index is below `count`.
                    unsafe { to.cast::<T>().add(index).write_unaligned(value(index)) };
                }
                start = end;
            }
        },
    );
}

/// The [`Loop`] that applies a function of one to three typed arguments.
macro_rules! dense_loop {
    (|$($name:ident: $type:ty),+| $value:expr) => {{
        unsafe fn run(sources: &[$crate::simd::Source; 3], to: *mut u8, count: usize) {
            #[inline(always)]
            fn value($($name: $type),+) -> impl bytemuck::Pod {
                $value
            }
            let [$($name,)+ ..] = *sources;
            // SAFETY: the caller of a `Loop` vouches for `count` elements of each operand.
            unsafe {
                $crate::simd::generate(
                    [$(($name, size_of::<$type>() as isize)),+],
                    to,
                    count,
                    #[inline(always)]
                    move |index| value($($name.get(index)),+),
                );
            }
        }
        run as $crate::simd::Loop
    }};
}
pub(crate) use dense_loop;
