//! How times are taken.

use std::{
    any::Any,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use cpu_time::ProcessTime;

/// The contenders take turns this often, so that a slow spell of the machine hits all of them.
const ROUNDS: usize = 3;
const ROUND_TIME: Duration = Duration::from_millis(20);
/// Long enough for every worker to fall asleep.
const IDLE_TIME: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Who {
    Tensorlift,
    Peer,
    Limit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rhythm {
    BackToBack,
    AfterIdle,
}

/// What one run made. It is dropped off the clock.
pub(super) type Made = Option<Box<dyn Any>>;

#[derive(Clone, Copy, Default)]
pub(super) struct Timing {
    /// The median.
    pub seconds: f64,
    /// The mean, over all threads, of a run and of dropping what it made.
    pub cpu_seconds: f64,
}

impl Timing {
    /// The share of each of `times` operations in a run.
    pub fn each_of(self, times: usize) -> Self {
        Self { seconds: self.seconds / times as f64, cpu_seconds: self.cpu_seconds / times as f64 }
    }
}

/// The middle sample.
pub fn median(samples: &mut [f64]) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Times `run` for each contender, after one run to warm up.
pub(super) fn contest(
    rhythm: Rhythm,
    mut run: impl FnMut(Who) -> Result<Made>,
) -> Result<[Timing; 3]> {
    let mut results: [(Vec<f64>, Duration); 3] = Default::default();
    for round in 0..ROUNDS {
        for (who, (samples, cpu_time)) in
            [Who::Tensorlift, Who::Peer, Who::Limit].into_iter().zip(&mut results)
        {
            if round == 0 {
                run(who)?;
            }
            let (round_start, cpu_start) = (Instant::now(), ProcessTime::now());
            while round_start.elapsed() < ROUND_TIME || samples.len() <= round {
                if rhythm == Rhythm::AfterIdle {
                    thread::sleep(IDLE_TIME);
                }
                let start = Instant::now();
                let _made = run(who)?;
                samples.push(start.elapsed().as_secs_f64());
            }
            *cpu_time += cpu_start.elapsed();
        }
    }
    Ok(results.map(|(mut samples, cpu_time)| Timing {
        seconds: median(&mut samples),
        cpu_seconds: cpu_time.as_secs_f64() / samples.len() as f64,
    }))
}

/// The 99th percentile of `probe`'s time, while another thread repeats `load` for at least `time`.
pub fn p99_while(
    time: Duration,
    mut load: impl FnMut() -> Result<()> + Send,
    mut probe: impl FnMut() -> Result<()>,
) -> Result<f64> {
    let (start, failed) = (Instant::now(), AtomicBool::new(false));
    thread::scope(|scope| {
        let loading = scope.spawn(|| {
            while start.elapsed() < time && !failed.load(Relaxed) {
                load()?;
            }
            anyhow::Ok(())
        });
        let mut samples = Vec::new();
        while samples.is_empty() || !loading.is_finished() {
            thread::sleep(Duration::from_micros(100));
            let start = Instant::now();
            probe().inspect_err(|_| failed.store(true, Relaxed))?;
            samples.push(start.elapsed().as_secs_f64());
        }
        loading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        samples.sort_by(f64::total_cmp);
        Ok(samples[samples.len() * 99 / 100])
    })
}
