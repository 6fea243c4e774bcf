use std::{sync::Arc, task::Wake, time::Instant};

use parking_lot::{Condvar, Mutex};

/// A waker that a thread can sleep on. It leaves the thread's park token to the executor.
#[derive(Default)]
pub(crate) struct Sleeper {
    woken: Mutex<bool>,
    changed: Condvar,
}

impl Sleeper {
    /// Sleeps until a wake-up that no earlier sleep has used, or the deadline.
    pub fn sleep(&self, deadline: Option<Instant>) {
        let mut woken = self.woken.lock();
        match deadline {
            Some(deadline) => {
                _ = self.changed.wait_while_until(&mut woken, |woken| !*woken, deadline)
            }
            None => self.changed.wait_while(&mut woken, |woken| !*woken),
        }
        *woken = false;
    }

    pub fn rouse(&self) {
        *self.woken.lock() = true;
        self.changed.notify_one();
    }
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.rouse();
    }
}
