//! Points on a timeline, and the ways to wait for them.

use std::{sync::Arc, task::Waker, time::Instant};

use smallvec::SmallVec;
use tensorlift_core::{ErrorKind, chores, spin};
use tensorlift_hal::Fence;

use super::Timeline;
use crate::order::Sleeper;

/// The end of one command on one stream.
#[derive(Clone)]
pub(crate) struct Mark {
    pub timeline: Arc<Timeline>,
    pub number: u64,
}

impl Mark {
    pub fn same_stream(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.timeline, &other.timeline)
    }

    /// Whether it is known to have passed. Asks the driver nothing.
    pub fn passed(&self) -> bool {
        self.number <= self.timeline.finished()
    }

    fn next_fence(&self) -> Option<(u64, Arc<dyn Fence>)> {
        self.timeline.next_fence(&mut self.timeline.state.lock(), self.number)
    }

    /// Whether it has passed, by the driver's word.
    pub fn poll(&self) -> bool {
        while !self.passed() {
            let Some((covered, fence)) = self.next_fence() else { break };
            match fence.poll() {
                Ok(true) => self.timeline.retire(covered),
                Ok(false) => break,
                Err(_) => self.timeline.drain(),
            }
        }
        self.passed()
    }

    /// A fence that passes no earlier than this. `None` if it has passed, or has none yet.
    pub fn fence(&self) -> Option<Arc<dyn Fence>> {
        Some(self.timeline.cover(&mut self.timeline.state.lock(), self.number)?.1)
    }

    /// Spins briefly, and then sleeps, until it has passed.
    pub fn block(&self) {
        if !self.spin() {
            self.sleep();
        }
    }

    /// Whether it passes within a brief spin.
    pub fn spin(&self) -> bool {
        let mut next = None;
        spin::until(|| {
            // Only the fence is polled until it has news, which keeps the loop tight and takes no lock.
            if next.as_ref().is_some_and(|fence: &Arc<dyn Fence>| matches!(fence.poll(), Ok(false)))
            {
                return false;
            }
            self.poll() || {
                next = self.next_fence().map(|(_, fence)| fence);
                false
            }
        })
    }

    pub fn sleep(&self) {
        while !self.passed() {
            if let Some(fence) = self.next_fence() {
                self.timeline.block_on(fence);
            } else {
                sleep_until_any(std::slice::from_ref(self), &Arc::default(), None);
            }
        }
    }

    /// Wakes `waker` once this has passed, unless the result is dropped first.
    pub fn watch(&self, waker: Waker) -> Watch {
        Watch { timeline: self.timeline.clone(), key: self.wake_when_passed(waker) }
    }

    pub fn wake_when_passed(&self, waker: Waker) -> (u64, u64) {
        let mut state = self.timeline.state.lock();
        state.arrivals += 1;
        let key = (self.number, state.arrivals);
        if self.passed() {
            // The watcher may already be asleep on a later fence.
            chores::spawn(move || waker.wake());
        } else {
            state.waiters.insert(key, waker);
            self.timeline.start_watching(&mut state);
        }
        key
    }

    /// Once it has passed: whether the stream faulted first.
    pub fn result(&self) -> Result<(), ErrorKind> {
        match self.timeline.fault.get() {
            Some((last_good, fault)) if self.number > *last_good => Err(fault.clone()),
            _ => Ok(()),
        }
    }
}

pub(crate) struct Watch {
    timeline: Arc<Timeline>,
    key: (u64, u64),
}

impl Drop for Watch {
    fn drop(&mut self) {
        let waker = self.timeline.state.lock().waiters.remove(&self.key);
        drop(waker);
    }
}

/// At most one mark a stream.
#[derive(Clone, Default)]
pub(crate) struct Marks(SmallVec<[Mark; 1]>);

impl Marks {
    /// Adds a mark unless it has passed, or moves its stream's mark forward to it.
    pub fn add(&mut self, mark: &Mark) {
        if !mark.passed() {
            self.merge(mark, u64::max);
        }
    }

    /// Adds a mark, or moves its stream's mark back to it.
    pub fn add_earliest(&mut self, mark: &Mark) {
        self.merge(mark, u64::min);
    }

    fn merge(&mut self, mark: &Mark, choose: fn(u64, u64) -> u64) {
        match self.0.iter_mut().find(|own| own.same_stream(mark)) {
            Some(own) => own.number = choose(own.number, mark.number),
            None => self.0.push(mark.clone()),
        }
    }

    pub fn pop(&mut self) {
        self.0.pop();
    }

    pub fn forget_passed(&mut self) {
        if !self.0.is_empty() {
            self.0.retain(|mark| !mark.passed());
        }
    }
}

impl std::ops::Deref for Marks {
    type Target = [Mark];

    fn deref(&self) -> &[Mark] {
        &self.0
    }
}

impl<'a> Extend<&'a Mark> for Marks {
    fn extend<I: IntoIterator<Item = &'a Mark>>(&mut self, marks: I) {
        marks.into_iter().for_each(|mark| self.add(mark));
    }
}

/// Drops `memory` on another thread, once every mark has passed.
pub(crate) fn drop_after(marks: Marks, memory: impl Send + 'static) {
    chores::spawn(move || {
        marks.iter().for_each(Mark::sleep);
        drop(memory);
    });
}

/// Sleeps until one of `marks` has passed, `sleeper` is roused, or the deadline.
pub(crate) fn sleep_until_any(marks: &[Mark], sleeper: &Arc<Sleeper>, deadline: Option<Instant>) {
    let _watches: Vec<_> = marks.iter().map(|mark| mark.watch(sleeper.clone().into())).collect();
    sleeper.sleep(deadline);
}
