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
use tensorlift::{Checkpoint, DType, Device, FloatType, HostLayout, Progress, Tensor};
use tensorlift_core::{cast::cast_bits, crew::pieces};

const REDRAW: Duration = Duration::from_millis(50);
/// How many elements are compared at a time.
const VERIFY_LEN: usize = 4 << 20;

/// What was loaded, and how fast.
#[derive(Serialize)]
pub struct Loaded {
    device: String,
    tensors: usize,
    /// In the file.
    bytes: usize,
    /// From allocating to the last byte's arrival. Opening the device and verifying are left out.
    seconds: f64,
    gb_per_second: f64,
    verified: bool,
}

/// Loads a file onto a device, with a progress bar if standard error is a terminal.
pub fn load(
    path: &Path,
    device: &str,
    floats_as: Option<FloatType>,
    verify: bool,
) -> Result<Loaded> {
    let progress = Progress::default();
    let mut checkpoint = Checkpoint::open(path)?.with_progress(&progress);
    if let Some(dtype) = floats_as {
        checkpoint = checkpoint.with_floats_as(dtype);
    }
    let stream = Device::open(device)?.default_stream();
    let bytes = checkpoint.byte_len();

    let bar = progress_bar("loading", bytes)?;
    let start = Instant::now();
    let mut loading = checkpoint.load(&stream);
    let tensors = loop {
        match loading.try_wait(REDRAW) {
            Some(tensors) => break tensors?,
            None => bar.set_position(progress.bytes() as u64),
        }
    };
    let seconds = start.elapsed().as_secs_f64();
    drop(bar);

    if verify {
        compare(path, &checkpoint, &tensors)?;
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
fn compare(path: &Path, checkpoint: &Checkpoint, tensors: &BTreeMap<String, Tensor>) -> Result<()> {
    let bar = progress_bar("verifying", checkpoint.byte_len())?;
    let mut file = File::open(path)?;
    let (mut in_file, mut on_device) = (Vec::new(), Vec::new());
    for entry in checkpoint.entries() {
        file.seek(SeekFrom::Start(entry.offset))?;
        let tensor = &tensors[&entry.name];
        for piece in pieces(0..tensor.len(), VERIFY_LEN) {
            in_file.resize(piece.len() * entry.dtype.size(), 0);
            on_device.resize(piece.len() * tensor.dtype().size(), 0);
            file.read_exact(&mut in_file)?;
            // Seen as plain bits, a bool's byte comes back as it is.
            let part = tensor
                .reshape([tensor.len()])?
                .slice(0, piece.clone())?
                .bitcast(tensor.dtype().bits())?;
            part.read_bytes(&mut on_device, &HostLayout::dense(part.dtype(), [piece.len()]))
                .wait()?;
            ensure!(
                agree(&in_file, entry.dtype, &on_device, tensor.dtype()),
                "tensor {:?} differs from the file within elements {piece:?}",
                entry.name
            );
            bar.inc(in_file.len() as u64);
        }
    }
    Ok(())
}

/// Whether `loaded` is `stored`, cast one element at a time by the reference conversion.
fn agree(stored: &[u8], from: DType, loaded: &[u8], to: DType) -> bool {
    if from == to {
        return stored == loaded;
    }
    let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let is_nan = |bits| f64::from_bits(cast_bits(bits, to, DType::F64)).is_nan();
    stored.chunks(from.size()).zip(loaded.chunks(to.size())).all(|(stored, loaded)| {
        let (expected, actual) = (cast_bits(bits(stored), from, to), bits(loaded));
        expected == actual || is_nan(expected) && is_nan(actual)
    })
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
