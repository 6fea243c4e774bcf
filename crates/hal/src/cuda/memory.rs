//! Device memory and pinned memory.

use std::{ptr::NonNull, sync::Arc};

use cudarc::driver::sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE, CUdeviceptr};

use super::{
    context::Context,
    gate,
    library::{allocation_error, call},
};
use crate::{HostMemory, Memory, Result};

pub(super) struct DeviceMemory {
    context: Arc<Context>,
    address: CUdeviceptr,
}

impl DeviceMemory {
    pub fn allocate(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let _entered = context.enter()?;
        let mut address = 0;
        // SAFETY: `address` is a valid place for the result.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes)) }
            .map_err(|error| allocation_error(error, bytes))?;
        Ok(Self { context: context.clone(), address })
    }
}

impl Memory for DeviceMemory {
    fn handle(&self) -> u64 {
        self.address
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        None
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: the address came from `cuMemAlloc`, and by the contract no work still uses it.
        let free = || unsafe { call!(cuMemFree_v2(self.address)) };
        gate::when_all_open(|| self.context.release(free));
    }
}

pub(super) struct PinnedMemory {
    context: Arc<Context>,
    pub memory: HostMemory,
}

impl PinnedMemory {
    /// Registering huge pages of our own is several times quicker than `cuMemHostAlloc`.
    pub fn allocate(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        // SAFETY: the memory owns its mapping, which is `bytes` long.
        unsafe { Self::register(context, HostMemory::allocate(bytes, true)?, bytes) }
    }

    /// # Safety
    /// The first `bytes` of `memory` must stay valid until the result is dropped.
    pub unsafe fn register(
        context: &Arc<Context>,
        memory: HostMemory,
        bytes: usize,
    ) -> Result<Self> {
        let _entered = context.enter()?;
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller vouches for the range.
        unsafe { call!(cuMemHostRegister_v2(memory.start().as_ptr().cast(), bytes, flags)) }
            .map_err(|error| allocation_error(error, bytes))?;
        Ok(Self { context: context.clone(), memory })
    }
}

impl Memory for PinnedMemory {
    fn handle(&self) -> u64 {
        self.memory.handle()
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        self.memory.host_pointer()
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        let start = self.memory.start().as_ptr().cast();
        // SAFETY: this balances the registration, and by the contract no work still uses the range.
        let unpin = || unsafe { call!(cuMemHostUnregister(start)) };
        gate::when_all_open(|| self.context.release(unpin));
    }
}
