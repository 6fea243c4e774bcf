use fastrand::Rng;
use tensorlift_core::{DType, cast::cast_bits, host::Strided, host_copy::Stores};

use crate::views::{View, random_dtype, random_shape};

#[test]
fn any_range_of_any_view_is_gathered_and_scattered() {
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let (shape, dtype, gather) = (random_shape(rng, 30_000), random_dtype(rng), rng.bool());
        let packed_dtype = if rng.bool() { dtype } else { random_dtype(rng) };
        let unit = if rng.bool() { 1 } else { dtype.size() };
        let mut view = View::random(rng, dtype, &shape, unit, gather);
        let start = if rng.bool() { 0 } else { rng.usize(..view.len()) };
        let range = start..if rng.bool() { view.len() } else { rng.usize(start..=view.len()) };
        let mut packed = View::dense(rng, packed_dtype, &[range.len() + 1], &[0]);
        let stores = [Stores::Cached, Stores::Streaming, Stores::Shared][rng.usize(..3)];

        let case = format!("seed {seed}: {range:?} of {} as {packed_dtype}", view.describe());
        let (view_before, packed_before) = (view.clone(), packed.clone());
        let plan = Strided::new(&shape, &view.byte_strides, dtype, packed_dtype);
        let first = view.bytes.as_mut_ptr().wrapping_add(view.first);
        let dense = packed.bytes.as_mut_ptr().wrapping_add(packed.first);
        let exact = dtype == packed_dtype;
        if gather {
            // SAFETY: the range is within the view, and `packed` is longer.
            unsafe { plan.gather(first, range.clone(), dense, stores) };
            let cast = |at| (at - start, cast_bits(view.get(at), dtype, packed_dtype));
            packed.assert_written(packed_before, range.map(cast), exact, &case);
        } else {
            // SAFETY: as above, and the view is not broadcast.
            unsafe { plan.scatter(dense, range.clone(), first, stores) };
            let cast = |at| (at, cast_bits(packed.get(at - start), packed_dtype, dtype));
            view.assert_written(view_before, range.map(cast), exact, &case);
        }
    }
}

#[test]
fn positions_past_32_bits_are_gathered() {
    let plan = Strided::new(&[1 << 33, 3], &[0, 1], DType::U8, DType::U16);
    let (start, mut packed) = ((1 << 32) + 1, [0u16; 4]);
    // SAFETY: every row of the view is the same three bytes, and `packed` holds the range.
    unsafe {
        let to = packed.as_mut_ptr().cast();
        plan.gather([7u8, 8, 9].as_ptr(), start..start + 4, to, Stores::Cached);
    }
    assert_eq!(packed, [9, 7, 8, 9]);
}
