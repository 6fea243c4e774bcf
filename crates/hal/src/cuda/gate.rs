//! Holding a stream until the host lets it go: the stream waits on a word of pinned memory.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use cudarc::driver::sys::{CUstream, CUstreamWaitValue_flags};
use parking_lot::{Condvar, Mutex};
use tensorlift_core::chores;

use super::{context::Context, library::call, memory::PinnedMemory};
use crate::Result;

const PAGE: usize = 4096;

/// The gates now closed, in the whole process.
static CLOSED: Mutex<usize> = Mutex::new(0);
static ALL_OPEN: Condvar = Condvar::new();

/// Runs `free` while no stream is held. The driver's frees wait for every stream and meanwhile
/// block all other calls, which could include those that lead up to opening the gate.
pub(super) fn when_all_open(free: impl FnOnce()) {
    let mut closed = CLOSED.lock();
    ALL_OPEN.wait_while(&mut closed, |closed| *closed > 0);
    free();
}

/// A word only counts up, so a stream that has yet to reach an opened gate passes it even after
/// the word has gone to another.
struct Word {
    page: Arc<PinnedMemory>,
    index: usize,
}

impl Word {
    fn value(&self) -> &AtomicU32 {
        // SAFETY: the word lies within the page, is aligned, and the host only uses it atomically.
        unsafe { self.page.memory.start().cast::<AtomicU32>().add(self.index).as_ref() }
    }
}

pub(super) struct Gates {
    context: Arc<Context>,
    unused: Mutex<Vec<Word>>,
}

impl Gates {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, unused: Mutex::default() }
    }

    /// # Safety
    /// `stream` must be a live stream of this context.
    pub unsafe fn close(self: &Arc<Self>, stream: CUstream) -> Result<Gate> {
        let word = self.take_word()?;
        let (host, opens_at) = (word.value().as_ptr(), word.value().load(SeqCst).wrapping_add(1));
        *CLOSED.lock() += 1;
        let gate = Gate { gates: self.clone(), word: Some(word) };
        let _entered = self.context.enter()?;
        let at_least = CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ as u32;
        let mut address = 0;
        // SAFETY: the word is mapped for the device, and unpinning it waits for the stream.
        unsafe {
            call!(cuMemHostGetDevicePointer_v2(&mut address, host.cast(), 0))?;
            call!(cuStreamWaitValue32_v2(stream, address, opens_at, at_least))?;
        }
        Ok(gate)
    }

    fn take_word(&self) -> Result<Word> {
        let mut unused = self.unused.lock();
        if let Some(word) = unused.pop() {
            return Ok(word);
        }
        let page = Arc::new(PinnedMemory::allocate(&self.context, PAGE)?);
        unused.extend((1..PAGE / size_of::<u32>()).map(|index| Word { page: page.clone(), index }));
        Ok(Word { page, index: 0 })
    }
}

impl Drop for Gates {
    fn drop(&mut self) {
        let words = std::mem::take(self.unused.get_mut());
        if !words.is_empty() {
            chores::spawn(move || drop(words));
        }
    }
}

pub(super) struct Gate {
    gates: Arc<Gates>,
    word: Option<Word>,
}

impl Drop for Gate {
    fn drop(&mut self) {
        if let Some(word) = self.word.take() {
            word.value().fetch_add(1, SeqCst);
            self.gates.unused.lock().push(word);
        }
        *CLOSED.lock() -= 1;
        ALL_OPEN.notify_all();
    }
}
