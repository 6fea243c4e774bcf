//! Conversions between dtypes, which every back end matches bit for bit, NaN payloads aside.
//!
//! | cast | result |
//! |---|---|
//! | to a float | rounded once, to nearest even; subnormals are kept, and NaN stays NaN |
//! | to fp8 | the same, but saturating at the largest finite value, infinity too |
//! | float to integer | rounded toward zero and saturating; NaN gives 0 |
//! | integer to integer | wraps |
//! | to bool | `!= 0`, so NaN is true |
//! | from bool | any byte but zero counts as 1 |
//! | to the same dtype | the same bits, except that a bool becomes 0 or 1 |

#[cfg(target_arch = "x86_64")]
mod f16c;
mod format;
mod lanes;
mod reference;
mod route;

pub use reference::cast_bits;
pub(crate) use route::Route;

use crate::{DType, simd::Source};

/// Converts the dense elements in `source` into `destination`, with vector instructions. Neither
/// needs to be aligned.
///
/// # Panics
/// If the two do not hold the same whole number of elements.
pub fn cast_slice(source: &[u8], from: DType, destination: &mut [u8], to: DType) {
    const BLOCK: usize = 1024;
    let count = source.len() / from.size();
    assert_eq!((source.len(), destination.len()), (count * from.size(), count * to.size()));
    let run = |step: crate::simd::Loop, from: &[u8], to: &mut [u8], count| {
        // SAFETY: each call below passes separate slices of `count` elements of the step's dtypes.
        unsafe { step(&[Source::cached(from.as_ptr()); 3], to.as_mut_ptr(), count) }
    };
    match Route::new(from, to) {
        Route::SameBits => destination.copy_from_slice(source),
        Route::Direct(step) => run(step, source, destination, count),
        Route::ThroughF32(first, second) => {
            let mut between = [0; BLOCK * size_of::<f32>()];
            let blocks = source.chunks(BLOCK * from.size());
            for (source, destination) in blocks.zip(destination.chunks_mut(BLOCK * to.size())) {
                let count = source.len() / from.size();
                run(first, source, &mut between, count);
                run(second, &between, destination, count);
            }
        }
    }
}
