//! Fences that are a word of pinned memory. The host sees one pass a microsecond sooner than an
//! event, and polls it without calling the driver.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tensorlift_core::spin;

use super::queue::RawStream;
use crate::{Fence, Result};

pub(super) struct Flag {
    pub stream: Arc<RawStream>,
    pub value: u32,
    made_at: Instant,
}

impl Flag {
    pub fn raise(stream: &Arc<RawStream>) -> Result<Self> {
        // SAFETY: the stream is live, and the word is its own.
        let value = unsafe { stream.progress.advance_on(stream.handle) }?;
        Ok(Self { stream: stream.clone(), value, made_at: Instant::now() })
    }
}

impl Fence for Flag {
    fn poll(&self) -> Result<bool> {
        if self.stream.progress.has_reached(self.value) {
            return Ok(true);
        }
        // A stream that has faulted never gets to the flag.
        if self.made_at.elapsed() > 10 * spin::LIMIT {
            self.stream.check()?;
        }
        Ok(false)
    }

    fn block(&self) -> Result<()> {
        nap_until_passed(self)
    }

    fn since(&self, _start: &dyn Fence) -> Result<Duration> {
        unreachable!("a timed fence is an event")
    }
}

/// For a fence that cannot wake a thread.
pub(super) fn nap_until_passed(fence: &dyn Fence) -> Result<()> {
    let mut nap = Duration::from_micros(10);
    while !fence.poll()? {
        thread::sleep(nap);
        nap = (nap * 2).min(Duration::from_millis(1));
    }
    Ok(())
}
