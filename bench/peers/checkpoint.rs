//! Small uploads on one stream while a checkpoint loads on another.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use tensorlift::{Checkpoint, Device};
use tensorlift_cli::bench::{Row, p99_while, random_bytes};

use crate::cudarc_peer::Cudarc;

const TIME: Duration = Duration::from_secs(2);

/// The limit comes from the row of `earlier` that timed the small copy on an idle link.
pub fn measure(device: &Device, path: &Path, earlier: &[Row]) -> Result<Row> {
    let idle = earlier
        .iter()
        .find(|row| row.case.starts_with("p99"))
        .context("--checkpoint needs the p99 case")?;
    let (checkpoint, probe) = (Checkpoint::open(path)?, random_bytes(idle.bytes));
    let (loader, other) = (device.stream()?, device.stream()?);
    let to = other.zeros(probe.len())?;
    let ours = p99_while(
        TIME,
        || Ok(checkpoint.load(&loader).wait().map(drop)?),
        || Ok(other.write(&to, &probe).wait()?),
    )?;
    ensure!(other.download(&to).wait()? == probe, "the bytes differ");

    let whole = fs::read(path)?;
    let (mut loader, mut other) =
        (Cudarc::boxed(device, whole.len())?, Cudarc::boxed(device, probe.len())?);
    let theirs = p99_while(TIME, || loader.write(0, &whole), || other.write(0, &probe))?;
    let case =
        format!("p99 of upload 4 KiB during a {:.1} GB load", checkpoint.byte_len() as f64 / 1e9);
    Ok(Row::new(&case, &idle.device, probe.len(), "cudarc", [ours, theirs, idle.limit_seconds]))
}
