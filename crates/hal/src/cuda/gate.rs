//! Holding a stream until the host lets it go: the stream waits on a word of pinned memory.

use std::sync::Arc;

use cudarc::driver::sys::CUstream;
use parking_lot::{Condvar, Mutex};

use super::word::{Word, Words};
use crate::Result;

/// The gates now closed, in the whole process.
static CLOSED: Mutex<usize> = Mutex::new(0);
static ALL_OPEN: Condvar = Condvar::new();

/// Runs `call` while no stream is held. The driver's frees and module loads wait for every stream,
/// and meanwhile block other calls, which could include those that lead up to opening the gate.
pub(super) fn when_all_open<R>(call: impl FnOnce() -> R) -> R {
    let mut closed = CLOSED.lock();
    ALL_OPEN.wait_while(&mut closed, |closed| *closed > 0);
    call()
}

pub(super) struct Gate(Word);

impl Gate {
    /// # Safety
    /// `stream` must be a live stream of the words' context.
    pub unsafe fn close(words: &Arc<Words>, stream: CUstream) -> Result<Self> {
        let word = words.take()?;
        *CLOSED.lock() += 1;
        let gate = Self(word);
        // SAFETY: the caller vouches for the stream.
        unsafe { gate.0.wait_on(stream, gate.0.next()) }?;
        Ok(gate)
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.advance_now();
        *CLOSED.lock() -= 1;
        ALL_OPEN.notify_all();
    }
}
