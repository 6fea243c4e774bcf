//! A device's primary context, entered for the length of each call.

use std::{marker::PhantomData, ptr};

use cudarc::driver::sys::{CUcontext, CUdevice};

use super::library::call;
use crate::Result;

pub(super) struct Context {
    pub device: CUdevice,
    pub raw: CUcontext,
}

// SAFETY: the driver lets any thread use a context, and several at once.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    pub fn retain(device: CUdevice) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is a valid place for the result.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        Ok(Self { device, raw })
    }

    /// Makes the context current until the result is dropped, which restores the caller's.
    pub fn enter(&self) -> Result<Entered<'_>> {
        let mut current = ptr::null_mut();
        // SAFETY: `current` is a valid place for the result.
        unsafe { call!(cuCtxGetCurrent(&mut current)) }?;
        let pushed = current != self.raw;
        if pushed {
            // SAFETY: the context is retained while `self` lives.
            unsafe { call!(cuCtxPushCurrent_v2(self.raw)) }?;
        }
        Ok(Entered { pushed, _on_this_thread: PhantomData })
    }

    /// Releases a resource from a `Drop`. That fails only on a lost device, which has let go of it.
    pub fn release(&self, release: impl FnOnce() -> Result<()>) {
        let _ = self.enter().and_then(|_entered| release());
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this balances `retain`, and all that was made in the context holds a share of `self`.
        let _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}

pub(super) struct Entered<'a> {
    pushed: bool,
    _on_this_thread: PhantomData<(&'a Context, *const ())>,
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        if self.pushed {
            let mut popped = ptr::null_mut();
            // SAFETY: this balances the push in `enter`, on the same thread.
            let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut popped)) };
        }
    }
}
