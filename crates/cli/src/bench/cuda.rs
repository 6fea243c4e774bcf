//! The peer and the limit of a CUDA device: the driver's own calls.

use std::{any::Any, sync::Arc};

use anyhow::Result;
use cudarc::driver::{
    CudaContext, CudaStream, result,
    sys::{CUdeviceptr, CUfunction},
};

use super::{Limit, Peer};

const RELU: &std::ffi::CStr = c"
.version 7.0
.target sm_50
.address_size 64
.visible .entry relu(.param .u64 from, .param .u64 to) {
    .reg .u64 x, y;
    .reg .u32 i;
    .reg .f32 value;
    ld.param.u64 x, [from];
    ld.param.u64 y, [to];
    mov.u32 i, %tid.x;
    mad.wide.u32 x, i, 4, x;
    mad.wide.u32 y, i, 4, y;
    ld.global.f32 value, [x];
    max.f32 value, value, 0f00000000;
    st.global.f32 [y], value;
}";

/// Frees its device memory, in stream order.
struct Blocks {
    stream: Arc<CudaStream>,
    addresses: Vec<CUdeviceptr>,
}

impl Blocks {
    fn new(stream: &Arc<CudaStream>) -> Self {
        Self { stream: stream.clone(), addresses: Vec::new() }
    }

    fn add(&mut self, bytes: usize) -> Result<CUdeviceptr> {
        // SAFETY: the stream is live.
        let address = unsafe { result::malloc_async(self.stream.cu_stream(), bytes) }?;
        self.addresses.push(address);
        Ok(address)
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        for &address in &self.addresses {
            // SAFETY: the address came from `add`, and all work on it was on this stream.
            let _ = unsafe { result::free_async(address, self.stream.cu_stream()) };
        }
    }
}

/// A stream, and a block of device memory that only it uses.
pub(super) struct PlainCalls {
    blocks: Blocks,
    len: usize,
}

impl PlainCalls {
    /// Leaves the device's context current on this thread.
    pub fn new(index: usize, len: usize) -> Result<Self> {
        let mut blocks = Blocks::new(&CudaContext::new(index)?.new_stream()?);
        blocks.add(len)?;
        Ok(Self { blocks, len })
    }

    fn address(&self, at: usize, bytes: usize) -> CUdeviceptr {
        assert!(at + bytes <= self.len);
        self.blocks.addresses[0] + at as u64
    }

    fn stream(&self) -> cudarc::driver::sys::CUstream {
        self.blocks.stream.cu_stream()
    }

    fn finish(&self) -> Result<()> {
        // SAFETY: the stream is live.
        Ok(unsafe { result::stream::synchronize(self.stream()) }?)
    }
}

impl Peer for PlainCalls {
    fn name(&self) -> &'static str {
        "driver"
    }

    fn write(&mut self, at: usize, from: &[u8]) -> Result<()> {
        // SAFETY: `address` checks the range, and the copy ends before this returns.
        unsafe { result::memcpy_htod_async(self.address(at, from.len()), from, self.stream()) }?;
        self.finish()
    }

    fn read(&mut self, at: usize, to: &mut [u8]) -> Result<()> {
        let from = self.address(at, to.len());
        // SAFETY: `address` checks the range, and the copy ends before this returns.
        unsafe { result::memcpy_dtoh_async(to, from, self.stream()) }?;
        self.finish()
    }

    fn download(&mut self, at: usize, bytes: usize) -> Result<Vec<u8>> {
        let mut to = vec![0; bytes];
        self.read(at, &mut to).map(|()| to)
    }

    fn upload_each(&mut self, from: &[&[u8]]) -> Result<Box<dyn Any>> {
        let mut blocks = Blocks::new(&self.blocks.stream);
        for slice in from {
            // SAFETY: the block is this long, and the driver has read ordinary memory when it returns.
            unsafe { result::memcpy_htod_async(blocks.add(slice.len())?, slice, self.stream()) }?;
        }
        self.finish()?;
        Ok(Box::new(blocks))
    }

    fn allocate_and_free(&mut self, bytes: usize, times: usize) -> Result<()> {
        for _ in 0..times {
            // SAFETY: the stream is live, and the block is never used.
            unsafe {
                result::free_async(result::malloc_async(self.stream(), bytes)?, self.stream())
            }?;
        }
        Ok(())
    }
}

/// One direction of the link, from the driver's own pinned memory.
struct PinnedLane {
    device: PlainCalls,
    host: *mut u8,
}

impl PinnedLane {
    fn new(index: usize, contents: &[u8]) -> Result<Self> {
        let mut device = PlainCalls::new(index, contents.len())?;
        device.write(0, contents)?;
        // SAFETY: the context is current, and the new memory is as long as `contents`.
        let host = unsafe {
            let host = result::malloc_host(contents.len(), 0)?.cast::<u8>();
            host.copy_from_nonoverlapping(contents.as_ptr(), contents.len());
            host
        };
        Ok(Self { device, host })
    }
}

impl Drop for PinnedLane {
    fn drop(&mut self) {
        // SAFETY: the memory came from `malloc_host`, and freeing it waits for copies that use it.
        let _ = unsafe { result::free_host(self.host.cast()) };
    }
}

pub(super) struct PinnedLink {
    up: PinnedLane,
    down: PinnedLane,
    /// A ReLU of one element a thread. Its module stays loaded.
    relu: CUfunction,
}

impl PinnedLink {
    pub fn new(index: usize, contents: &[u8]) -> Result<Self> {
        let (up, down) = (PinnedLane::new(index, contents)?, PinnedLane::new(index, contents)?);
        // SAFETY: the context is current, and the text is a C string.
        let relu = unsafe {
            result::module::get_function(
                result::module::load_data(RELU.as_ptr().cast())?,
                c"relu".into(),
            )
        }?;
        Ok(Self { up, down, relu })
    }
}

impl Limit for PinnedLink {
    fn launch(&mut self, times: usize) -> Result<()> {
        let mut addresses = [self.down.device.address(0, 64), self.up.device.address(0, 64)];
        let mut arguments = addresses.each_mut().map(|address| std::ptr::from_mut(address).cast());
        for _ in 0..times {
            // SAFETY: the kernel takes these two addresses, and touches 64 bytes at each.
            unsafe {
                result::launch_kernel(
                    self.relu,
                    (1, 1, 1),
                    (16, 1, 1),
                    0,
                    self.up.device.stream(),
                    &mut arguments,
                )
            }?;
        }
        self.up.device.finish()
    }

    fn cross(&mut self, at: usize, up: usize, down: usize) -> Result<()> {
        use cudarc::driver::sys::{cuMemcpyDtoHAsync_v2, cuMemcpyHtoDAsync_v2};
        let (to, from) = (self.up.device.address(at, up), self.down.device.address(at, down));
        // SAFETY: `address` has checked both ranges, and each lane's host memory is as long as its block.
        unsafe {
            if up > 0 {
                cuMemcpyHtoDAsync_v2(to, self.up.host.add(at).cast(), up, self.up.device.stream())
                    .result()?;
            }
            if down > 0 {
                cuMemcpyDtoHAsync_v2(
                    self.down.host.add(at).cast(),
                    from,
                    down,
                    self.down.device.stream(),
                )
                .result()?;
            }
        }
        [(up, &self.up), (down, &self.down)]
            .iter()
            .filter(|(bytes, _)| *bytes > 0)
            .try_for_each(|(_, lane)| lane.device.finish())
    }
}
