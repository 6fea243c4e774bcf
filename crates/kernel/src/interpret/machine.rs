//! Steps the threads of one block through the statements.

use std::mem;

use tensorlift_core::DType;

use super::{Argument, arithmetic, shared::SharedArray};
use crate::{
    LaunchSize,
    ir::{self, Function, Id, Op, Position, Slot, Statement},
};

/// A thread's position in its block, with x varying fastest.
pub type Thread = u16;

pub struct Machine<'a> {
    pub function: &'a Function,
    /// For each parameter, its arguments, which are of its kind.
    arguments: Vec<&'a [Argument]>,
    size: LaunchSize,
    block_id: [u32; 3],
    threads: usize,
    /// For each value, its bits in each thread. Empty until the value is first defined.
    pub registers: Vec<Vec<u64>>,
    /// For each value, whether its register is filled and can never change in this launch.
    settled: Vec<bool>,
    /// The static arrays, and then the dynamic one.
    pub shared: Vec<SharedArray>,
}

impl<'a> Machine<'a> {
    /// # Safety
    /// The buffers meet the demands of [`super::run`] for as long as the machine lives.
    pub unsafe fn new(
        function: &'a Function,
        size: LaunchSize,
        dynamic_shared_bytes: usize,
        arguments: Vec<&'a [Argument]>,
    ) -> Self {
        let shared_bytes = function.shared_bytes.iter().copied().chain([dynamic_shared_bytes]);
        Self {
            function,
            arguments,
            size,
            block_id: [0; 3],
            threads: size.block.iter().product::<u32>() as usize,
            registers: vec![Vec::new(); function.dtypes.len()],
            settled: vec![false; function.dtypes.len()],
            shared: shared_bytes.map(SharedArray::new).collect(),
        }
    }

    pub fn run_block(&mut self, block_id: [u32; 3]) -> Result<(), String> {
        self.block_id = block_id;
        self.shared.iter_mut().for_each(SharedArray::start_block);
        let all: Vec<_> = (0..self.threads as Thread).collect();
        self.run(&self.function.body, &all)
    }

    /// The argument that `thread` finds in `slot`.
    #[inline]
    pub fn argument(
        &self,
        Slot { param, index }: Slot,
        thread: Thread,
    ) -> Result<Argument, String> {
        let list = self.arguments[param];
        let index = index.map_or(0, |index| self.bits(index, thread));
        list.get(index as usize).copied().ok_or_else(|| {
            format!("index {index} is outside parameter {param}, a list of {}", list.len())
        })
    }

    #[inline]
    pub fn integer(&self, id: Id, thread: Thread) -> i128 {
        ir::integer(self.bits(id, thread), self.function.dtypes[id])
    }

    #[inline]
    pub fn bits(&self, id: Id, thread: Thread) -> u64 {
        self.registers[id][usize::from(thread)]
    }

    /// The register of a value that is being defined.
    pub fn register(&mut self, id: Id) -> &mut Vec<u64> {
        self.registers[id].resize(self.threads, 0);
        &mut self.registers[id]
    }

    fn run(&mut self, statements: &[Statement], active: &[Thread]) -> Result<(), String> {
        if active.is_empty() {
            return Ok(());
        }
        for statement in statements {
            match *statement {
                Statement::Let(id, _) if self.settled[id] => {}
                Statement::Let(id, op) => self.define(id, op, active)?,
                Statement::Assign { variable, value } => {
                    for &thread in active {
                        self.registers[variable][usize::from(thread)] = self.bits(value, thread);
                    }
                }
                Statement::Load(place, ref lanes) => self.load(place, lanes, active)?,
                Statement::Store(place, ref lanes) => self.store(place, lanes, active)?,
                Statement::Stage { from, to, ref lanes } => {
                    self.load(from, lanes, active)?;
                    self.store(to, lanes, active)?;
                }
                Statement::AtomicMax(place, value) => self.atomic_max(place, value, active)?,
                Statement::If { condition, ref then, ref otherwise } => {
                    let (taken, rest): (Vec<_>, Vec<_>) =
                        active.iter().partition(|&&thread| self.bits(condition, thread) != 0);
                    self.run(then, &taken)?;
                    self.run(otherwise, &rest)?;
                }
                Statement::Loop { counter, start, end, step, ref body } => {
                    self.registers[counter] = self.registers[start].clone();
                    self.run_loop([counter, end, step], body, active.to_vec())?;
                }
                Statement::Barrier if active.len() < self.threads => {
                    let (some, all) = (active.len(), self.threads);
                    return Err(format!("only {some} of {all} threads reach a barrier"));
                }
                Statement::Barrier => self.shared.iter_mut().for_each(SharedArray::pass_barrier),
            }
        }
        Ok(())
    }

    fn run_loop(
        &mut self,
        [counter, end, step]: [Id; 3],
        body: &[Statement],
        mut active: Vec<Thread>,
    ) -> Result<(), String> {
        active.retain(|&thread| self.integer(counter, thread) < self.integer(end, thread));
        if let Some(thread) = active.iter().find(|&&thread| self.integer(step, thread) <= 0) {
            return Err(format!("thread {thread}: a loop's step is not positive"));
        }
        let mask = ir::mask(self.function.dtypes[counter]);
        while !active.is_empty() {
            self.run(body, &active)?;
            active.retain(|&thread| {
                let next = self.integer(counter, thread) + self.integer(step, thread);
                self.registers[counter][usize::from(thread)] = next as u64 & mask;
                next < self.integer(end, thread)
            });
        }
        Ok(())
    }

    /// Computes a value in idle threads too, wherever that cannot fail: plain loops vectorise.
    fn define(&mut self, id: Id, op: Op, active: &[Thread]) -> Result<(), String> {
        let mut out = mem::take(self.register(id));
        let dtypes = &self.function.dtypes;
        let dtype = dtypes[id];
        let read = |id: Id| &self.registers[id][..];
        match op {
            Op::Constant(bits) => out.fill(bits),
            Op::Copy(a) | Op::Bitcast(a) => out.copy_from_slice(read(a)),
            Op::Position(position, axis) => self.position(position, axis, &mut out),
            Op::Scalar(slot @ Slot { index: None, .. }) => out.fill(self.scalar(slot, dtype, 0)?),
            Op::Scalar(slot) => {
                for &thread in active {
                    out[usize::from(thread)] = self.scalar(slot, dtype, thread)?;
                }
            }
            Op::Unary(op, a) => arithmetic::unary(op, dtype, read(a), &mut out),
            Op::Binary(op, a, b) => arithmetic::binary(op, dtype, [a, b].map(read), &mut out),
            Op::Compare(op, a, b) => arithmetic::compare(op, dtypes[a], [a, b].map(read), &mut out),
            Op::Fma(a, b, c) => arithmetic::fma(dtype, [a, b, c].map(read), &mut out),
            Op::Select(a, b, c) => arithmetic::select([a, b, c].map(read), &mut out),
            Op::PermuteBytes(a, b, c) => arithmetic::permute_bytes([a, b, c].map(read), &mut out),
            Op::Cast(a) => arithmetic::cast(dtypes[a], dtype, read(a), &mut out),
        }
        self.registers[id] = out;
        self.settled[id] = self.is_settled(op);
        Ok(())
    }

    fn is_settled(&self, op: Op) -> bool {
        let all = |operands: &[Id]| operands.iter().all(|&id| self.settled[id]);
        match op {
            // A copy may be a variable.
            Op::Copy(_) | Op::Position(Position::BlockId, _) => false,
            Op::Constant(_) | Op::Position(..) => true,
            Op::Scalar(slot) => slot.index.is_none(),
            Op::Unary(_, a) | Op::Cast(a) | Op::Bitcast(a) => all(&[a]),
            Op::Binary(_, a, b) | Op::Compare(_, a, b) => all(&[a, b]),
            Op::Fma(a, b, c) | Op::Select(a, b, c) | Op::PermuteBytes(a, b, c) => all(&[a, b, c]),
        }
    }

    fn position(&self, position: Position, axis: usize, out: &mut [u64]) {
        let LaunchSize { grid, block } = self.size;
        match position {
            Position::BlockId => out.fill(self.block_id[axis].into()),
            Position::BlockDim => out.fill(block[axis].into()),
            Position::GridDim => out.fill(grid[axis].into()),
            Position::ThreadId => {
                let stride: u32 = block[..axis].iter().product();
                for (thread, out) in (0..).zip(out) {
                    *out = (thread / stride % block[axis]).into();
                }
            }
        }
    }

    fn scalar(&self, slot: Slot, dtype: DType, thread: Thread) -> Result<u64, String> {
        match self.argument(slot, thread)? {
            Argument::Scalar(bits) => Ok(arithmetic::normalise(bits, dtype)),
            Argument::Buffer { .. } => unreachable!("arguments are of their parameter's kind"),
        }
    }
}
