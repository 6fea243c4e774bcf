//! What uploads and downloads share: their two ends, their slots, and a chunk's crossing.

use std::{ops::Range, sync::Arc};

use smallvec::SmallVec;
use tensorlift_core::Result;
use tensorlift_hal::{CopySpec, Direction, Location};

use super::{
    SlotRequest, Staging, Way,
    direct::Direct,
    download::Download,
    host::HostSide,
    small::Small,
    spans::Spans,
    staging::Slot,
    upload::{Until, Upload},
};
use crate::{
    Device, Pending,
    memory::Region,
    order::{Access, Command, Mark, Outcome, Scheduler, Use, Uses, Work},
    pending::{Blocker, Step},
};

const MIN_CHUNK: usize = 512 << 10;

/// A transfer's two ends, and the stream that joins them.
pub(super) struct Link<'a> {
    pub host: HostSide<'a>,
    pub regions: Spans<Region>,
    pub scheduler: Arc<Scheduler>,
    pub staging: Arc<Staging>,
    pub outcome: Outcome,
    /// Whether each chunk declares its regions. If not, a job has declared them all.
    tracked: bool,
}

impl<'a> Link<'a> {
    /// The regions must be of the device that `scheduler` belongs to.
    pub fn new(
        device: &Device,
        scheduler: &Arc<Scheduler>,
        outcome: Outcome,
        host: HostSide<'a>,
        regions: Spans<Region>,
    ) -> Self {
        Self {
            host,
            regions,
            scheduler: scheduler.clone(),
            staging: device.staging(),
            outcome,
            tracked: true,
        }
    }

    /// # Safety
    /// The caller must have ordered all of the regions for this transfer, until its last chunk ends.
    pub unsafe fn untracked(self) -> Self {
        Self { tracked: false, ..self }
    }

    pub fn start(self, until: Until) -> Pending<'a, ()> {
        let outcome = self.outcome.clone();
        let (mut direct, mut link, mut small) =
            (Direct::new(&self, until == Until::Finished), Some(self), None);
        let (mut upload, mut download, mut supply) =
            (Upload::new(until), Download::default(), Supply::default());
        Pending::new(outcome.origin(), move |pace| {
            if let (Some(link), Some(trying)) = (&link, &mut direct) {
                if let Some(step) = trying.advance(link, pace) {
                    return step;
                }
                (supply.next, direct) = (trying.next, None);
            }
            if small.is_none() && supply.is_untouched() {
                small = Small::try_start(&mut link);
            }
            match (&link, &small) {
                (Some(link), _) => match link.host.way {
                    Way::Up => upload.advance(link, &mut supply, pace),
                    Way::Down => download.advance(link, &mut supply, pace),
                }
                .unwrap_or_else(|error| Step::Done(Err(error))),
                (None, Some(small)) if until == Until::Finished => {
                    Step::after(&small.end, || small.finish(&outcome))
                }
                (None, _) => Step::Done(outcome.check()),
            }
        })
    }

    /// The chunks that may have slots at once. It bounds how long another stream's copy waits for the
    /// link, and keeps an upload's slots in the shared cache.
    pub fn window(&self) -> usize {
        if self.host.way == Way::Up { 4 } else { 6 }
    }

    pub fn len(&self) -> usize {
        self.regions.end()
    }

    pub fn threads(&self) -> usize {
        self.staging.settings.threads
    }

    /// A chunk's size, given its distance from the end of the transfer at which the link would idle.
    /// Each copy costs the link a few microseconds, so only there are chunks small.
    pub fn chunk_size(&self, distance: usize) -> usize {
        let largest = self.staging.slot_size.min(self.copy_ahead());
        (distance / 2).max(MIN_CHUNK).next_multiple_of(4096).min(largest)
    }

    /// The bytes that the crew may have in hand. A poll finishes them before it returns.
    pub fn copy_ahead(&self) -> usize {
        self.threads() << 20
    }

    pub fn uses(&self, range: Range<usize>) -> Uses {
        if self.tracked { uses(&self.regions, range, self.host.way) } else { Uses::new() }
    }

    /// Queues the copy of a chunk between `slot` and the device.
    pub fn cross(&self, range: Range<usize>, slot: &mut Slot) -> Mark {
        let work = copies(&self.regions, range.clone(), self.host.way, slot.location);
        // SAFETY: the regions are declared here or, by the terms of `untracked`, by the caller.
        // The slot is ours, has room for the chunk, and is marked busy until the copy ends.
        let mark =
            self.scheduler.submit(unsafe { Command::new(work, self.uses(range), &self.outcome) });
        slot.busy_until = Some(mark.clone());
        mark
    }
}

/// How a transfer uses the device in a range of its line.
pub(super) fn uses(regions: &Spans<Region>, range: Range<usize>, way: Way) -> Uses {
    let access = if way == Way::Up { Access::Overwrite } else { Access::Read };
    regions
        .overlapping(range)
        .map(|part| Use { region: part.item.slice(part.within), access })
        .collect()
}

/// The copies between a range of a transfer's line and its image in pinned memory.
pub(super) fn copies(
    regions: &Spans<Region>,
    range: Range<usize>,
    way: Way,
    pinned: Location,
) -> Work {
    let mut copies = SmallVec::<[CopySpec; 1]>::new();
    for part in regions.overlapping(range) {
        let (device, host) =
            (part.item.location().plus(part.within.start), pinned.plus(part.offset));
        let bytes = part.within.len();
        match way {
            Way::Up => copies.push(CopySpec {
                direction: Direction::Upload,
                from: host,
                to: device,
                bytes,
            }),
            // Neighbours come down as one copy, with the padding that ends the earlier one's block.
            Way::Down => match copies.last_mut() {
                Some(last)
                    if last.from.plus(host.offset - last.to.offset) == device
                        && is_padding(last, device, part.item) =>
                {
                    last.bytes = host.offset - last.to.offset + bytes;
                }
                _ => copies.push(CopySpec {
                    direction: Direction::Download,
                    from: device,
                    to: host,
                    bytes,
                }),
            },
        }
    }
    Work::Copies(copies)
}

fn is_padding(last: &CopySpec, next: Location, region: &Region) -> bool {
    (last.from.offset + last.bytes).next_multiple_of(region.device().driver().rules().alignment)
        == next.offset
}

/// Hands out a transfer's chunks, each with a slot.
#[derive(Default)]
pub(super) struct Supply {
    /// Where the first chunk not yet handed out begins.
    pub next: usize,
    request: Option<Arc<SlotRequest>>,
}

impl Supply {
    fn is_untouched(&self) -> bool {
        self.next == 0 && self.request.is_none()
    }

    /// A slot for `range`, if one is at hand. `held` is how many the transfer has already.
    pub fn take(
        &mut self,
        link: &Link<'_>,
        range: &Range<usize>,
        held: usize,
    ) -> Result<Option<Slot>> {
        if let Some(request) = &self.request {
            let Some(answer) = request.take_answer() else { return Ok(None) };
            self.request = None;
            if let Some(slot) = answer.map_err(|kind| link.outcome.origin().error(kind))?.redeem() {
                return Ok(Some(slot));
            }
        }
        let wanted = (link.len() - range.start).div_ceil(range.len()).min(link.window() - held);
        Ok(link.staging.try_take(link.host.way, range.len(), wanted, || {
            link.scheduler.delays(&link.uses(range.clone())).is_empty()
        }))
    }

    /// Joins the queue for a slot for `range`, which the next `take` must ask for.
    pub fn wait<T>(&mut self, link: &Link<'_>, range: Range<usize>) -> Step<T> {
        let request =
            || link.staging.request(range.len(), link.scheduler.delays(&link.uses(range)));
        Step::Wait(Blocker::Slot(self.request.get_or_insert_with(request).clone()))
    }
}
