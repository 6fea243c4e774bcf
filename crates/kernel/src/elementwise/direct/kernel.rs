//! The kernel of a direct plan.

use tensorlift_core::{DType, program::Program};

use super::{Access, Direct};
use crate::{
    Array, Builder, Value,
    elementwise::{
        THREADS,
        evaluate::{Function, Operands},
        indexing::{Axes, Divisor, Layout, block_index, distance_to_multiple},
    },
};

/// The walk, as a kernel sees it. Elements are numbered in the output's order.
struct Views<'k> {
    axes: Axes<'k>,
    output: Layout<'k>,
    inputs: Vec<Layout<'k>>,
}

/// Runs that start or end inside an aligned vector.
struct RaggedRuns<'k> {
    count: Value<'k>,
    len: Value<'k>,
    /// The most whole vectors that one can hold.
    vectors: Divisor<'k>,
    width: usize,
}

impl Direct {
    pub fn describe<'k>(
        &self,
        k: &'k Builder,
        program: &Program,
        operands: &Operands<'k>,
        index: DType,
    ) {
        let vectors = k.scalar(index);
        let views = Views {
            axes: Axes::declare(k, index, self.rank),
            output: Layout::declare(k, index, self.rank),
            inputs: self.inputs.iter().map(|_| Layout::declare(k, index, self.rank)).collect(),
        };
        let ragged = self.ragged.then(|| RaggedRuns {
            count: k.scalar(index),
            len: k.scalar(index),
            vectors: Divisor::declare(k, index),
            width: self.width,
        });
        let function = Function::declare(k, program);
        let (block, thread) = (block_index(k, index), k.thread_id(0).cast(index));

        // Every load comes before the first store, so that all are in flight together. A thread
        // with no vector of its own loads a neighbour's, which spares a branch.
        let load = |step: usize| {
            let vector = block * (THREADS * self.unroll) + thread + step * THREADS;
            let (nearest, exists) = (vector.min(vectors - 1), vector.lt(vectors));
            let (first, exists) = match &ragged {
                None => (nearest * self.width, exists),
                Some(runs) => {
                    let (first, is_whole) = runs.vector(&views, nearest);
                    (first, exists & is_whole)
                }
            };
            let at = views.axes.coordinates(first);
            let lanes = |(input, &array)| self.load(&views, input, array, first, &at);
            let inputs: Vec<_> = operands.inputs.iter().enumerate().map(lanes).collect();
            (exists, views.output.at(&at), inputs)
        };
        let loaded: Vec<_> = (0..self.unroll).map(load).collect();
        for (exists, position, inputs) in loaded {
            let lane = |lane: usize| function.apply(|input| inputs[input][lane]);
            let lanes: Vec<_> = (0..self.width).map(lane).collect();
            k.when(exists, || operands.output.store_vector(position, &lanes));
        }

        if let Some(runs) = ragged {
            runs.with_loose_element(&views, block * THREADS + thread, |element| {
                let at = views.axes.coordinates(element);
                let load = |input: usize| operands.inputs[input].load(views.inputs[input].at(&at));
                operands.output.store(views.output.at(&at), function.apply(load));
            });
        }
    }

    /// One input's lanes for the vector that starts at element `first`, with coordinates `at`.
    fn load<'k>(
        &self,
        views: &Views<'k>,
        input: usize,
        array: Array<'k>,
        first: Value<'k>,
        at: &[Value<'k>],
    ) -> Vec<Value<'k>> {
        let layout = &views.inputs[input];
        let (start, step) = (layout.at(at), layout.strides[0]);
        let locate = |lane: usize| layout.at(&views.axes.coordinates(first + lane));
        let lanes = 0..self.width;
        match self.inputs[input] {
            Access::Vector => array.load_vector(start, self.width),
            Access::Broadcast => vec![array.load(start); self.width],
            Access::OneRow => lanes.map(|lane| array.load(step * lane + start)).collect(),
            Access::TwoRows => {
                let in_first_row = views.axes.inner[0].value - at[0];
                let second_start = locate(self.width - 1) - step * (self.width - 1);
                let start = |lane: usize| in_first_row.gt(lane).select(start, second_start);
                lanes.map(|lane| array.load(step * lane + start(lane))).collect()
            }
            Access::Scattered => lanes.map(|lane| array.load(locate(lane))).collect(),
        }
    }
}

impl<'k> RaggedRuns<'k> {
    /// Where a run's whole vectors start and end, counted from its first element.
    fn body(&self, views: &Views<'k>, run: Value<'k>) -> (Value<'k>, Value<'k>) {
        let position = views.output.at(&views.axes.coordinates(run * self.len));
        let start = distance_to_multiple(position, self.width);
        (start, self.len - ((self.len - start) & (self.width - 1)))
    }

    /// The first element of a vector, and whether its run holds it. If not, the one before stands in.
    fn vector(&self, views: &Views<'k>, vector: Value<'k>) -> (Value<'k>, Value<'k>) {
        let (run, vector) = self.vectors.div_rem(vector);
        let (start, end) = self.body(views, run);
        let first = vector * self.width + start;
        (run * self.len + first.min(end - self.width), first.lt(end))
    }

    /// Visits the element in `slot`, if any. A run has `width` slots before its body, and as many after.
    fn with_loose_element(
        &self,
        views: &Views<'k>,
        slot: Value<'k>,
        visit: impl FnOnce(Value<'k>),
    ) {
        let k = slot.builder();
        let run = slot >> (2 * self.width).ilog2();
        k.when(run.lt(self.count), || {
            let (start, end) = self.body(views, run);
            let (lane, before) = (slot & (self.width - 1), (slot & self.width).eq(0));
            let element = before.select(lane, end + lane);
            k.when(element.lt(before.select(start, self.len)), || visit(run * self.len + element));
        });
    }
}
