//! Transfers that a stream runs by itself, on a host thread.

use std::slice;

use tensorlift_core::{ErrorKind, Origin, Result};

use super::{
    host::HostSide,
    link::{Ends, Link},
    spans::Spans,
    upload::Until,
};
use crate::{Device, memory::Region, order::Work};

/// How much of a copy between devices is on the host at once.
const BOUNCE_BYTES: usize = 16 << 20;

/// Runs a whole transfer that has not begun. All of its work has ended when this returns.
pub(super) fn run(device: &Device, origin: Origin, ends: Ends<'_>) -> Result<()> {
    device.lanes().with(origin, |lane| {
        let link = Link::new(device, lane, lane.outcome(origin), ends);
        // SAFETY: nothing has been exchanged yet.
        unsafe { link.host.populate(link.threads()) };
        link.start(Until::Finished).wait()
    })?
}

fn exchange(region: Region, host: HostSide<'_>, origin: Origin) -> Result<()> {
    let device = region.device().clone();
    run(&device, origin, Ends::plain(host, Spans::one(region.len(), region)))
}

/// Work that fails with `error` unless `word`, four bytes, is zero.
///
/// # Safety
/// Its command must declare that it reads the word.
pub(crate) unsafe fn expect_zero(word: &Region, origin: Origin, error: ErrorKind) -> Work {
    // SAFETY: only the job uses this.
    let word = unsafe { word.unowned() };
    Work::Job(Box::new(move || {
        let mut value = [0u32];
        exchange(word, HostSide::sink(&mut value), origin)?;
        if value == [0] { Ok(()) } else { Err(origin.error(error)) }
    }))
}

/// A copy between devices that cannot reach each other.
///
/// # Safety
/// The regions must be of one length, and its command must declare both.
pub(crate) unsafe fn through_host(from: &Region, to: &Region, origin: Origin) -> Work {
    // SAFETY: only the job uses these.
    let (from, to) = unsafe { (from.unowned(), to.unowned()) };
    Work::Job(Box::new(move || {
        let exchange = |region, host: HostSide<'_>| exchange(region, host, origin);
        let len = from.len();
        match (from.pointer(), to.pointer()) {
            // SAFETY: the region is initialised, and declared as read.
            (Some(first), _) => exchange(
                to,
                HostSide::source(unsafe { slice::from_raw_parts(first.as_ptr(), len) }),
            ),
            // SAFETY: the region is initialised, and declared as written.
            (_, Some(first)) => exchange(
                from,
                HostSide::sink(unsafe { slice::from_raw_parts_mut(first.as_ptr(), len) }),
            ),
            (None, None) => {
                let size = len.min(BOUNCE_BYTES);
                let mut bounce = bytemuck::try_zeroed_vec::<u8>(size).map_err(|()| {
                    origin.error(ErrorKind::OutOfMemory { requested: size, available: None })
                })?;
                tensorlift_core::crew::pieces(0..len, BOUNCE_BYTES).try_for_each(|piece| {
                    let bounce = &mut bounce[..piece.len()];
                    exchange(from.slice(piece.clone()), HostSide::sink(bounce))?;
                    exchange(to.slice(piece), HostSide::source(bounce))
                })
            }
        }
    }))
}
