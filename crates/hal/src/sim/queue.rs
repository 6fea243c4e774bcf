use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use super::Sim;
use crate::{
    CopySpec, Direction, Fence, FenceUse, FillSpec, Queue, Result,
    cpu::{self, queue::CpuQueue},
    own_fence,
};

pub(super) struct SimQueue {
    sim: Sim,
    queue: CpuQueue,
}

impl SimQueue {
    pub(super) fn new(sim: Sim) -> Self {
        Self { sim, queue: CpuQueue::default() }
    }
}

impl Queue for SimQueue {
    unsafe fn copy(&self, &copy: &CopySpec) -> Result<()> {
        self.sim.call("copy")?;
        let sim = self.sim.clone();
        self.queue.push(false, move || {
            // SAFETY: `touch` has found both ranges allocated; the caller orders access to them.
            sim.touch(&[(copy.from, copy.bytes), (copy.to, copy.bytes)], || unsafe {
                cpu::copy(&copy)
            });
            if copy.direction != Direction::OnDevice {
                sim.0.link_bytes.fetch_add(copy.bytes, SeqCst);
            }
        });
        Ok(())
    }

    unsafe fn fill(&self, &fill: &FillSpec) -> Result<()> {
        self.sim.call("fill")?;
        if !fill.to.offset.is_multiple_of(fill.period) {
            self.sim.lose("a fill is misaligned");
        }
        let sim = self.sim.clone();
        // SAFETY: `touch` runs this only if the range is allocated; the caller orders access to it.
        let work = move || unsafe { cpu::fill(&fill) };
        self.queue.push(false, move || sim.touch(&[(fill.to, fill.bytes)], work));
        Ok(())
    }

    fn signal(&self, usage: FenceUse) -> Result<Arc<dyn Fence>> {
        self.sim.call("signal")?;
        Ok(Arc::new(SimFence { sim: self.sim.clone(), fence: self.queue.signal(usage)? }))
    }

    fn wait(&self, fence: &Arc<dyn Fence>) -> Result<()> {
        self.sim.call("wait")?;
        self.queue.wait(&own_fence::<SimFence>(&**fence).fence)
    }

    fn hold(&self) -> Result<Box<dyn Send + Sync>> {
        self.sim.call("hold")?;
        self.queue.hold()
    }

    fn finish(&self) -> Result<()> {
        self.queue.finish()?;
        self.sim.check_alive("finish")
    }
}

struct SimFence {
    sim: Sim,
    fence: Arc<dyn Fence>,
}

impl Fence for SimFence {
    fn poll(&self) -> Result<bool> {
        // A loss shows once the queue gets here, as a kernel's fault does.
        Ok(self.fence.poll()? && self.sim.check_alive("poll").map(|()| true)?)
    }

    fn block(&self) -> Result<()> {
        self.fence.block()?;
        self.sim.check_alive("block")
    }

    fn since(&self, start: &dyn Fence) -> Result<Duration> {
        self.sim.call("since")?;
        self.fence.since(&*own_fence::<Self>(start).fence)
    }
}
