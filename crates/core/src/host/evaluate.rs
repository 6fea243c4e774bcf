//! Runs a program's steps on one thread, block by block.

use std::{ops::Range, ptr};

use smallvec::SmallVec;

use super::{
    PerOperand,
    layout::View,
    plane::repeat,
    scratch::Scratch,
    steps::{Action, Steps},
};
use crate::{
    cast::cast_bits,
    host_copy::{Stores, Writer},
    simd::{LINE, Source},
};

/// What it has written is visible to other threads once it has been dropped.
pub(super) struct Evaluator<'a> {
    steps: &'a Steps,
    /// The most elements in a block.
    block: usize,
    /// A slot of one block for each step.
    slots: Scratch,
    /// Where each step's value lies for the present block.
    values: SmallVec<[Source; 8]>,
    stores: Stores,
    writer: Writer,
}

impl<'a> Evaluator<'a> {
    /// For ranges that have at most `longest` elements.
    pub fn new(steps: &'a Steps, scalars: &[u64], longest: usize, stores: Stores) -> Self {
        let block = steps.block.min(longest.next_multiple_of(LINE));
        let mut slots = Scratch::new(block * steps.bytes);
        let mut values = SmallVec::new();
        for step in &steps.list {
            let slot = slots.at(block * step.bytes_before);
            if let Action::Repeat(index) = step.action {
                let bits = cast_bits(scalars[index], step.dtype, step.dtype);
                // SAFETY: the slot holds a block of elements of this size.
                unsafe {
                    match step.dtype.size() {
                        1 => repeat(bits as u8, slot, block),
                        2 => repeat(bits as u16, slot, block),
                        4 => repeat(bits as u32, slot, block),
                        _ => repeat(bits, slot, block),
                    }
                }
            }
            values.push(Source::cached(slot));
        }
        Self { steps, block, slots, values, stores, writer: Writer::new(stores) }
    }

    /// Computes the positions in `range` of the first view, from those of the others.
    ///
    /// # Safety
    /// As for [`elementwise`](super::elementwise), for those positions. Each view has the element
    /// size that the program gives its operand.
    pub unsafe fn run(&mut self, views: &[View], mut range: Range<usize>) {
        let mut rows = PerOperand::from_elem((ptr::null_mut(), 0), views.len());
        let unbuffered = self.steps.is_copy() && views.iter().all(|view| view.layout.has_long_rows);
        while !range.is_empty() {
            let mut count = range.len();
            for (view, row) in views.iter().zip(&mut rows) {
                if view.layout.has_long_rows {
                    *row = view.row_from(range.start);
                    count = count.min(row.1);
                }
            }
            if count > self.block && !unbuffered {
                // Streaming stores want blocks that are not short, and that end with a cache line.
                count = (count / 2).min(self.block).next_multiple_of(LINE);
                count -= rows[0].0.addr() % LINE / views[0].layout.size;
            }
            // SAFETY: the block is part of the range and of each long row, and it fits the slots
            // unless none is used.
            unsafe { self.run_block(views, &rows, range.start..range.start + count) };
            range.start += count;
        }
    }

    /// # Safety
    /// As for [`Self::run`]. `rows` locates the block in each view that has long rows.
    unsafe fn run_block(&mut self, views: &[View], rows: &[(*mut u8, usize)], block: Range<usize>) {
        let (output, count) = (views[0], block.len());
        let dense_output = output.layout.has_long_rows.then_some(rows[0].0);
        let in_place = views[1..].iter().any(|input| input.first == output.first);
        let direct = dense_output.filter(|_| self.stores == Stores::Cached && !in_place);
        let values = &mut self.values[..];
        // SAFETY: a step writes its own slot, or an output that no input overlaps, and reads only
        // inputs and earlier steps' values. Each of these holds `count` elements of its dtype.
        unsafe {
            for (index, step) in self.steps.list.iter().enumerate() {
                let slot = self.slots.at(self.block * step.bytes_before);
                let to = direct.filter(|_| index == self.steps.result).unwrap_or(slot);
                values[index] = match step.action {
                    Action::Repeat(_) => continue,
                    Action::Load(operand) if views[operand].layout.has_long_rows => {
                        views[operand].source(rows[operand], count)
                    }
                    Action::Load(operand) => {
                        views[operand].read(block.clone(), to, None);
                        Source::cached(to)
                    }
                    Action::Apply(run, operands) => {
                        run(&operands.map(|operand| values[operand]), to, count);
                        Source::cached(to)
                    }
                };
            }
            let result = values[self.steps.result].at;
            match dense_output {
                Some(to) if ptr::eq(to, result) => {}
                Some(to) => self.writer.copy(result, to, count * output.layout.size),
                None => output.write(block, result, &self.writer),
            }
        }
    }
}
