//! The one bounded spin that every waiter uses before it sleeps.

use std::time::{Duration, Instant};

/// No thread spins for longer than this.
pub const LIMIT: Duration = Duration::from_micros(100);

/// After this long, the thread being waited for may need our core.
const YIELD_AFTER: Duration = Duration::from_micros(25);

/// Polls `done` for at most [`LIMIT`], and says whether it became true.
pub fn until(mut done: impl FnMut() -> bool) -> bool {
    if done() {
        return true;
    }
    let start = Instant::now();
    loop {
        if done() {
            return true;
        }
        match start.elapsed() {
            spun if spun >= LIMIT => return false,
            spun if spun >= YIELD_AFTER => std::thread::yield_now(),
            _ => std::hint::spin_loop(),
        }
    }
}
