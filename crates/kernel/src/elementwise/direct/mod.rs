//! Plans in which each thread computes a few aligned vectors of the output from global memory.
//!
//! The output is seen as *runs*, its longest stretches of consecutive elements. Vectors ignore the
//! axes inside a run, so an odd inner extent does not narrow the accesses to dense operands.

mod kernel;

use smallvec::SmallVec;
use tensorlift_core::{
    DType,
    program::Program,
    walk::{Operand, Walk},
};

use super::{THREADS, VECTOR_BYTES, evaluate::affordable_copies, indexing::Values};

/// In a run of fewer vectors, the ragged ends cost more than narrower vectors do.
const MIN_RAGGED_VECTORS: usize = 8;
/// Wider vectors spread each of a warp's loads by element over too many cache lines.
const MAX_GATHERED_WIDTH: usize = 8;
/// What a thread should read and write in all, to hide the latency of memory.
const BYTES_IN_FLIGHT: usize = 32;
const MAX_UNROLL: usize = 4;

/// What a direct kernel is specialised by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Direct {
    rank: usize,
    /// The elements of a vector.
    width: usize,
    /// The vectors of a thread.
    unroll: usize,
    /// Whether runs may start or end inside an aligned vector.
    ragged: bool,
    inputs: SmallVec<[Access; 8]>,
}

/// How an input's share of one output vector is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Access {
    /// As one aligned vector.
    Vector,
    /// As one element that serves every lane.
    Broadcast,
    /// By element, along the inner axis.
    OneRow,
    /// By element, along the inner axis, which may start again once.
    TwoRows,
    /// By element, each located afresh.
    Scattered,
}

impl Direct {
    /// The kernel and its number of blocks.
    pub fn plan(
        program: &Program,
        walk: &Walk,
        index: DType,
        values: &mut Values,
    ) -> (Self, usize) {
        let runs = Runs::of(walk);
        let direct = Self::choose(program, walk, &runs);
        let run_count = walk.element_count() / runs.len;
        let vectors_per_run = runs.len / direct.width;
        let vectors = run_count * vectors_per_run;
        let mut blocks = vectors.div_ceil(THREADS * direct.unroll);

        values.scalar(vectors);
        values.axes(index, walk.shape.iter().rev().copied());
        for operand in &walk.operands {
            values.layout(operand.offset, operand.strides.iter().rev().copied());
        }
        if direct.ragged {
            values.scalar(run_count);
            values.scalar(runs.len);
            values.divisor(index, vectors_per_run);
            blocks = blocks.max((run_count * 2 * direct.width).div_ceil(THREADS));
        }
        (direct, blocks)
    }

    fn choose(program: &Program, walk: &Walk, runs: &Runs) -> Self {
        let input_size = |input| program.input_dtype(input).size();
        let inputs = &walk.operands[1..];
        let streams = |&input: &usize| inputs[input].strides.last() != Some(&0);
        let widest_input = (0..inputs.len()).filter(streams).map(input_size).max().unwrap_or(1);
        let (output_size, copies) = (program.output_dtype().size(), affordable_copies(program));
        let mut width = copies.min(VECTOR_BYTES / widest_input.max(output_size));
        loop {
            let ragged = !runs.are_aligned(walk, width);
            let access = |(input, operand)| match runs.access(walk, operand, width, ragged) {
                Access::Vector if width * input_size(input) > VECTOR_BYTES => Access::Scattered,
                access => access,
            };
            let inputs: SmallVec<[Access; 8]> = inputs.iter().enumerate().map(access).collect();
            let gathers = inputs.iter().any(|a| !matches!(a, Access::Vector | Access::Broadcast));
            let too_short = ragged && runs.len < MIN_RAGGED_VECTORS * width;
            if !(too_short || gathers && width > MAX_GATHERED_WIDTH) {
                let unroll = BYTES_IN_FLIGHT
                    .div_ceil(width * (widest_input + output_size))
                    .min(copies / width)
                    .min(MAX_UNROLL);
                return Self { rank: walk.shape.len(), width, unroll, ragged, inputs };
            }
            width /= 2;
        }
    }
}

/// The output's stretches of consecutive elements.
struct Runs {
    /// The axes from this one inwards lie within a run.
    first_axis: usize,
    len: usize,
}

impl Runs {
    fn of(walk: &Walk) -> Self {
        let mut runs = Self { first_axis: walk.shape.len(), len: 1 };
        while runs.first_axis > 0
            && walk.operands[0].strides[runs.first_axis - 1] == runs.len as isize
        {
            runs.first_axis -= 1;
            runs.len *= walk.shape[runs.first_axis];
        }
        runs
    }

    fn are_aligned(&self, walk: &Walk, width: usize) -> bool {
        let output = &walk.operands[0];
        let outer = output.strides[..self.first_axis].iter();
        outer.fold(output.offset | self.len, |bits, &stride| bits | stride as usize) & (width - 1)
            == 0
    }

    fn access(&self, walk: &Walk, input: &Operand, width: usize, ragged: bool) -> Access {
        if width == 1 {
            return Access::Vector;
        }
        let (output, inner) = (&walk.operands[0], walk.shape.len() - 1);
        let within_row =
            self.first_axis == inner || !ragged && walk.shape[inner].is_multiple_of(width);
        let spanned = if within_row { inner } else { self.first_axis };
        let drift = input
            .strides
            .iter()
            .zip(&output.strides)
            .fold(input.offset ^ output.offset, |bits, (own, leader)| {
                bits | (own ^ leader) as usize
            });
        if input.strides[spanned..].iter().all(|&stride| stride == 0) {
            Access::Broadcast
        } else if input.strides[spanned..] == output.strides[spanned..] && drift & (width - 1) == 0
        {
            Access::Vector
        } else if within_row {
            Access::OneRow
        } else if walk.shape[inner] >= width {
            Access::TwoRows
        } else {
            Access::Scattered
        }
    }
}
