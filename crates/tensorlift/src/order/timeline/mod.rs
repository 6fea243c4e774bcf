//! How far a stream has got, and who waits for it to get further.

mod mark;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc, OnceLock,
        atomic::{
            AtomicU64,
            Ordering::{AcqRel, Acquire},
        },
    },
    task::Waker,
};

use parking_lot::{Mutex, MutexGuard};
use tensorlift_core::{ErrorKind, chores};
use tensorlift_hal::{Driver, Fence, FenceUse, Queue};

pub(crate) use mark::{Mark, Marks, Watch, drop_after, sleep_until_any};

/// A driver's queue, with its commands numbered from 1.
pub(crate) struct Timeline {
    pub queue: Box<dyn Queue>,
    pub driver: Arc<dyn Driver>,
    /// Commands up to here touch no more memory.
    finished: AtomicU64,
    /// The last command that may take long, or wait for one that does.
    last_slow: AtomicU64,
    /// The last command known to have succeeded, and what befell the rest.
    fault: OnceLock<(u64, ErrorKind)>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Commands up to here are with the driver.
    issued: u64,
    /// Oldest first, each with the last command that it covers.
    fences: VecDeque<(u64, Arc<dyn Fence>)>,
    /// By command, then by arrival.
    waiters: BTreeMap<(u64, u64), Waker>,
    arrivals: u64,
    /// Whether a thread is in `watch_fences`.
    watched: bool,
}

impl Timeline {
    pub fn new(driver: Arc<dyn Driver>, queue: Box<dyn Queue>) -> Arc<Self> {
        let (finished, last_slow, fault, state) = Default::default();
        Arc::new(Self { queue, driver, finished, last_slow, fault, state })
    }

    pub fn mark(self: &Arc<Self>, number: u64) -> Mark {
        Mark { timeline: self.clone(), number }
    }

    /// The last command known to have finished. Asks the driver nothing.
    pub fn finished(&self) -> u64 {
        self.finished.load(Acquire)
    }

    pub fn note_slow(&self, number: u64) {
        self.last_slow.fetch_max(number, AcqRel);
    }

    pub fn last_slow(self: &Arc<Self>) -> Mark {
        self.mark(self.last_slow.load(Acquire))
    }

    /// Makes a fence behind all that the driver has, which is cheap if it should pass within moments.
    pub fn signal(&self) -> Result<Arc<dyn Fence>, ErrorKind> {
        let is_prompt = self.last_slow.load(Acquire) <= self.finished();
        self.queue.signal(if is_prompt { FenceUse::Spin } else { FenceUse::Sleep })
    }

    pub fn fault(&self) -> Option<&ErrorKind> {
        self.fault.get().map(|(_, fault)| fault)
    }

    /// Notes that command `number` is with the driver, with the fence behind it if it has one.
    pub fn publish(self: &Arc<Self>, number: u64, fence: Option<Arc<dyn Fence>>) {
        let mut state = self.state.lock();
        state.issued = number;
        state.fences.extend(fence.map(|fence| (number, fence)));
        self.start_watching(&mut state);
    }

    /// Notes that command `number`, and all before it, have finished on the host.
    pub fn publish_finished(&self, number: u64) {
        self.state.lock().issued = number;
        self.retire(number);
        self.wake_finished();
    }

    /// Puts a fence behind the commands issued so far, unless they have one or have finished.
    pub fn fence_issued(&self) {
        let mut state = self.state.lock();
        let issued = state.issued;
        self.cover(&mut state, issued);
    }

    /// The earliest fence that covers command `number`. `None` if it has finished, is not issued, or
    /// can get no fence just now.
    fn cover(
        &self,
        state: &mut MutexGuard<'_, State>,
        number: u64,
    ) -> Option<(u64, Arc<dyn Fence>)> {
        if number <= self.finished() || number > state.issued {
            return None;
        }
        let index = state.fences.partition_point(|&(covered, _)| covered < number);
        if index == state.fences.len() {
            let issued = state.issued;
            match self.signal() {
                Ok(fence) => state.fences.push_back((issued, fence)),
                Err(ErrorKind::DeviceLost { .. }) => {
                    MutexGuard::unlocked(state, || self.drain());
                    return None;
                }
                Err(_) => return None,
            }
        }
        Some(state.fences[index].clone())
    }

    /// The oldest fence still ahead of command `number`'s end.
    fn next_fence(
        &self,
        state: &mut MutexGuard<'_, State>,
        number: u64,
    ) -> Option<(u64, Arc<dyn Fence>)> {
        self.cover(state, number)?;
        state.fences.front().cloned()
    }

    fn retire(&self, number: u64) {
        self.finished.fetch_max(number, AcqRel);
        let mut state = self.state.lock();
        while state.fences.pop_front_if(|(covered, _)| *covered <= number).is_some() {}
    }

    /// When fences fail, only an empty queue shows that its memory is free again.
    #[cold]
    fn drain(&self) {
        let issued = self.state.lock().issued;
        if let Err(fault) = self.queue.finish() {
            self.fault.get_or_init(|| (self.finished(), fault));
        }
        self.retire(issued);
    }

    fn block_on(&self, (covered, fence): (u64, Arc<dyn Fence>)) {
        match fence.block() {
            Ok(()) => self.retire(covered),
            Err(_) => self.drain(),
        }
    }

    fn first_issued_waiter(state: &State) -> Option<u64> {
        state
            .waiters
            .first_key_value()
            .map(|(key, _)| key.0)
            .filter(|&number| number <= state.issued)
    }

    fn start_watching(self: &Arc<Self>, state: &mut State) {
        if !state.watched && Self::first_issued_waiter(state).is_some() {
            state.watched = true;
            let timeline = self.clone();
            chores::spawn(move || timeline.watch_fences());
        }
    }

    /// Sleeps on each fence in turn, since a new waiter may want any of them.
    fn watch_fences(&self) {
        loop {
            self.wake_finished();
            let mut state = self.state.lock();
            let Some(wanted) = Self::first_issued_waiter(&state) else {
                state.watched = false;
                return;
            };
            // Chosen under the same lock, it is no later than any waiter's.
            let fence = self.next_fence(&mut state, wanted);
            drop(state);
            match fence {
                Some(fence) => self.block_on(fence),
                None if wanted > self.finished() => self.drain(),
                None => {}
            }
        }
    }

    /// Wakers are foreign code, so no lock is held while they run.
    fn wake_finished(&self) {
        let next = || {
            let mut state = self.state.lock();
            let first = state.waiters.first_entry()?;
            (first.key().0 <= self.finished()).then(|| first.remove())
        };
        std::iter::from_fn(next).for_each(Waker::wake);
    }
}
