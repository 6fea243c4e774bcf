//! A program as a list of vector loops over blocks.

use smallvec::SmallVec;

use super::operations;
use crate::{
    DType,
    cast::Route,
    program::{Node, Program},
    simd::{LINE, Loop},
};

/// The bytes of a block's widest value. It is short, so that reads and writes overlap.
const BLOCK_WIDEST: usize = 4096;
/// The bytes that a block should write in any case, for streaming stores to pay.
const BLOCK_OUTPUT: usize = 2048;
/// The bytes that a block's values should take together, to stay in the first cache.
const BLOCK_VALUES: usize = 32 << 10;
const FEWEST_IN_BLOCK: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    /// Reads the operand at this index.
    Load(usize),
    /// Holds the scalar at this index in every element.
    Repeat(usize),
    /// Runs on the values of these earlier steps.
    Apply(Loop, [usize; 3]),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub action: Action,
    pub dtype: DType,
    /// The bytes that one element takes in all earlier steps.
    pub bytes_before: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Steps {
    pub list: SmallVec<[Step; 4]>,
    /// The step whose value is the output.
    pub result: usize,
    /// The bytes that one element takes in all steps.
    pub bytes: usize,
    /// The most elements in a block, which make whole cache lines of any dtype.
    pub block: usize,
}

impl Steps {
    pub fn new(program: &Program) -> Self {
        let mut steps = Self::default();
        let mut of_node = SmallVec::<[usize; 16]>::new();
        for &(node, dtype) in &program.nodes {
            let mut apply = |run, operands: [usize; 3]| {
                steps.push(Action::Apply(run, operands.map(|id| of_node[id])), dtype)
            };
            steps.result = match node {
                Node::Unary(op, a) => apply(operations::unary(op, dtype), [a; 3]),
                Node::Binary(op, a, b) => apply(operations::binary(op, dtype), [a, b, b]),
                Node::Compare(op, a, b) => {
                    apply(operations::compare(op, program.dtype(a)), [a, b, b])
                }
                Node::Select(test, a, b) => apply(operations::select(dtype), [test, a, b]),
                Node::Cast(a) => steps.cast(of_node[a], program.dtype(a), dtype),
                Node::Scalar(index) => steps.push(Action::Repeat(index), dtype),
                Node::Input(index) => {
                    let loaded = steps.push(Action::Load(1 + index), dtype);
                    // This normalises a bool, and is nothing for any other dtype.
                    steps.cast(loaded, dtype, dtype)
                }
            };
            of_node.push(steps.result);
        }
        let widest = steps.list.iter().map(|step| step.dtype.size()).fold(1, usize::max);
        let block = (BLOCK_WIDEST / widest).max(BLOCK_OUTPUT / program.output_dtype().size());
        let block = block.min(BLOCK_VALUES / steps.bytes);
        steps.block = block.max(FEWEST_IN_BLOCK) / LINE * LINE;
        steps
    }

    /// Whether the output is the only input, bit for bit.
    pub fn is_copy(&self) -> bool {
        matches!(self.list[..], [Step { action: Action::Load(_), .. }])
    }

    fn push(&mut self, action: Action, dtype: DType) -> usize {
        self.list.push(Step { action, dtype, bytes_before: self.bytes });
        self.bytes += dtype.size();
        self.list.len() - 1
    }

    fn cast(&mut self, step: usize, from: DType, to: DType) -> usize {
        match Route::new(from, to) {
            Route::SameBits => step,
            Route::Direct(run) => self.push(Action::Apply(run, [step; 3]), to),
            Route::ThroughF32(first, second) => {
                let between = self.push(Action::Apply(first, [step; 3]), DType::F32);
                self.push(Action::Apply(second, [between; 3]), to)
            }
        }
    }
}
