//! Transfers that own their host memory: ordered at the call, and run without being polled.

use std::{ops::Range, sync::Arc};

use tensorlift_hal::Location;

use super::{
    Way,
    host::HostSide,
    job,
    link::{Link, copies, uses},
    small::Small,
    spans::Spans,
};
use crate::{
    Failed, Pending, Stream,
    memory::Region,
    order::{Command, Mark, Outcome, Scheduler, Work},
    pending::{Blocker, Step},
};

/// The end of a long pinned copy is a command of its own. A sleeping waiter wakes while that part
/// crosses, and so is back by the time it ends.
const WAKING_BYTES: usize = 6 << 20;

/// Keeps `memory` out of everyone's reach until the stream has finished with it: if this is dropped
/// sooner the stream takes the memory over, and if it is leaked so is the memory.
struct Submission<M: Send + 'static> {
    memory: Option<M>,
    bytes: usize,
    end: Mark,
    scheduler: Arc<Scheduler>,
}

impl<M: Send + 'static> Drop for Submission<M> {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take().filter(|_| !self.end.passed()) {
            self.scheduler.backlog.keep(&self.end, self.bytes, Box::new(memory));
        }
    }
}

/// The host's end of an owned transfer.
pub(super) struct Owned<M> {
    pub memory: M,
    pub host: HostSide<'static>,
    /// Where the device finds the memory, if it is pinned for it.
    pub pinned: Option<Location>,
}

/// # Safety
/// `host` and `pinned` must stay valid for as long as `memory` is neither used nor dropped, even if
/// it moves. The regions must be of the stream's device.
pub(super) unsafe fn submit<M: Send + 'static>(
    stream: &Stream,
    outcome: Outcome,
    Owned { memory, host, pinned }: Owned<M>,
    regions: Spans<Region>,
) -> Pending<'static, M, Failed<M>> {
    let (origin, way, bytes, scheduler) =
        (outcome.origin(), host.way, regions.end(), stream.scheduler.clone());
    if bytes == 0 {
        return Pending::ready(origin, Ok(memory));
    }
    while let Some(mark) = scheduler.backlog.full_until() {
        mark.block();
    }
    let submit = |work, uses| {
        // SAFETY: the work touches the declared regions and the memory, which the submission keeps
        // until the last of these commands has ended.
        scheduler.submit(unsafe { Command::new(work, uses, &outcome) })
    };

    let (mut early, mut small) = (None, None);
    let end = if let Some(pinned) = pinned {
        let cross = |range: Range<usize>| {
            submit(
                copies(&regions, range.clone(), way, pinned.plus(range.start)),
                uses(&regions, range, way),
            )
        };
        let last_part =
            if bytes >= 2 * WAKING_BYTES { (bytes - WAKING_BYTES) / 4096 * 4096 } else { 0 };
        if last_part > 0 {
            regions
                .all()
                .filter(|_| way == Way::Up)
                .for_each(|part| stream.heal(part.item, &outcome));
            early = Some(cross(0..last_part));
        }
        cross(last_part..bytes)
    } else {
        let mut link = Some(Link::new(stream.device(), &scheduler, outcome.clone(), host, regions));
        small = Small::try_start(&mut link);
        match (link, &small) {
            (Some(Link { host, regions, .. }), _) => {
                let device = stream.device().clone();
                // SAFETY: the job runs as the command that declares the regions.
                let job = unsafe {
                    let regions = regions.map(|region| region.unowned());
                    move || job::run(&device, origin, host, regions)
                };
                submit(Work::Job(Box::new(job)), uses(&regions, 0..bytes, way))
            }
            (None, small) => small.as_ref().expect("what took the link has started").end.clone(),
        }
    };

    let mut submission = Submission { memory: Some(memory), bytes, end, scheduler };
    Pending::new(origin, move |pace| {
        if pace.may_block() && !submission.end.passed() {
            // Doing the work here saves waking a thread for it, and being woken by it.
            submission.scheduler.issue_through(submission.end.number);
        }
        if let Some(early) = early.as_ref().filter(|early| !early.passed()) {
            return Step::Wait(Blocker::Mark(early.clone()));
        }
        Step::after(&submission.end, || {
            let result = small
                .as_ref()
                .map_or_else(|| outcome.check_at(&submission.end), |small| small.finish(&outcome));
            let memory = submission.memory.take().expect("a finished operation is not advanced");
            match result {
                Ok(()) => Ok(memory),
                Err(error) => Err(Failed { error, memory }),
            }
        })
    })
}
