//! Lending pointers and stream handles to other libraries.

use std::{ffi::c_void, fmt, ptr::NonNull};

use bytemuck::Pod;
use tensorlift_core::{ErrorKind, Origin, Result};

use crate::{
    Buffer, Stream,
    order::{Access, Use},
};

/// A buffer, and what foreign work will do to it. Made by [`Buffer::reads`] and [`Buffer::writes`].
pub struct BufferUse(Use);

impl<T: Pod> Buffer<T> {
    /// Declares to [`Stream::with_raw`] that foreign work reads this buffer.
    pub fn reads(&self) -> BufferUse {
        BufferUse(Use { region: self.region.clone(), access: Access::Read })
    }

    /// Declares to [`Stream::with_raw`] that foreign work writes this buffer, and may read it.
    pub fn writes(&self) -> BufferUse {
        BufferUse(Use { region: self.region.clone(), access: Access::Update })
    }
}

/// The driver's view of a stream and some buffers, inside [`Stream::with_raw`].
pub struct RawScope<'a> {
    stream: Option<NonNull<c_void>>,
    uses: &'a [BufferUse],
    origin: Origin,
}

impl RawScope<'_> {
    /// The driver's stream: a `CUstream` on CUDA. The CPU has none.
    pub fn stream(&self) -> Option<NonNull<c_void>> {
        self.stream
    }

    /// The device address of a declared buffer, or of a part of one.
    pub fn pointer<T: Pod>(&self, buffer: &Buffer<T>) -> Result<*mut T> {
        if !self.uses.iter().any(|declared| declared.0.region.contains(&buffer.region)) {
            let reason = format!("{buffer:?} is not among the buffers that the scope declared");
            return Err(self.origin.error(ErrorKind::InvalidArgument(reason)));
        }
        let address = buffer.region.location().address() as usize;
        Ok(if buffer.byte_len() == 0 {
            std::ptr::dangling_mut()
        } else {
            std::ptr::with_exposed_provenance_mut(address)
        })
    }
}

impl Stream {
    /// Lets another library add work to this stream, ordered with every other use of `uses`.
    ///
    /// On CUDA, `work` runs with the device's context current, and must queue its work on
    /// [`RawScope::stream`]. On the CPU, earlier work has finished when `work` runs, the pointers
    /// are the host's, and it must be done with them when it returns.
    ///
    /// This blocks while a staged transfer that owns its memory is queued ahead. `work` must not
    /// wait for this stream or for the declared buffers, which wait for it.
    ///
    /// ```
    /// let stream = tensorlift::Device::open("cpu")?.stream()?;
    /// let buffer = stream.zeros::<u32>(2)?;
    /// stream.with_raw(&[buffer.writes()], |raw| {
    ///     // SAFETY: on the CPU this is host memory, and the write was declared.
    ///     raw.pointer(&buffer).map(|first| unsafe { first.write(7) })
    /// })??;
    /// assert_eq!(stream.download(&buffer).wait()?, [7, 0]);
    /// # Ok::<(), tensorlift::Error>(())
    /// ```
    pub fn with_raw<R>(
        &self,
        uses: &[BufferUse],
        work: impl FnOnce(&RawScope<'_>) -> R,
    ) -> Result<R> {
        let outcome = self.outcome("foreign work");
        let origin = outcome.origin();
        uses.iter().try_for_each(|declared| self.check_owns(&declared.0.region, origin))?;
        self.scheduler.with_queue(
            uses.iter().map(|declared| declared.0.clone()).collect(),
            &outcome,
            |queue| {
                let (mut work, mut result) = (Some(work), None);
                queue.foreign(&mut |stream| {
                    result = work.take().map(|work| work(&RawScope { stream, uses, origin }))
                })?;
                Ok(result.expect("a queue that reports no error has run the work"))
            },
        )
    }
}

impl fmt::Debug for BufferUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BufferUse({:?}, {} bytes)", self.0.access, self.0.region.len())
    }
}

impl fmt::Debug for RawScope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawScope").field("stream", &self.stream).field("uses", &self.uses).finish()
    }
}
