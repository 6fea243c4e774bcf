//! Serving, in order of arrival, the transfers that found no slot.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::Waker,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tensorlift_core::{ErrorKind, chores};

use super::{Claim, Holder, RETRY_AFTER, SMALL_SLOT, Staging, State};
use crate::order::{Mark, Marks, sleep_until_any};

/// How long a usable slot is kept for a transfer that is not being polled, while others wait.
const CLAIM_TIME: Duration = Duration::from_millis(10);

type Answer = Result<Claim, ErrorKind>;

/// A place in the queue for a slot. Dropping it gives the place up.
pub(crate) struct SlotRequest {
    small: bool,
    /// What could hold up the chunk for long.
    delays: Marks,
    answered: AtomicBool,
    answer_and_waker: Mutex<(Option<Answer>, Option<Waker>)>,
}

impl SlotRequest {
    pub fn is_answered(&self) -> bool {
        self.answered.load(SeqCst)
    }

    pub fn wake_when_answered(&self, waker: Waker) {
        let mut shared = self.answer_and_waker.lock();
        if self.is_answered() {
            drop(shared);
            waker.wake();
        } else {
            shared.1 = Some(waker);
        }
    }

    pub(in crate::transfer) fn take_answer(&self) -> Option<Answer> {
        self.answer_and_waker.lock().0.take()
    }

    fn answer(&self, answer: Answer) {
        let mut shared = self.answer_and_waker.lock();
        shared.0 = Some(answer);
        self.answered.store(true, SeqCst);
        let waker = shared.1.take();
        drop(shared);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Staging {
    pub(in crate::transfer) fn request(
        self: &Arc<Self>,
        bytes: usize,
        delays: Marks,
    ) -> Arc<SlotRequest> {
        let (answered, answer_and_waker) = Default::default();
        let request = Arc::new(SlotRequest {
            small: bytes <= SMALL_SLOT,
            delays,
            answered,
            answer_and_waker,
        });
        let mut state = self.state.lock();
        state.requests.push_back(Arc::downgrade(&request));
        self.changed(&state);
        if !std::mem::replace(&mut state.keeper_running, true) {
            let staging = self.clone();
            chores::spawn(move || while staging.keep() {});
        }
        request
    }

    /// Answers the requests that it can, sleeps until that may have changed, and says whether to go on.
    fn keep(self: &Arc<Self>) -> bool {
        let mut state = self.state.lock();
        let (next_lapse, busy) = state.lapse_claims();
        let (mut answers, mut news, mut hungry) = (Vec::new(), Marks::default(), 0);
        for request in
            std::mem::take(&mut state.requests).iter().filter_map(std::sync::Weak::upgrade)
        {
            let delay = request.delays.iter().find(|delay| !delay.passed());
            let may_take_large = delay.is_none() || !self.is_half_used(&state);
            if let Some(answer) = self.try_answer(&mut state, request.small, may_take_large) {
                answers.push((request, answer));
                continue;
            }
            delay.into_iter().for_each(|delay| news.add_earliest(delay));
            // While the small slots are being pinned, a small request has no need of a large one.
            hungry += usize::from(may_take_large && !(request.small && state.growing > 0));
            state.requests.push_back(Arc::downgrade(&request));
        }
        self.grow_large(&mut state, hungry);
        state.contended = hungry > 0;
        state.keeper_running = !state.requests.is_empty();
        let retry = state
            .failure
            .as_ref()
            .map(|(at, _)| *at + RETRY_AFTER)
            .filter(|_| hungry > 0 && state.large < self.max_large);
        let go_on = state.keeper_running;
        drop(state);

        let granted = !answers.is_empty();
        answers.into_iter().for_each(|(request, answer)| request.answer(answer));
        // New claims need their time limits before any sleep.
        if go_on && !granted {
            busy.iter().for_each(|mark| news.add_earliest(mark));
            sleep_until_any(&news, &self.keeper, next_lapse.into_iter().chain(retry).min());
        }
        go_on
    }

    fn try_answer(
        self: &Arc<Self>,
        state: &mut State,
        small: bool,
        may_take_large: bool,
    ) -> Option<Answer> {
        let small_slot = small.then(|| state.free_slot(true)).flatten();
        if let Some(index) =
            small_slot.or_else(|| state.free_slot(false).filter(|_| may_take_large))
        {
            let claim = Claim::new(self, state, index);
            state.slots[index].holder = claim.holder();
            return Some(Ok(claim));
        }
        let nothing_to_wait_for = state.large == 0 && state.growing == 0;
        state.failure.take_if(|_| nothing_to_wait_for).map(|(_, error)| Err(error))
    }
}

impl State {
    /// Ends the claims whose time is up. Gives when the next one's is, and the copies still using slots.
    fn lapse_claims(&mut self) -> (Option<Instant>, Vec<Mark>) {
        let (now, mut next, mut busy) = (Instant::now(), None::<Instant>, Vec::new());
        for entry in &mut self.slots {
            if !entry.is_idle() {
                busy.extend(entry.busy_until.clone());
            } else if let Holder::Claim { lapses_at, .. } = &mut entry.holder {
                match *lapses_at.get_or_insert(now + CLAIM_TIME) {
                    at if at <= now => entry.holder = Holder::Nobody,
                    at => next = Some(next.map_or(at, |next| next.min(at))),
                }
            }
        }
        (next, busy)
    }
}
