//! Branches, loops, barriers and the variables that carry values out of them.

use tensorlift_core::DType;

use super::{
    Builder, Operand, Value,
    operand::{fixed_dtype, is_wide_int},
};
use crate::ir::{self, Op, Statement};

/// A place that each thread can change, in a branch or a loop too.
#[derive(Clone, Copy, Debug)]
pub struct Variable<'k>(Value<'k>);

impl<'k> Variable<'k> {
    /// What it holds now.
    pub fn get(self) -> Value<'k> {
        let builder = self.0.builder;
        builder.define(self.0.dtype, Op::Copy(builder.read(self.0)))
    }

    /// Replaces what it holds.
    pub fn set(self, value: impl Operand<'k>) {
        let builder = self.0.builder;
        let value = builder.read(builder.operand("the variable's value", value, self.0.dtype));
        builder.push(Statement::Assign { variable: builder.read(self.0), value });
    }
}

impl Builder {
    /// A variable of the dtype of `initial`. A Rust number keeps its own type, as in `0f32`.
    pub fn variable<'k>(&'k self, initial: impl Operand<'k>) -> Variable<'k> {
        let initial = self.operand("the variable's value", initial, initial.own_dtype());
        Variable(self.define(initial.dtype, Op::Copy(self.read(initial))))
    }

    /// Runs `then` in the threads where `condition`, a bool, is true.
    pub fn when(&self, condition: Value<'_>, then: impl FnOnce()) {
        self.if_else(condition, then, || ());
    }

    /// Runs `then` in the threads where `condition` is true, and `otherwise` in the rest.
    pub fn if_else(&self, condition: Value<'_>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        let condition = self.read(self.operand("a condition", condition, DType::Bool));
        let (then, otherwise) = (self.scope(then), self.scope(otherwise));
        self.push(Statement::If { condition, then, otherwise });
    }

    /// Runs `body` for `start`, `start + step` and so on, while that is less than `end`.
    ///
    /// The three are 32- or 64-bit integers of one dtype, which is u32 if all are Rust numbers.
    /// `step` must be positive. The counter never wraps, however near `end` is to its limit.
    pub fn repeat<'k>(
        &'k self,
        start: impl Operand<'k>,
        end: impl Operand<'k>,
        step: impl Operand<'k>,
        body: impl FnOnce(Value<'k>),
    ) {
        let dtype =
            fixed_dtype(start).or(fixed_dtype(end)).or(fixed_dtype(step)).unwrap_or(DType::U32);
        self.require(is_wide_int(dtype), || {
            format!("a loop counts in i32, u32, i64 or u64, not {dtype}")
        });
        let start = self.read(self.operand("the loop's start", start, dtype));
        let end = self.read(self.operand("the loop's end", end, dtype));
        let step = self.operand("the loop's step", step, dtype);
        self.require(self.known_bits(step).is_none_or(|bits| ir::integer(bits, dtype) > 0), || {
            "the loop's step must be positive".into()
        });
        let step = self.read(step);
        let counter = self.declare(dtype).id;
        let body = self.scope(|| body(self.define(dtype, Op::Copy(counter))));
        self.push(Statement::Loop { counter, start, end, step, body });
    }

    /// Waits for every thread of the block, and makes their stores visible to each other.
    ///
    /// Either all of a block's threads reach it, or none.
    pub fn barrier(&self) {
        self.push(Statement::Barrier);
    }
}
