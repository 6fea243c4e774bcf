//! One operand's order of axes, and the runs that it makes of a tile.

use tensorlift_core::walk::{Dims, Operand, Walk};

#[derive(Clone)]
pub struct Side<'w> {
    pub operand: &'w Operand,
    /// Every axis, from the least stride to the greatest, and then those of stride zero.
    pub order: Dims<usize>,
    chain_len: usize,
}

/// A tile, as one side sees it: rows of one run.
pub struct Runs<'s> {
    /// The axes of a run, innermost first.
    pub axes: &'s [usize],
    pub len: usize,
    pub rows: usize,
    /// Whether every run of every tile starts and ends on a boundary.
    pub aligned: bool,
}

impl<'w> Side<'w> {
    pub fn new(walk: &'w Walk, operand: usize) -> Self {
        let operand = &walk.operands[operand];
        let mut order: Dims<usize> = (0..walk.shape.len()).collect();
        order.sort_unstable_by_key(|&axis| operand.strides[axis].unsigned_abs().wrapping_sub(1));
        let continues = |pair: &&[usize]| {
            operand.strides[pair[0]].checked_mul(walk.shape[pair[0]] as isize)
                == Some(operand.strides[pair[1]])
        };
        let chain_len = 1 + order.windows(2).take_while(continues).count();
        Self { operand, order, chain_len }
    }

    /// The inner axes, as far as each continues the one before.
    pub fn chain(&self) -> &[usize] {
        &self.order[..self.chain_len]
    }

    /// The distance between the elements of a run.
    pub fn step(&self) -> isize {
        self.operand.strides[self.order[0]]
    }

    /// The most axes that a run can span in a tile of these extents.
    pub fn run_rank(&self, shape: &[usize], extents: &[usize]) -> usize {
        let chain = self.chain();
        let whole = chain.iter().take_while(|&&axis| extents[axis] == shape[axis]).count();
        let in_part = chain.get(whole).is_some_and(|&axis| extents[axis] > 1);
        (whole + usize::from(in_part)).max(1)
    }

    /// The runs that span `rank` axes, with boundaries every `boundary` elements.
    pub fn runs(
        &self,
        shape: &[usize],
        extents: &[usize],
        rank: usize,
        boundary: usize,
    ) -> Runs<'_> {
        let (axes, others) = self.order.split_at(rank);
        let len = volume(extents, axes);
        let starts = others
            .iter()
            .fold(self.operand.offset, |bits, &axis| bits | self.operand.strides[axis] as usize);
        let aligned = (starts | len | volume(shape, axes)).is_multiple_of(boundary);
        Runs { axes, len, rows: volume(extents, others), aligned }
    }
}

/// The product of the extents along `axes`.
pub fn volume(extents: &[usize], axes: &[usize]) -> usize {
    axes.iter().map(|&axis| extents[axis]).product()
}
