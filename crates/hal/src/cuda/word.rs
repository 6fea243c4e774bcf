//! Counters in pinned memory, which both the host and a stream can advance and wait for.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use cudarc::driver::sys::{CUdeviceptr, CUstream, CUstreamWaitValue_flags};
use parking_lot::Mutex;
use tensorlift_core::chores;

use super::{context::Context, library::call, memory::PinnedMemory};
use crate::Result;

const PAGE: usize = 16 << 10;
/// Each word has a cache line to itself.
const SPACING: usize = 64;

/// The unused words of one driver, each with the last value that it has been promised.
pub(super) struct Words {
    context: Arc<Context>,
    unused: Mutex<Vec<(Place, u32)>>,
}

#[derive(Clone)]
struct Place {
    page: Arc<PinnedMemory>,
    offset: usize,
    on_device: CUdeviceptr,
}

impl Place {
    fn value(&self) -> &AtomicU32 {
        // SAFETY: the word lies within the page, is aligned, and the host only uses it atomically.
        unsafe { self.page.memory.start().add(self.offset).cast().as_ref() }
    }
}

impl Words {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, unused: Mutex::default() }
    }

    /// A word that no stream has yet to write.
    pub fn take(self: &Arc<Self>) -> Result<Word> {
        let mut unused = self.unused.lock();
        loop {
            if let Some(index) =
                unused.iter().rposition(|(place, promised)| place.value().load(SeqCst) == *promised)
            {
                let (place, promised) = unused.swap_remove(index);
                return Ok(Word { words: self.clone(), place, promised: Mutex::new(promised) });
            }
            let page = Arc::new(PinnedMemory::allocate(&self.context, PAGE)?);
            let _entered = self.context.enter()?;
            let mut first = 0;
            // SAFETY: `first` is a valid place for the result, and the page is mapped for the device.
            unsafe {
                call!(cuMemHostGetDevicePointer_v2(
                    &mut first,
                    page.memory.start().as_ptr().cast(),
                    0
                ))
            }?;
            let place =
                |offset| Place { page: page.clone(), offset, on_device: first + offset as u64 };
            unused.extend((0..PAGE).step_by(SPACING).map(|offset| (place(offset), 0)));
        }
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        // Unpinning waits for every stream, and so for any that still uses a word.
        let unused = std::mem::take(self.unused.get_mut());
        chores::spawn(move || drop(unused));
    }
}

/// A word only counts up, wrapping, so a stream that waits for a value that it has reached passes
/// even after the word has gone to another user.
pub(super) struct Word {
    words: Arc<Words>,
    place: Place,
    promised: Mutex<u32>,
}

impl Word {
    pub fn has_reached(&self, value: u32) -> bool {
        self.place.value().load(SeqCst).wrapping_sub(value).cast_signed() >= 0
    }

    /// The value that the next advance gives it.
    pub fn next(&self) -> u32 {
        self.promised.lock().wrapping_add(1)
    }

    pub fn advance_now(&self) {
        let mut promised = self.promised.lock();
        *promised = promised.wrapping_add(1);
        self.place.value().store(*promised, SeqCst);
    }

    /// Has the stream advance it, once its earlier writes are visible to the host. Gives the value.
    ///
    /// # Safety
    /// `stream` must be a live stream of this context, and the only one that advances the word.
    pub unsafe fn advance_on(&self, stream: CUstream) -> Result<u32> {
        let _entered = self.words.context.enter()?;
        let mut promised = self.promised.lock();
        let next = promised.wrapping_add(1);
        // SAFETY: the word is mapped for the device. With no flags, a memory fence precedes the write.
        unsafe { call!(cuStreamWriteValue32_v2(stream, self.place.on_device, next, 0)) }?;
        *promised = next;
        Ok(next)
    }

    /// # Safety
    /// `stream` must be a live stream of this context.
    pub unsafe fn wait_on(&self, stream: CUstream, value: u32) -> Result<()> {
        let _entered = self.words.context.enter()?;
        let wrapping_at_least = CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ as u32;
        // SAFETY: the word is mapped for the device.
        unsafe {
            call!(cuStreamWaitValue32_v2(stream, self.place.on_device, value, wrapping_at_least))
        }
    }
}

impl Drop for Word {
    fn drop(&mut self) {
        self.words.unused.lock().push((self.place.clone(), *self.promised.get_mut()));
    }
}
