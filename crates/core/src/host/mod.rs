//! The CPU's elementwise engine: copies, permutations, casts, fills and fused maps.
//!
//! Work is a range of positions in a row-major order, taken in blocks that fit the first cache.
//! Each input is read into a dense block, or used where it lies if it is dense; vector loops
//! compute the result; and that is written through the output's strides. An input whose fastest axis
//! is not the output's is first loaded in tiles that fit the second cache, and transposed from there.
//!
//! No pointer needs to be aligned. Only an output's own bytes are written, and none is read.

mod evaluate;
mod layout;
mod math;
mod operations;
mod plane;
mod scratch;
mod steps;
mod strided;
mod tiles;
mod transpose;

use smallvec::SmallVec;
pub use strided::Strided;

use self::{
    evaluate::Evaluator,
    layout::{Layout, View},
    steps::Steps,
    tiles::Tiling,
};
use crate::{
    crew,
    host_copy::{Stores, piece_size},
    program::Program,
    walk::Walk,
};

/// One item for each operand, with the output's first.
type PerOperand<T> = SmallVec<[T; 3]>;

/// Runs `program` over `walk`, on up to `threads` threads.
///
/// `walk.operands[0]` and `bases[0]` are the output, and those at `1 + i` are input `i`. Offsets
/// and strides count elements of the operand's own dtype.
///
/// # Safety
/// Every element of each input must be readable and initialised, and every element of the output
/// writable; no two of the output's may overlap. Each input is either apart from the output, or
/// exactly the same view. Nothing else may write an input or touch the output during the call.
///
/// # Panics
/// If the program breaks the rules of [`Program`], or lacks an operand or a scalar.
pub unsafe fn elementwise(
    program: &Program,
    walk: &Walk,
    bases: &[*mut u8],
    scalars: &[u64],
    threads: usize,
) {
    let inputs = (1..walk.operands.len()).map(|operand| program.input_dtype(operand - 1));
    let sizes: PerOperand<usize> =
        std::iter::once(program.output_dtype()).chain(inputs).map(|dtype| dtype.size()).collect();
    let first = |operand: usize| {
        bases[operand].wrapping_add(walk.operands[operand].offset * sizes[operand])
    };

    let tiling = Tiling::new(walk, &sizes);
    let layout = |operand: usize| match &tiling {
        Some(tiling) => Layout::of_operand(walk, operand, sizes[operand], tiling.order()),
        None => Layout::of_operand(walk, operand, sizes[operand], 0..walk.shape.len()),
    };
    let layouts: PerOperand<Layout> = (0..sizes.len()).map(layout).collect();
    let view = |(operand, layout)| View { layout, first: first(operand) };
    let views: PerOperand<View> = layouts.iter().enumerate().map(view).collect();

    let count = walk.element_count();
    let widest = sizes.iter().copied().fold(1, usize::max);
    let bytes = count.saturating_mul(widest);
    let threads = threads.min(bytes / piece_size(bytes));
    let piece = if threads > 1 { piece_size(bytes) / sizes[0] } else { count };
    let in_place = views[1..].iter().any(|input| input.first == views[0].first);
    let stores = if in_place { Stores::Cached } else { Stores::for_size(count * sizes[0]) };
    let steps = Steps::new(program);
    let evaluator = || Evaluator::new(&steps, scalars, count, stores);

    if let Some(tiling) = &tiling {
        crew::for_each(threads, tiling.batches(piece), |tiles| {
            // SAFETY: the caller vouches for the views, and each tile is in one batch only.
            unsafe { tiling.run(tiles, &views, &mut evaluator()) };
        });
    } else {
        // Pieces of a dense output then share no cache line, and those of a large one no page.
        let skew = if threads > 1 { views[0].first.addr() / sizes[0] % piece } else { 0 };
        crew::for_each(threads, crew::pieces(skew..skew + count, piece), |piece| {
            // SAFETY: the caller vouches for the views, and pieces do not overlap.
            unsafe { evaluator().run(&views, piece.start - skew..piece.end - skew) };
        });
    }
}
