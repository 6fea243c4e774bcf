//! A queue whose tasks run on a host thread.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use tensorlift_core::chores;

use super::execute;
use crate::{CopySpec, Fence, FenceUse, FillSpec, LaunchSpec, Queue, Result, own_fence};

/// Up to this size, doing the work takes less time than waking a thread for it.
const INLINE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct CpuQueue(Arc<Mutex<Tasks>>);

#[derive(Default)]
struct Tasks {
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
    running: bool,
}

impl CpuQueue {
    /// Runs `task` after the earlier ones: at once if it is `brief` and there are none.
    pub(crate) fn push(&self, brief: bool, task: impl FnOnce() + Send + 'static) {
        let mut tasks = self.0.lock();
        if brief && !tasks.running {
            return task();
        }
        tasks.waiting.push_back(Box::new(task));
        if !std::mem::replace(&mut tasks.running, true) {
            let tasks = self.0.clone();
            chores::spawn(move || {
                let mut tasks = tasks.lock();
                while let Some(task) = tasks.waiting.pop_front() {
                    MutexGuard::unlocked(&mut tasks, task);
                }
                tasks.running = false;
            });
        }
    }
}

impl Queue for CpuQueue {
    unsafe fn copy(&self, &copy: &CopySpec) -> Result<()> {
        // SAFETY: the caller keeps the ranges valid until the task has run.
        self.push(copy.total_bytes() <= INLINE_BYTES, move || unsafe { execute::copy(&copy) });
        Ok(())
    }

    unsafe fn fill(&self, &fill: &FillSpec) -> Result<()> {
        // SAFETY: the caller keeps the range valid until the task has run.
        self.push(fill.bytes <= INLINE_BYTES, move || unsafe { execute::fill(&fill) });
        Ok(())
    }

    unsafe fn launch(&self, _launch: &LaunchSpec<'_>) -> Result<()> {
        Err(super::no_kernels())
    }

    fn run_on_host(&self, bytes: usize, task: Arc<dyn Fn() + Send + Sync>) -> Result<()> {
        self.push(bytes <= INLINE_BYTES / 4, move || task());
        Ok(())
    }

    fn signal(&self, _usage: FenceUse) -> Result<Arc<dyn Fence>> {
        let fence = Arc::new(CpuFence::default());
        let pass = PassOnDrop(fence.clone());
        self.push(true, move || drop(pass));
        Ok(fence)
    }

    fn wait(&self, fence: &Arc<dyn Fence>) -> Result<()> {
        if !fence.poll()? {
            let fence = fence.clone();
            self.push(false, move || _ = fence.block());
        }
        Ok(())
    }

    fn hold(&self) -> Result<Box<dyn Send + Sync>> {
        let fence = Arc::new(CpuFence::default());
        self.wait(&(fence.clone() as Arc<dyn Fence>))?;
        Ok(Box::new(PassOnDrop(fence)))
    }

    fn finish(&self) -> Result<()> {
        self.signal(FenceUse::Sleep)?.block()
    }
}

#[derive(Default)]
struct CpuFence {
    passed_at: OnceLock<Instant>,
}

struct PassOnDrop(Arc<CpuFence>);

impl Drop for PassOnDrop {
    fn drop(&mut self) {
        self.0.passed_at.get_or_init(Instant::now);
    }
}

impl Fence for CpuFence {
    fn poll(&self) -> Result<bool> {
        Ok(self.passed_at.get().is_some())
    }

    fn block(&self) -> Result<()> {
        self.passed_at.wait();
        Ok(())
    }

    fn since(&self, start: &dyn Fence) -> Result<Duration> {
        Ok(self.passed_at.wait().duration_since(*own_fence::<Self>(start).passed_at.wait()))
    }
}
