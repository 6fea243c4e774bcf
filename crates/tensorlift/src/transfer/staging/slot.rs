//! The two ways to hold a slot.

use std::sync::Arc;

use tensorlift_hal::Location;

use super::{Holder, Staging, State};
use crate::order::Mark;

/// A slot that only its holder, and the copies that it queues, may touch.
pub(in crate::transfer) struct Slot {
    staging: Arc<Staging>,
    index: usize,
    pub location: Location,
    address: usize,
    /// The end of the copy that uses it. Nobody else gets the slot before then.
    pub busy_until: Option<Mark>,
    /// Who has it once this is dropped.
    next_holder: Holder,
}

impl Slot {
    pub(super) fn take(staging: &Arc<Staging>, state: &mut State, index: usize) -> Self {
        state.clock += 1;
        let entry = &mut state.slots[index];
        (entry.holder, entry.last_taken) = (Holder::Slot, state.clock);
        let first = entry.memory.host_pointer().expect("the host can reach pinned memory");
        Self {
            staging: staging.clone(),
            index,
            location: Location { handle: entry.memory.handle(), offset: entry.offset },
            address: first.as_ptr().expose_provenance() + entry.offset,
            busy_until: entry.busy_until.take(),
            next_holder: Holder::Nobody,
        }
    }

    /// Its first byte. All of its bytes are initialised.
    pub fn address(&self) -> usize {
        self.address
    }

    /// Lets go of the slot, but asks for its contents to be kept.
    pub fn into_claim(mut self) -> Claim {
        let claim = Claim::new(&self.staging, &mut self.staging.state.lock(), self.index);
        self.next_holder = claim.holder();
        claim
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.staging.state.lock();
        let entry = &mut state.slots[self.index];
        (entry.holder, entry.busy_until) = (self.next_holder, self.busy_until.take());
        self.staging.changed(&state);
    }
}

/// A right to a slot, which lapses if it goes unused while others wait.
pub(in crate::transfer) struct Claim {
    staging: Arc<Staging>,
    index: usize,
    id: u64,
}

impl Claim {
    pub(super) fn new(staging: &Arc<Staging>, state: &mut State, index: usize) -> Self {
        state.claims += 1;
        Self { staging: staging.clone(), index, id: state.claims }
    }

    pub(super) fn holder(&self) -> Holder {
        Holder::Claim { id: self.id, lapses_at: None }
    }

    fn stands(&self, state: &State) -> bool {
        matches!(state.slots[self.index].holder, Holder::Claim { id, .. } if id == self.id)
    }

    /// The slot, as it was left, unless the claim has lapsed.
    pub fn redeem(self) -> Option<Slot> {
        let mut state = self.staging.state.lock();
        self.stands(&state).then(|| Slot::take(&self.staging, &mut state, self.index))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut state = self.staging.state.lock();
        if self.stands(&state) {
            state.slots[self.index].holder = Holder::Nobody;
            self.staging.changed(&state);
        }
    }
}
