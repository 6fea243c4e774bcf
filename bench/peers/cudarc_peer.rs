//! cudarc's safe API at its best: memory allocated ahead, one stream, and no event tracking.

use std::{any::Any, sync::Arc};

use anyhow::Result;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use tensorlift::Device;
use tensorlift_cli::bench::Peer;

pub struct Cudarc {
    stream: Arc<CudaStream>,
    block: CudaSlice<u8>,
}

impl Cudarc {
    pub fn boxed(device: &Device, len: usize) -> Result<Box<dyn Peer>> {
        let context = CudaContext::new(device.id().index)?;
        // SAFETY: everything made in this context is used on one stream.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream()?;
        Ok(Box::new(Self { block: stream.alloc_zeros(len)?, stream }))
    }
}

impl Peer for Cudarc {
    fn name(&self) -> &'static str {
        "cudarc"
    }

    fn write(&mut self, at: usize, from: &[u8]) -> Result<()> {
        self.stream.memcpy_htod(from, &mut self.block.slice_mut(at..at + from.len()))?;
        Ok(self.stream.synchronize()?)
    }

    fn read(&mut self, at: usize, to: &mut [u8]) -> Result<()> {
        self.stream.memcpy_dtoh(&self.block.slice(at..at + to.len()), to)?;
        Ok(self.stream.synchronize()?)
    }

    fn download(&mut self, at: usize, bytes: usize) -> Result<Vec<u8>> {
        let to = self.stream.clone_dtoh(&self.block.slice(at..at + bytes))?;
        self.stream.synchronize()?;
        Ok(to)
    }

    fn upload_each(&mut self, from: &[&[u8]]) -> Result<Box<dyn Any>> {
        let slices: Vec<_> =
            from.iter().map(|&slice| self.stream.clone_htod(slice)).collect::<Result<_, _>>()?;
        self.stream.synchronize()?;
        Ok(Box::new(slices))
    }

    fn allocate_and_free(&mut self, bytes: usize, times: usize) -> Result<()> {
        // SAFETY: the memory is never read.
        Ok((0..times).try_for_each(|_| unsafe { self.stream.alloc::<u8>(bytes) }.map(drop))?)
    }
}
