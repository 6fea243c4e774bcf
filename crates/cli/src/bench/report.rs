use std::{fmt, time::Duration};

use serde::Serialize;

use crate::output::{or_dash, table};

/// One case's times.
#[derive(Serialize)]
pub struct Row {
    /// What was done.
    pub case: String,
    /// Where.
    pub device: String,
    /// The bytes that one run moves.
    pub bytes: usize,
    /// tensorlift's time.
    pub seconds: f64,
    /// What it is compared with.
    pub peer: &'static str,
    /// That one's time.
    pub peer_seconds: f64,
    /// The least time that the hardware needs.
    pub limit_seconds: f64,
    /// tensorlift's processor time, over all threads, for each 10⁹ bytes.
    pub cpu_seconds_per_gb: Option<f64>,
    /// The peer's.
    pub peer_cpu_seconds_per_gb: Option<f64>,
}

/// The rows of one run.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Report {
    /// The device, in words.
    #[serde(skip)]
    pub title: String,
    /// In the order in which they ran.
    pub rows: Vec<Row>,
}

impl Row {
    /// A row with the times of tensorlift, the peer and the limit, and no processor times.
    pub fn new(
        case: &str,
        device: &str,
        bytes: usize,
        peer: &'static str,
        [seconds, peer_seconds, limit_seconds]: [f64; 3],
    ) -> Self {
        let (case, device) = (case.into(), device.into());
        Self {
            case,
            device,
            bytes,
            seconds,
            peer,
            peer_seconds,
            limit_seconds,
            cpu_seconds_per_gb: None,
            peer_cpu_seconds_per_gb: None,
        }
    }

    fn cells(&self) -> Vec<String> {
        let time = |seconds| format!("{:.2?}", Duration::from_secs_f64(seconds));
        let cpu = |seconds: Option<f64>| or_dash(seconds.map(|seconds| format!("{seconds:.2}")));
        vec![
            self.case.clone(),
            self.peer.into(),
            time(self.seconds),
            or_dash(
                (self.bytes > 0).then(|| format!("{:.1}", self.bytes as f64 / 1e9 / self.seconds)),
            ),
            time(self.peer_seconds),
            format!("{:.2}x", self.peer_seconds / self.seconds),
            time(self.limit_seconds),
            format!("{:.0}%", 100.0 * self.limit_seconds / self.seconds),
            cpu(self.cpu_seconds_per_gb),
            cpu(self.peer_cpu_seconds_per_gb),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = [
            "case",
            "peer",
            "tensorlift",
            "GB/s",
            "peer",
            "speed-up",
            "limit",
            "of limit",
            "CPU s/GB",
            "peer's",
        ];
        write!(f, "{}\n\n{}", self.title, table(&header, 2, self.rows.iter().map(Row::cells)))
    }
}
