//! The peer and the limit of the CPU device.

use std::{any::Any, hint::black_box};

use anyhow::Result;
use tensorlift_core::host_copy;

use super::{Limit, Peer};

pub(super) struct StdCopy(pub Vec<u8>);

impl Peer for StdCopy {
    fn name(&self) -> &'static str {
        "std"
    }

    fn write(&mut self, at: usize, from: &[u8]) -> Result<()> {
        black_box(&mut self.0[at..][..from.len()]).copy_from_slice(from);
        Ok(())
    }

    fn read(&mut self, at: usize, to: &mut [u8]) -> Result<()> {
        to.copy_from_slice(black_box(&self.0[at..][..to.len()]));
        Ok(())
    }

    fn download(&mut self, at: usize, bytes: usize) -> Result<Vec<u8>> {
        Ok(self.0[at..][..bytes].to_vec())
    }

    fn upload_each(&mut self, from: &[&[u8]]) -> Result<Box<dyn Any>> {
        Ok(Box::new(Vec::from_iter(from.iter().map(|slice| slice.to_vec()))))
    }

    fn allocate_and_free(&mut self, bytes: usize, times: usize) -> Result<()> {
        (0..times).for_each(|_| drop(black_box(Vec::<u8>::with_capacity(bytes))));
        Ok(())
    }
}

pub(super) struct AllCores {
    pub from: Vec<u8>,
    pub to: Vec<u8>,
}

impl Limit for AllCores {
    fn launch(&mut self, times: usize) -> Result<()> {
        (0..times).for_each(|_| black_box(&mut self.to[..64]).copy_from_slice(&self.from[..64]));
        Ok(())
    }

    fn cross(&mut self, at: usize, up: usize, down: usize) -> Result<()> {
        for bytes in [up, down] {
            let (from, to) = (&self.from[at..][..bytes], &mut self.to[at..][..bytes]);
            // SAFETY: these are two separate slices of this length.
            unsafe { host_copy::copy_in_parallel(from.as_ptr(), to.as_mut_ptr(), bytes) };
        }
        Ok(())
    }
}
