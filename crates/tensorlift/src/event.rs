//! Points in a stream, to wait for and to time.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use tensorlift_core::{ErrorKind, Result};
use tensorlift_hal::Fence;

use crate::{
    Device, Pending, Stream,
    order::{Command, Mark, Outcome, Uses, Work},
    pending::{Blocker, Step},
};

/// The end of the work that a stream had been given when it was [recorded](Stream::record).
#[derive(Clone)]
pub struct Event {
    device: Device,
    mark: Mark,
    stamp: Arc<OnceLock<Arc<dyn Fence>>>,
    outcome: Outcome,
}

impl Stream {
    /// Marks the end of the work submitted so far.
    pub fn record(&self) -> Result<Event> {
        let (stamp, outcome) = (Arc::default(), self.outcome("record"));
        // SAFETY: a stamp touches no memory.
        let mark = self.enqueue(unsafe {
            Command::new(Work::Stamp(Arc::clone(&stamp)), Uses::new(), &outcome)
        });
        outcome.check()?;
        Ok(Event { device: self.device().clone(), mark, stamp, outcome })
    }

    /// Makes later work on this stream wait for `event`, which may be of any device.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        let outcome = self.outcome("wait for event");
        self.enqueue(Command::barrier(Uses::new(), Some(event.mark.clone()), &outcome));
        outcome.check()
    }
}

impl Event {
    /// Whether the device has reached it.
    pub fn is_complete(&self) -> Result<bool> {
        if self.mark.poll() { self.result().map(|()| true) } else { Ok(false) }
    }

    /// Ends when the device has reached it.
    pub fn synchronize(&self) -> Pending<'static, ()> {
        let event = self.clone();
        Pending::new(self.device.origin("synchronize"), move |_| {
            Step::after(&event.mark, || event.result())
        })
    }

    /// The device's time from `start` to here, once it has reached both. Zero if `start` came later.
    pub fn elapsed_since(&self, start: &Self) -> Pending<'static, Duration> {
        let origin = self.device.origin("time events");
        if start.device != self.device {
            return Pending::ready(
                origin,
                Err(origin.error(ErrorKind::WrongDevice { found: start.device.id() })),
            );
        }
        let (start, end) = (start.clone(), self.clone());
        Pending::new(origin, move |_| {
            if !start.mark.passed() {
                return Step::Wait(Blocker::Mark(start.mark.clone()));
            }
            Step::after(&end.mark, || {
                start.result().and(end.result())?;
                // Both were issued without error, so both have their stamps.
                end.stamp.wait().since(&**start.stamp.wait()).map_err(|kind| origin.error(kind))
            })
        })
    }

    fn result(&self) -> Result<()> {
        self.outcome.check_at(&self.mark)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event(on {})", self.device)
    }
}
