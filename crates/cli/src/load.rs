//! `tensorlift load`

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tensorlift::{Buffer, Checkpoint, Device, Progress, Stream};

const REDRAW: Duration = Duration::from_millis(50);
/// How much of a tensor is compared at a time.
const VERIFY_BYTES: usize = 16 << 20;

/// What was loaded, and how fast.
#[derive(Serialize)]
pub struct Loaded {
    device: String,
    tensors: usize,
    bytes: usize,
    /// From allocating to the last byte's arrival. Opening the device and verifying are left out.
    seconds: f64,
    gb_per_second: f64,
    verified: bool,
}

/// Loads a file onto a device, with a progress bar if standard error is a terminal.
pub fn load(path: &Path, device: &str, verify: bool) -> Result<Loaded> {
    let checkpoint = Checkpoint::open(path)?;
    let stream = Device::open(device)?.default_stream();
    let (bytes, progress) = (checkpoint.byte_len(), Progress::default());

    let bar = progress_bar("loading", bytes)?;
    let start = Instant::now();
    let mut loading = checkpoint.load_with_progress(&stream, &progress);
    let tensors = loop {
        match loading.try_wait(REDRAW) {
            Some(tensors) => break tensors?,
            None => bar.set_position(progress.bytes() as u64),
        }
    };
    let seconds = start.elapsed().as_secs_f64();
    drop(bar);

    if verify {
        compare(path, &checkpoint, &tensors, &stream)?;
    }
    let gb_per_second = bytes as f64 / 1e9 / seconds;
    Ok(Loaded {
        device: stream.device().to_string(),
        tensors: tensors.len(),
        bytes,
        seconds,
        gb_per_second,
        verified: verify,
    })
}

/// Reads the file afresh, by plain reads that share nothing with the load.
fn compare(
    path: &Path,
    checkpoint: &Checkpoint,
    tensors: &BTreeMap<String, Buffer<u8>>,
    stream: &Stream,
) -> Result<()> {
    let bar = progress_bar("verifying", checkpoint.byte_len())?;
    let mut file = File::open(path)?;
    let (mut in_file, mut on_device) = (vec![0; VERIFY_BYTES], vec![0; VERIFY_BYTES]);
    for entry in checkpoint.entries() {
        file.seek(SeekFrom::Start(entry.offset))?;
        for piece in tensorlift_core::crew::pieces(0..entry.byte_len, VERIFY_BYTES) {
            let (in_file, on_device) = (&mut in_file[..piece.len()], &mut on_device[..piece.len()]);
            file.read_exact(in_file)?;
            stream.read(&tensors[&entry.name].slice(piece.clone())?, on_device).wait()?;
            ensure!(
                in_file == on_device,
                "tensor {:?} differs from the file within bytes {piece:?}",
                entry.name
            );
            bar.inc(piece.len() as u64);
        }
    }
    Ok(())
}

fn progress_bar(task: &'static str, bytes: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template(
        "{msg:9} {wide_bar} {bytes}/{total_bytes} {decimal_bytes_per_sec}",
    )?;
    Ok(ProgressBar::new(bytes as u64)
        .with_style(style)
        .with_message(task)
        .with_finish(ProgressFinish::AndClear))
}

impl fmt::Display for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, tensors, seconds, gb_per_second, .. } = self;
        let (size, plural) = (HumanBytes(self.bytes as u64), if *tensors == 1 { "" } else { "s" });
        write!(
            f,
            "loaded {tensors} tensor{plural}, {size}, onto {device} in {seconds:.3} s ({gb_per_second:.1} GB/s)"
        )?;
        if self.verified {
            f.write_str("\nverified: every tensor matches the file")?;
        }
        Ok(())
    }
}
