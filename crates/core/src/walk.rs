//! The simplest way to visit every element of several views of one shape.

use smallvec::SmallVec;

/// One number for each axis.
pub type Dims<T> = SmallVec<[T; 6]>;

/// Where one view's elements lie, in elements from the start of its memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The position of the element whose indices are all zero.
    pub offset: usize,
    /// The step along each axis, which may be negative or zero.
    pub strides: Dims<isize>,
}

/// A non-empty shape and its operands, of which the first leads: it is the output, where there is one.
///
/// No axis has extent 1, unless it is the only one. The leader's strides are not negative and do
/// not increase from axis to axis, and no two neighbouring axes could be merged for all operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Walk {
    /// The extent of each axis, outermost first. There is at least one.
    pub shape: Dims<usize>,
    /// The leader, then the others.
    pub operands: SmallVec<[Operand; 3]>,
}

impl Walk {
    /// Flips, reorders and merges the axes of a shape that has at least one element. Elements that
    /// had equal indices still have.
    pub fn new<'a>(shape: &[usize], operands: impl IntoIterator<Item = &'a Operand>) -> Self {
        let given: SmallVec<[&Operand; 3]> = operands.into_iter().collect();
        let mut axes: Dims<usize> = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
        axes.sort_by_key(|&axis| std::cmp::Reverse(given[0].strides[axis].unsigned_abs()));

        let start = |operand: &&Operand| Operand { offset: operand.offset, strides: Dims::new() };
        let mut walk = Self { shape: Dims::new(), operands: given.iter().map(start).collect() };
        for axis in axes {
            let (extent, sign) = (shape[axis], if given[0].strides[axis] < 0 { -1 } else { 1 });
            let merges = !walk.shape.is_empty()
                && walk.operands.iter().zip(&given).all(|(own, given)| {
                    own.strides.last().copied()
                        == (sign * given.strides[axis]).checked_mul(extent as isize)
                });
            let outer = if merges { walk.shape.pop().unwrap_or(1) } else { 1 };
            walk.shape.push(outer * extent);
            for (own, given) in walk.operands.iter_mut().zip(&given) {
                if sign < 0 {
                    own.offset =
                        own.offset.wrapping_add_signed(given.strides[axis] * (extent as isize - 1));
                }
                own.strides.truncate(walk.shape.len() - 1);
                own.strides.push(sign * given.strides[axis]);
            }
        }
        if walk.shape.is_empty() {
            walk.shape.push(1);
            walk.operands.iter_mut().for_each(|operand| operand.strides.push(1));
        }
        walk
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }
}
