use std::sync::Arc;

use parking_lot::Mutex;
use tensorlift_core::{Origin, Result};
use tensorlift_hal::{Driver, Priority};

use crate::order::Scheduler;

/// Private streams, for work that was ordered elsewhere and must not queue behind anything.
pub(crate) struct Lanes {
    driver: Arc<dyn Driver>,
    idle: Mutex<Vec<Arc<Scheduler>>>,
}

impl Lanes {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        Self { driver, idle: Mutex::default() }
    }

    /// Lends `work` an idle lane, and waits for what it has left running there.
    pub fn with<R>(&self, origin: Origin, work: impl FnOnce(&Arc<Scheduler>) -> R) -> Result<R> {
        let idle = self.idle.lock().pop();
        let lane = idle
            .map_or_else(|| Scheduler::new(&self.driver, Priority::Normal), Ok)
            .map_err(|kind| origin.error(kind))?;
        let result = work(&lane);
        lane.tail().block();
        self.idle.lock().push(lane);
        Ok(result)
    }
}
