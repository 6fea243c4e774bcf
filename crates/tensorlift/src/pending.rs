//! The one type through which every operation is awaited or waited for.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use tensorlift_core::{Error, ErrorKind, Origin, spin};

use crate::{
    order::{Mark, Sleeper, Watch},
    transfer::SlotRequest,
};

/// A poll starts no new work after this long.
const POLL_TIME: Duration = Duration::from_micros(800);

/// When a step must hand its thread back. `None` in a blocking wait with no time limit.
#[derive(Clone, Copy)]
pub(crate) struct Pace(Option<Instant>);

impl Pace {
    pub fn may_block(self) -> bool {
        self.0.is_none()
    }

    pub fn is_over(self) -> bool {
        self.0.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

/// How far one call got with an operation.
pub(crate) enum Step<T> {
    Done(T),
    /// It has used up its time, and could go on at once.
    Yield,
    Wait(Blocker),
}

impl<T> Step<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Step<U> {
        match self {
            Self::Done(value) => Step::Done(convert(value)),
            Self::Yield => Step::Yield,
            Self::Wait(blocker) => Step::Wait(blocker),
        }
    }

    pub fn after(mark: &Mark, finish: impl FnOnce() -> T) -> Self {
        if mark.passed() { Self::Done(finish()) } else { Self::Wait(Blocker::Mark(mark.clone())) }
    }
}

pub(crate) enum Blocker {
    Mark(Mark),
    Slot(Arc<SlotRequest>),
}

impl Blocker {
    fn spin(&self) -> bool {
        match self {
            Self::Mark(mark) => mark.spin(),
            Self::Slot(request) => spin::until(|| request.is_answered()),
        }
    }

    fn watch(&self, waker: Waker) -> Option<Watch> {
        match self {
            Self::Mark(mark) => Some(mark.watch(waker)),
            Self::Slot(request) => {
                request.wake_when_answered(waker);
                None
            }
        }
    }

    fn sleep(&self, deadline: Option<Instant>) {
        match self {
            Self::Mark(mark) if deadline.is_none() => mark.sleep(),
            _ => {
                let sleeper = Arc::<Sleeper>::default();
                let _watch = self.watch(sleeper.clone().into());
                sleeper.sleep(deadline);
            }
        }
    }
}

type Advance<'a, T> = Box<dyn FnMut(Pace) -> Step<T> + Send + 'a>;

/// An operation under way. Await it on any executor, or [`wait`](Self::wait) for it.
///
/// Dropping it never waits, and is always safe. An operation that owns its memory goes on by
/// itself, and is best let go with [`detach`](Self::detach). One that borrows stops, and may leave its
/// destination partly written.
#[must_use = "an operation on borrowed memory does nothing until it is awaited or waited for"]
pub struct Pending<'a, T, E = Error> {
    origin: Origin,
    /// `None` once it has given its result.
    advance: Option<Advance<'a, Result<T, E>>>,
    watch: Option<Watch>,
    /// Whether it gets nowhere unless it is polled.
    needs_polling: bool,
}

impl<'a, T, E> Pending<'a, T, E> {
    pub(crate) fn new(
        origin: Origin,
        advance: impl FnMut(Pace) -> Step<Result<T, E>> + Send + 'a,
    ) -> Self {
        Self { origin, advance: Some(Box::new(advance)), watch: None, needs_polling: false }
    }

    pub(crate) fn needing_polls(self) -> Self {
        Self { needs_polling: true, ..self }
    }

    pub(crate) fn ready(origin: Origin, result: Result<T, E>) -> Self
    where
        Result<T, E>: Send + 'a,
    {
        let mut result = Some(result);
        Self::new(origin, move |_| {
            Step::Done(result.take().expect("a finished operation is not advanced"))
        })
    }

    /// The operation that `start` gives, or the error that kept it from starting.
    pub(crate) fn start(origin: Origin, start: impl FnOnce() -> Result<Self, E>) -> Self
    where
        Result<T, E>: Send + 'a,
    {
        start().unwrap_or_else(|error| Self::ready(origin, Err(error)))
    }

    /// Converts the result. The operation has let go of all that it held when `convert` runs.
    pub(crate) fn map<U, F>(
        mut self,
        convert: impl FnOnce(Result<T, E>) -> Result<U, F> + Send + 'a,
    ) -> Pending<'a, U, F>
    where
        Result<T, E>: 'a,
    {
        let (mut convert, needs_polling) = (Some(convert), self.needs_polling);
        let converting = Pending::new(self.origin, move |pace| {
            self.step(pace)
                .map(|result| convert.take().expect("a finished operation is not advanced")(result))
        });
        Pending { needs_polling, ..converting }
    }

    fn step(&mut self, pace: Pace) -> Step<Result<T, E>> {
        self.watch = None;
        let step = self.advance.as_mut().expect("the operation has already given its result")(pace);
        if let Step::Done(_) = step {
            self.advance = None;
        }
        step
    }

    /// Goes on until it is done, out of time, or held up for longer than a spin.
    fn run(&mut self, pace: Pace) -> Step<Result<T, E>> {
        loop {
            match self.step(pace) {
                Step::Wait(blocker) if !blocker.spin() => {
                    return Step::Wait(blocker);
                }
                done @ Step::Done(_) => return done,
                _ if pace.is_over() => return Step::Yield,
                _ => {}
            }
        }
    }

    fn block(&mut self, deadline: Option<Instant>) -> Option<Result<T, E>> {
        loop {
            // Even a wait whose time is up gets far enough to notice that it has finished.
            let pace = Pace(deadline.map(|deadline| deadline.max(Instant::now() + POLL_TIME)));
            match self.run(pace) {
                Step::Done(result) => return Some(result),
                _ if Pace(deadline).is_over() => return None,
                Step::Yield => {}
                Step::Wait(blocker) => blocker.sleep(deadline),
            }
        }
    }

    /// Blocks until it has finished.
    pub fn wait(mut self) -> Result<T, E> {
        self.block(None).expect("a wait with no deadline ends only with the result")
    }

    /// Blocks until it has finished, or gives `None` after `limit`. It can then be waited for again.
    ///
    /// # Panics
    /// If it has already given its result.
    pub fn try_wait(&mut self, limit: Duration) -> Option<Result<T, E>> {
        self.block(Instant::now().checked_add(limit))
    }

    /// Blocks until it has finished, or drops it after `limit` and fails with [`ErrorKind::TimedOut`].
    pub fn wait_timeout(mut self, limit: Duration) -> Result<T, Error>
    where
        E: Into<Error>,
    {
        match self.try_wait(limit) {
            Some(result) => result.map_err(Into::into),
            None => Err(self.origin.error(ErrorKind::TimedOut(limit))),
        }
    }
}

impl<T, E> Pending<'static, T, E> {
    /// Lets it finish by itself. An error that is known already, such as a bad argument, is returned.
    /// A later one goes to the stream's next `synchronize`.
    ///
    /// A transfer that borrows a `'static` slice cannot go on by itself, so this waits for it.
    pub fn detach(mut self) -> Result<(), E> {
        if self.needs_polling {
            return self.wait().map(drop);
        }
        match self.step(Pace(Some(Instant::now()))) {
            Step::Done(result) => result.map(drop),
            Step::Yield | Step::Wait(_) => Ok(()),
        }
    }
}

impl<T, E> Future for Pending<'_, T, E> {
    type Output = Result<T, E>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.run(Pace(Some(Instant::now() + POLL_TIME))) {
            Step::Done(result) => return Poll::Ready(result),
            Step::Yield => context.waker().wake_by_ref(),
            Step::Wait(blocker) => self.watch = blocker.watch(context.waker().clone()),
        }
        Poll::Pending
    }
}

impl<T, E> fmt::Debug for Pending<'_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pending({} on {})", self.origin.operation, self.origin.device)
    }
}

/// An error, with the host memory that the failed call had taken.
pub struct Failed<M> {
    /// What went wrong.
    pub error: Error,
    /// The memory. A failed read may have written part of it.
    pub memory: M,
}

impl<M> From<Failed<M>> for Error {
    fn from(failed: Failed<M>) -> Self {
        failed.error
    }
}

impl<M> fmt::Display for Failed<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<M> fmt::Debug for Failed<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<M> std::error::Error for Failed<M> {}
