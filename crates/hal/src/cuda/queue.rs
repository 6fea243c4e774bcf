//! Queues, as CUDA streams.

use std::{
    ffi::c_void,
    ptr::{self, NonNull},
    sync::Arc,
};

use cudarc::driver::sys::{CUstream, CUstream_flags};

use super::{CudaDriver, event::Event, library::call};
use crate::{CopySpec, Direction, Fence, FenceUse, FillSpec, Priority, Queue, Result, own_fence};

pub(super) struct CudaQueue {
    driver: CudaDriver,
    stream: CUstream,
}

// SAFETY: the driver lets any thread use a stream, and several at once.
unsafe impl Send for CudaQueue {}
// SAFETY: as for `Send`.
unsafe impl Sync for CudaQueue {}

impl CudaQueue {
    pub fn new(driver: CudaDriver, priority: Priority) -> Result<Self> {
        let entered = driver.context.enter()?;
        let (mut normal, mut highest, mut stream) = (0, 0, ptr::null_mut());
        // Without this flag, other libraries' work on the null stream would serialise ours.
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: each pointer is a valid place for its result.
        unsafe {
            call!(cuCtxGetStreamPriorityRange(&mut normal, &mut highest))?;
            let level = if priority == Priority::High { highest } else { normal };
            call!(cuStreamCreateWithPriority(&mut stream, flags, level))?;
        }
        drop(entered);
        Ok(Self { driver, stream })
    }
}

impl Queue for CudaQueue {
    unsafe fn copy(&self, copy: &CopySpec) -> Result<()> {
        let _entered = self.driver.context.enter()?;
        let (from, to) = (copy.from.address(), copy.to.address());
        // SAFETY: the caller vouches for the ranges, and the stream is live. With unified addressing,
        // a device-to-device copy also reaches a peer.
        unsafe {
            match copy.direction {
                Direction::Upload => {
                    call!(cuMemcpyHtoDAsync_v2(to, from as _, copy.bytes, self.stream))
                }
                Direction::Download => {
                    call!(cuMemcpyDtoHAsync_v2(to as _, from, copy.bytes, self.stream))
                }
                Direction::OnDevice => {
                    call!(cuMemcpyDtoDAsync_v2(to, from, copy.bytes, self.stream))
                }
            }
        }
    }

    unsafe fn fill(&self, fill: &FillSpec) -> Result<()> {
        let _entered = self.driver.context.enter()?;
        let (to, count) = (fill.to.address(), fill.bytes / fill.period);
        let pattern = u32::from_ne_bytes(fill.pattern);
        // SAFETY: the caller vouches for the range and its alignment, and the stream is live.
        unsafe {
            match fill.period {
                1 => call!(cuMemsetD8Async(to, pattern as u8, count, self.stream)),
                2 => call!(cuMemsetD16Async(to, pattern as u16, count, self.stream)),
                _ => call!(cuMemsetD32Async(to, pattern, count, self.stream)),
            }
        }
    }

    fn signal(&self, usage: FenceUse) -> Result<Arc<dyn Fence>> {
        // SAFETY: the stream is live, and of the events' context.
        Ok(Arc::new(unsafe { self.driver.events.record(self.stream, usage) }?))
    }

    fn wait(&self, fence: &Arc<dyn Fence>) -> Result<()> {
        let _entered = self.driver.context.enter()?;
        // SAFETY: both handles are live.
        unsafe { call!(cuStreamWaitEvent(self.stream, own_fence::<Event>(&**fence).raw(), 0)) }
    }

    fn hold(&self) -> Result<Box<dyn Send + Sync>> {
        // SAFETY: the stream is live, and of the gates' context.
        Ok(Box::new(unsafe { self.driver.gates.close(self.stream) }?))
    }

    fn finish(&self) -> Result<()> {
        let _entered = self.driver.context.enter()?;
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamSynchronize(self.stream)) }
    }

    fn foreign(&self, work: &mut dyn FnMut(Option<NonNull<c_void>>)) -> Result<()> {
        let _entered = self.driver.context.enter()?;
        work(NonNull::new(self.stream.cast()));
        Ok(())
    }
}

impl Drop for CudaQueue {
    fn drop(&mut self) {
        // SAFETY: the stream is live. The driver returns at once, and lets queued work finish.
        self.driver.context.release(|| unsafe { call!(cuStreamDestroy_v2(self.stream)) });
    }
}
