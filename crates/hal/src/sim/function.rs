//! Kernels, run by the interpreter.

use tensorlift_kernel::{Kernel, LaunchSize, interpret};

use crate::{Argument, Function, Result};

pub(super) const MAX_THREADS: u32 = 1024;

pub(super) struct Interpreted(pub Kernel);

impl Interpreted {
    /// # Safety
    /// Each buffer must be host memory that nothing else is using in a conflicting way.
    pub unsafe fn run(
        &self,
        size: LaunchSize,
        shared_bytes: usize,
        arguments: &[Argument],
    ) -> std::result::Result<(), String> {
        let convert = |argument: &Argument| match *argument {
            Argument::Buffer { start, bytes } => interpret::Argument::Buffer {
                start: std::ptr::with_exposed_provenance_mut(start.address() as usize),
                bytes,
            },
            Argument::Scalar(bits) => interpret::Argument::Scalar(bits),
        };
        let arguments: Vec<_> = arguments.iter().map(convert).collect();
        // SAFETY: the caller vouches for the buffers, and the interpreter stays within them.
        unsafe { interpret::run(&self.0, size.grid, size.block, shared_bytes, &arguments) }
    }
}

impl Function for Interpreted {
    fn max_threads(&self) -> u32 {
        MAX_THREADS
    }

    fn best_threads(&self, _shared_bytes: usize) -> Result<u32> {
        Ok(256)
    }
}
