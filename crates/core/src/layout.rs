//! A shape with strides and an offset, and the views that can be taken of it.

use std::ops::Range;

use crate::{
    ErrorKind,
    walk::{Dims, Operand},
};

/// The most axes that a shape may have.
pub const MAX_RANK: usize = 16;

type Result<T> = std::result::Result<T, ErrorKind>;

/// Where each element of a view lies. Every position is within `0..=isize::MAX`, and so is the
/// product of the extents that are not zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    shape: Dims<usize>,
    operand: Operand,
}

fn invalid<T>(reason: String) -> Result<T> {
    Err(ErrorKind::InvalidArgument(reason))
}

/// The number of elements of a shape whose bytes, at `element_size` each, fit the address space.
pub fn element_count(shape: &[usize], element_size: usize) -> Result<usize> {
    if shape.len() > MAX_RANK {
        return invalid(format!("{} axes are more than the limit of {MAX_RANK}", shape.len()));
    }
    let bytes =
        shape.iter().try_fold(element_size, |bytes, &extent| bytes.checked_mul(extent.max(1)));
    match bytes.map(isize::try_from) {
        Some(Ok(_)) => Ok(shape.iter().product()),
        _ => Err(ErrorKind::ShapeOverflow { shape: shape.to_vec(), element_size }),
    }
}

/// The shape that all of `shapes` broadcast to, by NumPy's rules.
pub fn broadcast_shapes<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Result<Dims<usize>> {
    let mut common = Dims::new();
    for shape in shapes {
        let earlier = common.clone();
        common.insert_many(0, std::iter::repeat_n(1, shape.len().saturating_sub(earlier.len())));
        for (own, &extent) in common.iter_mut().rev().zip(shape.iter().rev()) {
            if *own == 1 {
                *own = extent;
            } else if extent != 1 && extent != *own {
                return Err(ErrorKind::ShapeMismatch {
                    from: shape.to_vec(),
                    to: earlier.to_vec(),
                });
            }
        }
    }
    Ok(common)
}

impl Layout {
    /// Row-major from `offset`, with neighbouring elements `step` apart.
    pub fn dense(shape: &[usize], step: usize, offset: usize) -> Result<Self> {
        element_count(shape, step)?;
        let mut strides = Dims::from_elem(0, shape.len());
        let mut stride = step;
        for (own, &extent) in strides.iter_mut().zip(shape).rev() {
            *own = stride as isize;
            stride *= extent.max(1);
        }
        Ok(Self { shape: shape.into(), operand: Operand { offset, strides } })
    }

    /// Any strides, if each element, which is `size` long, then lies within `0..len`.
    pub fn strided(
        shape: &[usize],
        strides: &[isize],
        offset: usize,
        size: usize,
        len: usize,
    ) -> Result<Self> {
        if strides.len() != shape.len() {
            return invalid(format!(
                "the shape {shape:?} and the strides {strides:?} differ in length"
            ));
        }
        if element_count(shape, size)? == 0 {
            return Self::dense(shape, size, 0);
        }
        let reach = |sign: i128| {
            let steps = shape
                .iter()
                .zip(strides)
                .map(|(&extent, &stride)| (extent as i128 - 1) * stride as i128);
            offset as i128 + steps.filter(|step| step.signum() == sign).sum::<i128>()
        };
        let (start, end) = (reach(-1), reach(1) + size as i128);
        if start < 0 || end > len as i128 {
            return invalid(format!(
                "shape {shape:?} with strides {strides:?} spans {start}..{end}, outside a length of {len}"
            ));
        }
        let strides = shape
            .iter()
            .zip(strides)
            .map(|(&extent, &stride)| if extent == 1 { 0 } else { stride });
        Ok(Self { shape: shape.into(), operand: Operand { offset, strides: strides.collect() } })
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The strides and the offset.
    pub fn operand(&self) -> &Operand {
        &self.operand
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The same view of memory that starts `distance` earlier.
    #[must_use]
    pub fn shifted(mut self, distance: usize) -> Self {
        self.operand.offset += distance;
        self
    }

    /// The extent and stride of each axis along which there is a step to take.
    fn moving_axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape
            .iter()
            .copied()
            .zip(self.operand.strides.iter().copied())
            .filter(|&(extent, _)| extent > 1)
    }

    /// From the lowest element to the end of the highest, if each is `size` long.
    pub fn span(&self, size: usize) -> Range<usize> {
        if self.shape.contains(&0) {
            return 0..0;
        }
        self.moving_axes().fold(
            self.operand.offset..self.operand.offset + size,
            |span, (extent, stride)| {
                let reach = (extent - 1) * stride.unsigned_abs();
                if stride < 0 { span.start - reach..span.end } else { span.start..span.end + reach }
            },
        )
    }

    /// Whether it is row-major with no gaps, if each element is `size` long.
    pub fn is_dense(&self, size: usize) -> bool {
        let next = |expected: usize, (extent, stride)| {
            (stride == expected as isize).then(|| expected * extent)
        };
        self.shape.contains(&0) || self.moving_axes().rev().try_fold(size, next).is_some()
    }

    /// Refuses a view whose elements, each `size` long, may overlap, as a broadcast one's do.
    pub fn check_writable(&self, size: usize) -> Result<()> {
        if self.is_dense(size) {
            return Ok(());
        }
        let mut axes: Dims<_> =
            self.moving_axes().map(|(extent, stride)| (stride.unsigned_abs(), extent)).collect();
        axes.sort_unstable();
        let next = |inner: usize, &(stride, extent): &(usize, usize)| {
            (stride >= inner).then(|| inner + stride * (extent - 1))
        };
        match axes.iter().try_fold(size, next) {
            Some(_) => Ok(()),
            None => Err(ErrorKind::OverlappingWrite {
                shape: self.shape.to_vec(),
                strides: self.operand.strides.to_vec(),
            }),
        }
    }

    /// The extent of an axis that exists.
    pub fn extent(&self, axis: usize) -> Result<usize> {
        self.shape.get(axis).copied().ok_or(ErrorKind::NoSuchAxis { axis, rank: self.shape.len() })
    }

    /// Axis `i` of the result is axis `axes[i]` of this.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        let rank = self.shape.len();
        if axes.len() != rank || !(0..rank).all(|axis| axes.contains(&axis)) {
            return invalid(format!("{axes:?} is not an order of {rank} axes"));
        }
        let strides = axes.iter().map(|&axis| self.operand.strides[axis]).collect();
        Ok(Self {
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            operand: Operand { strides, ..self.operand },
        })
    }

    /// Every `step`th element of `range` along an axis, from the range's end if `step` is negative.
    pub fn slice(&self, axis: usize, range: Range<usize>, step: isize) -> Result<Self> {
        let len = self.extent(axis)?;
        if range.start > range.end || range.end > len {
            return Err(ErrorKind::OutOfRange { start: range.start, end: range.end, len });
        }
        if step == 0 {
            return invalid("a slice's step cannot be zero".into());
        }
        let mut view = self.clone();
        view.shape[axis] = range.len().div_ceil(step.unsigned_abs());
        if !view.shape.contains(&0) {
            let (first, stride) =
                (if step < 0 { range.end - 1 } else { range.start }, self.operand.strides[axis]);
            view.operand.offset = self.operand.offset.wrapping_add_signed(first as isize * stride);
            view.operand.strides[axis] = if view.shape[axis] > 1 { stride * step } else { stride };
        }
        Ok(view)
    }

    /// Repeats axes of extent 1, and adds axes in front, to reach `shape`.
    pub fn broadcast(&self, shape: &[usize], element_size: usize) -> Result<Self> {
        if shape == self.shape() {
            return Ok(self.clone());
        }
        element_count(shape, element_size)?;
        let mismatch =
            || ErrorKind::ShapeMismatch { from: self.shape.to_vec(), to: shape.to_vec() };
        let added = shape.len().checked_sub(self.shape.len()).ok_or_else(mismatch)?;
        let mut strides = Dims::from_elem(0, shape.len());
        for (axis, &extent) in self.shape.iter().enumerate() {
            if extent == shape[added + axis] {
                strides[added + axis] = self.operand.strides[axis];
            } else if extent != 1 {
                return Err(mismatch());
            }
        }
        Ok(Self { shape: shape.into(), operand: Operand { strides, ..self.operand } })
    }

    /// Removes an axis of extent 1.
    pub fn squeeze(&self, axis: usize) -> Result<Self> {
        if self.extent(axis)? != 1 {
            return invalid(format!("axis {axis} of {:?} does not have extent 1", self.shape));
        }
        let mut view = self.clone();
        view.shape.remove(axis);
        view.operand.strides.remove(axis);
        Ok(view)
    }

    /// Inserts an axis of extent 1.
    pub fn unsqueeze(&self, axis: usize) -> Result<Self> {
        if axis > self.shape.len() {
            return Err(ErrorKind::NoSuchAxis { axis, rank: self.shape.len() + 1 });
        }
        let mut view = self.clone();
        view.shape.insert(axis, 1);
        view.operand.strides.insert(axis, 0);
        element_count(&view.shape, 1).map(|_| view)
    }

    /// The same elements in the same row-major order, or `None` if no strides give that.
    pub fn reshape(&self, shape: &[usize], element_size: usize) -> Result<Option<Self>> {
        let (from, to) = (self.element_count(), element_count(shape, element_size)?);
        if from != to {
            return Err(ErrorKind::ElementCount {
                elements: from,
                shape: shape.to_vec(),
                needed: to,
            });
        }
        let mut view = Self::dense(shape, 1, self.operand.offset)?;
        if from == 0 {
            return Ok(Some(view));
        }
        // From the innermost axis out, each new axis takes its extent from a run of evenly spaced elements.
        let mut axes = self.moving_axes().rev();
        let (mut run, mut step) = (1, 1);
        for (stride, &extent) in
            view.operand.strides.iter_mut().zip(shape).rev().filter(|(_, extent)| **extent > 1)
        {
            while run % extent != 0 {
                match axes.next() {
                    Some(axis) if run == 1 => (run, step) = axis,
                    Some((more, stride)) if step.checked_mul(run as isize) == Some(stride) => {
                        run *= more
                    }
                    _ => return Ok(None),
                }
            }
            (*stride, run, step) = (step, run / extent, step.wrapping_mul(extent as isize));
        }
        Ok(Some(view))
    }

    /// The same bytes, counted in elements of `to` bytes instead of `from`. The last axis must be
    /// dense, and takes up the difference.
    pub fn with_element_size(&self, from: usize, to: usize) -> Result<Self> {
        let refuse = || {
            invalid(format!(
                "shape {:?} with strides {:?} cannot be seen as elements of {to} bytes",
                self.shape, self.operand.strides
            ))
        };
        if from == to {
            return Ok(self.clone());
        }
        let Some((&extent, outer)) = self.shape.split_last() else { return refuse() };
        let mut view = self.clone();
        view.shape[outer.len()] = extent * from / to;
        if !(extent * from).is_multiple_of(to) {
            return refuse();
        }
        if self.shape.contains(&0) {
            return Self::dense(&view.shape, 1, 0);
        }
        let fits = |count: usize| (count * from).is_multiple_of(to);
        let strides = || {
            outer
                .iter()
                .zip(&self.operand.strides)
                .map(|(&extent, &stride)| if extent > 1 { stride } else { 0 })
        };
        if (extent > 1 && self.operand.strides[outer.len()] != 1)
            || !fits(self.operand.offset)
            || !strides().all(|stride| fits(stride.unsigned_abs()))
        {
            return refuse();
        }
        let strides =
            strides().map(|stride| stride * from as isize / to as isize).chain([1]).collect();
        view.operand = Operand { offset: self.operand.offset * from / to, strides };
        Ok(view)
    }
}
