//! What uploads and downloads share: their two ends, their slots, and a chunk's crossing.

use std::{
    ops::{Deref, Range},
    sync::Arc,
};

use smallvec::SmallVec;
use tensorlift_core::{Result, host_copy::Stores};
use tensorlift_hal::{CopySpec, Direction, Location};

use super::{
    SlotRequest, Staging, Way,
    direct::Direct,
    download::Download,
    host::HostSide,
    relay::Relay,
    small::Small,
    spans::Spans,
    staging::{SMALL_SLOT, Slot},
    upload::{Until, Upload},
};
use crate::{
    Device, Pending,
    memory::Region,
    order::{Access, Command, Mark, Marks, Outcome, Scheduler, Use, Uses, Work},
    pending::{Blocker, Step},
};

const MIN_CHUNK: usize = 512 << 10;

/// What a transfer joins.
pub(super) struct Ends<'a> {
    pub host: HostSide<'a>,
    /// What the line's bytes cross to or from.
    pub regions: Spans<Region>,
    pub relay: Option<Box<Relay>>,
}

impl<'a> Ends<'a> {
    pub fn plain(host: HostSide<'a>, regions: Spans<Region>) -> Self {
        Self { host, regions, relay: None }
    }

    /// The device memory that the whole transfer uses.
    pub fn declared(&self) -> Uses {
        match &self.relay {
            Some(relay) => relay.declared.clone(),
            None => uses(&self.regions, 0..self.regions.end(), self.host.way),
        }
    }

    /// Lets go of what [`declared`](Self::declared) gives.
    ///
    /// # Safety
    /// From now on the ends must be used only while a command that has declared that runs.
    pub unsafe fn disown(&mut self) {
        // SAFETY: the caller vouches for it.
        unsafe {
            match &mut self.relay {
                Some(relay) => relay.disown(&mut self.regions, self.host.way),
                None => self.regions.items_mut().for_each(|region| *region = region.unowned()),
            }
        }
    }
}

/// A transfer's ends, and the stream that joins them.
pub(super) struct Link<'a> {
    pub ends: Ends<'a>,
    pub scheduler: Arc<Scheduler>,
    pub staging: Arc<Staging>,
    pub stores: Stores,
    cost: usize,
    pub outcome: Outcome,
}

impl<'a> Deref for Link<'a> {
    type Target = Ends<'a>;

    fn deref(&self) -> &Ends<'a> {
        &self.ends
    }
}

impl<'a> Link<'a> {
    /// The ends must be on `device`, as must `scheduler`.
    pub fn new(
        device: &Device,
        scheduler: &Arc<Scheduler>,
        outcome: Outcome,
        ends: Ends<'a>,
    ) -> Self {
        let staging = device.staging();
        let (stores, cost) = (ends.host.stores(staging.settings.threads), ends.host.cost());
        Self { ends, scheduler: scheduler.clone(), staging, stores, cost, outcome }
    }

    pub fn start(self, until: Until) -> Pending<'a, ()> {
        let outcome = self.outcome.clone();
        if self.host.way == Way::Up && self.len() > SMALL_SLOT {
            let overwritten =
                self.declared().into_iter().filter(|used| used.access == Access::Overwrite);
            overwritten.for_each(|used| self.scheduler.heal(&used.region, &outcome));
        }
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
        .needing_polls()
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

    /// The chunk from `start`, given its distance from the end of the transfer at which the link
    /// would idle. Each copy costs the link a few microseconds, so only there are chunks small.
    pub fn chunk(&self, start: usize, distance: usize) -> Range<usize> {
        let largest = self.staging.slot_size.min(self.copy_ahead());
        self.clip(start, (distance / 2).max(MIN_CHUNK).next_multiple_of(4096).min(largest))
    }

    /// Up to `most` bytes from `start` that can cross together.
    pub fn clip(&self, start: usize, most: usize) -> Range<usize> {
        let relay = self.relay.as_ref().filter(|_| start < self.len());
        start..relay.map_or(self.len(), |relay| relay.slab_end(start)).min(start + most)
    }

    /// The bytes that the crew may have in hand. A poll finishes them before it returns.
    pub fn copy_ahead(&self) -> usize {
        (self.threads() << 20) / self.cost
    }

    pub fn uses(&self, range: Range<usize>) -> Uses {
        uses(&self.regions, range, self.host.way)
    }

    /// What could hold up a chunk for long.
    pub fn delays(&self, range: Range<usize>) -> Marks {
        let mut uses = self.uses(range);
        uses.extend(self.relay.iter().flat_map(|relay| relay.declared.clone()));
        self.scheduler.delays(&uses)
    }

    /// Queues what the device must do before a chunk is read from it.
    pub fn before(&self, chunk: &Range<usize>) {
        let relay = self.relay.as_ref().filter(|_| self.host.way == Way::Down);
        if let Some(pass) = relay.and_then(|relay| relay.pass_before(chunk)) {
            self.scheduler.submit(pass.into_command(&self.outcome));
        }
    }

    /// Queues what the device must do once a chunk has been written to it.
    pub fn after(&self, chunk: &Range<usize>) -> Option<Mark> {
        let pass = self.relay.as_ref().filter(|_| self.host.way == Way::Up)?.pass_after(chunk)?;
        Some(self.scheduler.submit(pass.into_command(&self.outcome)))
    }

    /// Queues the copy of a chunk between `slot` and the device, and gives the end of the chunk's work.
    pub fn cross(&self, range: Range<usize>, slot: &mut Slot) -> Mark {
        self.before(&range);
        let work = copies(&self.regions, range.clone(), self.host.way, slot.location);
        // SAFETY: the regions are declared. The slot is ours, has room for the chunk, and is marked
        // busy until the copy ends.
        let mark = self
            .scheduler
            .submit(unsafe { Command::new(work, self.uses(range.clone()), &self.outcome) });
        slot.busy_until = Some(mark.clone());
        self.after(&range).unwrap_or(mark)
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
            Way::Up => copies.push(CopySpec::linear(Direction::Upload, host, device, bytes)),
            // Neighbours come down as one copy, with the padding that ends the earlier one's block.
            Way::Down => match copies.last_mut() {
                Some(last)
                    if last.from.plus(host.offset - last.to.offset) == device
                        && is_padding(last, device, part.item) =>
                {
                    last.bytes = host.offset - last.to.offset + bytes;
                }
                _ => copies.push(CopySpec::linear(Direction::Download, device, host, bytes)),
            },
        }
    }
    Work::Copies(copies)
}

fn is_padding(last: &CopySpec, next: Location, region: &Region) -> bool {
    (last.from.offset + last.bytes).next_multiple_of(region.device().rules().alignment)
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
        Ok(link
            .staging
            .try_take(link.host.way, range.len(), wanted, || link.delays(range.clone()).is_empty()))
    }

    /// Joins the queue for a slot for `range`, which the next `take` must ask for.
    pub fn wait<T>(&mut self, link: &Link<'_>, range: Range<usize>) -> Step<T> {
        let request = || link.staging.request(range.len(), link.delays(range));
        Step::Wait(Blocker::Slot(self.request.get_or_insert_with(request).clone()))
    }
}
