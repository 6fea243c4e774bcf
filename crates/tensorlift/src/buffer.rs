//! Typed device memory.

use std::{
    any::type_name,
    fmt,
    marker::PhantomData,
    ops::{Bound, Range, RangeBounds},
};

use bytemuck::Pod;
use tensorlift_core::{ErrorKind, Origin, Result};
use tensorlift_hal::DeviceKind;

use crate::{Device, memory::Region};

/// `len` elements in a device's memory.
///
/// Clones, [slices](Self::slice) and [casts](Self::cast) share the memory, and see each other's
/// writes. It goes back to the pool when the last of them is dropped, and is reused only after the
/// work on it has ended.
#[derive(Clone)]
pub struct Buffer<T> {
    pub(crate) region: Region,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Buffer<T> {
    pub(crate) fn new(region: Region, len: usize) -> Self {
        debug_assert_eq!(region.len(), len * size_of::<T>());
        Self { region, len, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of bytes.
    pub fn byte_len(&self) -> usize {
        self.region.len()
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        self.region.device()
    }

    /// What sort of device holds it.
    pub fn device_kind(&self) -> DeviceKind {
        self.device().kind()
    }

    /// A range of its elements.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = resolve_range(range, self.len)
            .map_err(|kind| self.device().origin("slice").error(kind))?;
        Ok(Self::new(
            self.region.slice(range.start * size_of::<T>()..range.end * size_of::<T>()),
            range.len(),
        ))
    }

    /// The same bytes as elements of another type, whose size and alignment they must fit.
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U>> {
        let (offset, bytes) = (self.region.range().start, self.byte_len());
        if size_of::<U>() == 0
            || !bytes.is_multiple_of(size_of::<U>())
            || !offset.is_multiple_of(align_of::<U>())
        {
            let reason = format!(
                "{bytes} bytes at offset {offset} are not whole, aligned {} values",
                type_name::<U>()
            );
            return Err(self.device().origin("cast").error(ErrorKind::InvalidArgument(reason)));
        }
        Ok(Buffer::new(self.region.clone(), bytes / size_of::<U>()))
    }
}

pub(crate) fn resolve_range(
    range: impl RangeBounds<usize>,
    len: usize,
) -> Result<Range<usize>, ErrorKind> {
    let start = match range.start_bound() {
        Bound::Included(&start) => Some(start),
        Bound::Excluded(&before) => before.checked_add(1),
        Bound::Unbounded => Some(0),
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.checked_add(1),
        Bound::Excluded(&end) => Some(end),
        Bound::Unbounded => Some(len),
    };
    match (start, end) {
        (Some(start), Some(end)) if start <= end && end <= len => Ok(start..end),
        _ => Err(ErrorKind::OutOfRange {
            start: start.unwrap_or(usize::MAX),
            end: end.unwrap_or(usize::MAX),
            len,
        }),
    }
}

pub(crate) fn check_lengths(from: usize, to: usize, origin: Origin) -> Result<()> {
    if from == to { Ok(()) } else { Err(origin.error(ErrorKind::LengthMismatch { from, to })) }
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{}>(len {} on {})", type_name::<T>(), self.len, self.device())
    }
}
