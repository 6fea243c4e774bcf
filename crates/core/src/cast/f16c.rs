//! The x86-64 instructions that convert between f16 and f32.

use std::{arch::x86_64::*, ptr::copy_nonoverlapping};

use bytemuck::Pod;

use crate::simd::{Loop, Source};

const LANES: usize = 8;

/// The loops that widen and that narrow, if this processor can run them.
pub(super) fn loops() -> Option<(Loop, Loop)> {
    is_x86_feature_detected!("f16c").then_some((widen, narrow))
}

#[target_feature(enable = "f16c")]
unsafe fn widen(sources: &[Source; 3], to: *mut u8, count: usize) {
    // SAFETY: the caller of a `Loop` vouches for the operands.
    unsafe { by_vectors(sources[0], to, count, |halves| _mm256_cvtph_ps(halves)) }
}

#[target_feature(enable = "f16c")]
unsafe fn narrow(sources: &[Source; 3], to: *mut u8, count: usize) {
    let convert = |singles| _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(singles);
    // SAFETY: the caller of a `Loop` vouches for the operands.
    unsafe { by_vectors(sources[0], to, count, convert) }
}

/// # Safety
/// As for a [`Loop`], where `A` and `B` each hold [`LANES`] elements.
#[inline(always)]
unsafe fn by_vectors<A: Pod, B: Pod>(
    from: Source,
    to: *mut u8,
    count: usize,
    convert: impl Fn(A) -> B,
) {
    const GROUP: usize = 8;
    let (vectors, rest) = (count / LANES, count % LANES);
    let to = to.cast::<B>();
    // SAFETY: whole vectors lie within `count`, and only `rest` elements of the last are touched.
    unsafe {
        let one = |index| to.add(index).write_unaligned(convert(from.get(index)));
        for start in (0..vectors / GROUP).map(|group| group * GROUP) {
            from.offset((start * size_of::<A>()) as isize).prefetch(GROUP * size_of::<A>());
            (0..GROUP).for_each(|index| one(start + index));
        }
        (vectors - vectors % GROUP..vectors).for_each(one);
        if rest > 0 {
            let mut last = A::zeroed();
            let from = from.at.add(vectors * size_of::<A>());
            copy_nonoverlapping(from, (&raw mut last).cast(), rest * size_of::<A>() / LANES);
            let last = convert(last);
            let to = to.add(vectors).cast::<u8>();
            copy_nonoverlapping((&raw const last).cast(), to, rest * size_of::<B>() / LANES);
        }
    }
}
