//! Transfers that fit one small slot, and skip the chunks and the crew.

use std::ptr;

use tensorlift_core::Result;

use super::{
    Way,
    host::HostSide,
    link::Link,
    staging::{SMALL_SLOT, Slot},
};
use crate::order::{Mark, Outcome};

/// A driver queues only so many copies for one command.
const MAX_REGIONS: usize = 2;

/// A small transfer that is on its stream.
pub(super) struct Small<'a> {
    pub end: Mark,
    /// For a download, where the bytes go and where they arrive.
    arriving: Option<(HostSide<'a>, Slot)>,
}

impl<'a> Small<'a> {
    /// Queues the whole transfer, if it is small and a slot is at hand. If so, it takes the link and
    /// drops it now, while the device is busy, to leave little to do when the copy ends.
    pub fn try_start(link: &mut Option<Link<'a>>) -> Option<Self> {
        let fits = |link: &&Link<'_>| {
            (1..=SMALL_SLOT).contains(&link.len())
                && link.regions.count() <= MAX_REGIONS
                && link.host.is_in_memory()
        };
        let mut slot = link.as_ref().filter(fits)?.staging.try_take_small()?;
        let link = link.take()?;
        if link.host.way == Way::Up {
            exchange(&link.host, &slot, &link.outcome);
        }
        let end = link.cross(0..link.len(), &mut slot);
        Some(Self { end, arriving: (link.host.way == Way::Down).then_some((link.ends.host, slot)) })
    }

    /// Completes it, once `end` has passed.
    pub fn finish(&self, outcome: &Outcome) -> Result<()> {
        assert!(self.end.passed());
        outcome.check_at(&self.end)?;
        self.arriving.iter().for_each(|(host, slot)| exchange(host, slot, outcome));
        outcome.check()
    }
}

fn exchange(host: &HostSide<'_>, slot: &Slot, outcome: &Outcome) {
    let (staged, stores) = (ptr::with_exposed_provenance_mut(slot.address()), host.stores(1));
    // SAFETY: the slot is ours and has room, and the device is not using it.
    unsafe { host.exchange(0..host.len(), staged, stores, outcome) };
}
