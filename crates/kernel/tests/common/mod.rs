//! Buffers for the interpreter.

use tensorlift_kernel::{
    Kernel, LaunchSize,
    interpret::{self, Argument},
};

/// Bytes at an address that suits any vector. The interpreter refuses an access past their end.
pub struct Buffer {
    storage: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub fn new(bytes: &[u8]) -> Self {
        let mut storage: Vec<u8> = Vec::with_capacity(bytes.len() + 16);
        let start = storage.as_ptr().addr().wrapping_neg() % 16;
        storage.resize(start, 0);
        storage.extend(bytes);
        Self { storage, start }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage[self.start..]
    }
}

pub fn launch(kernel: &Kernel, size: LaunchSize, buffers: &mut [Buffer], values: &[u64]) {
    let buffers = buffers.iter_mut().map(|buffer| {
        let bytes = &mut buffer.storage[buffer.start..];
        Argument::Buffer { start: bytes.as_mut_ptr(), bytes: bytes.len() }
    });
    let arguments: Vec<_> = buffers.chain(values.iter().copied().map(Argument::Scalar)).collect();
    // SAFETY: each buffer is borrowed exclusively until this returns.
    unsafe { interpret::run(kernel, size.grid, size.block, 0, &arguments) }.unwrap();
}
