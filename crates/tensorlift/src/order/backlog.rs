//! Host memory whose transfer is still queued after its future was dropped.

use std::{collections::BTreeMap, sync::Arc, task::Wake};

use parking_lot::Mutex;

use super::{Mark, timeline::Timeline};

const MAX_TRANSFERS: usize = 256;
const MAX_BYTES: usize = 256 << 20;

pub(crate) struct Backlog {
    timeline: Arc<Timeline>,
    kept: Mutex<Kept>,
    /// Held while memory is dropped, so that `release_finished` returns only once it is gone.
    releasing: Mutex<()>,
}

#[derive(Default)]
struct Kept {
    by_command: BTreeMap<u64, (usize, Box<dyn Send>)>,
    bytes: usize,
}

impl Backlog {
    pub fn new(timeline: Arc<Timeline>) -> Arc<Self> {
        Arc::new(Self { timeline, kept: Mutex::default(), releasing: Mutex::default() })
    }

    /// Keeps `memory`, which is `bytes` long, until `mark` of this stream has passed.
    pub fn keep(self: &Arc<Self>, mark: &Mark, bytes: usize, memory: Box<dyn Send>) {
        let mut kept = self.kept.lock();
        kept.by_command.insert(mark.number, (bytes, memory));
        kept.bytes += bytes;
        drop(kept);
        // The waker also keeps `self`, and so the memory, alive until then.
        mark.wake_when_passed(self.clone().into());
    }

    /// If the backlog is full, the mark after which it is shorter.
    pub fn full_until(&self) -> Option<Mark> {
        let kept = self.kept.lock();
        let (mut transfers, mut bytes) = (kept.by_command.len(), kept.bytes);
        for (&number, &(own_bytes, _)) in &kept.by_command {
            if transfers < MAX_TRANSFERS && bytes < MAX_BYTES {
                break;
            }
            if number > self.timeline.finished() {
                return Some(self.timeline.mark(number));
            }
            (transfers, bytes) = (transfers - 1, bytes - own_bytes);
        }
        None
    }

    pub fn oldest(&self) -> Option<Mark> {
        self.kept.lock().by_command.first_key_value().map(|(&number, _)| self.timeline.mark(number))
    }

    pub fn release_finished(&self) {
        let _releasing = self.releasing.lock();
        let next = || {
            let mut kept = self.kept.lock();
            let first = kept
                .by_command
                .first_entry()
                .filter(|first| *first.key() <= self.timeline.finished())?;
            let (bytes, memory) = first.remove();
            kept.bytes -= bytes;
            Some(memory)
        };
        std::iter::from_fn(next).for_each(drop);
    }
}

impl Wake for Backlog {
    fn wake(self: Arc<Self>) {
        self.release_finished();
    }
}
