//! Opening the device and a first upload, each in a new process.

use std::{process::Command, time::Instant};

use anyhow::{Result, ensure};
use cudarc::driver::CudaContext;
use tensorlift::Device;
use tensorlift_cli::bench::{Row, median, random_bytes};

const BYTES: usize = 256 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Contender {
    Tensorlift,
    Cudarc,
    /// The limit: a context, and no upload.
    Context,
}

pub fn run_child(contender: Contender) -> Result<()> {
    let data = random_bytes(BYTES);
    let start = Instant::now();
    let (time, back) = match contender {
        Contender::Tensorlift => {
            let stream = Device::open("cuda:0")?.default_stream();
            let buffer = stream.upload_slice(&data).wait()?;
            (start.elapsed(), Some(stream.download(&buffer).wait()?))
        }
        Contender::Cudarc => {
            let stream = CudaContext::new(0)?.default_stream();
            let slice = stream.clone_htod(&data)?;
            stream.synchronize()?;
            (start.elapsed(), Some(stream.clone_dtoh(&slice)?))
        }
        Contender::Context => CudaContext::new(0).map(|_context| (start.elapsed(), None))?,
    };
    ensure!(back.is_none_or(|back| back == data), "the bytes differ");
    println!("{}", time.as_secs_f64());
    Ok(())
}

pub fn measure(runs: usize) -> Result<Row> {
    let mut samples: [Vec<f64>; 3] = Default::default();
    for _ in 0..runs {
        for (contender, samples) in
            ["tensorlift", "cudarc", "context"].into_iter().zip(&mut samples)
        {
            let child =
                Command::new(std::env::current_exe()?).args(["--child", contender]).output()?;
            ensure!(
                child.status.success(),
                "{contender}: {}",
                String::from_utf8_lossy(&child.stderr)
            );
            samples.push(String::from_utf8(child.stdout)?.trim().parse()?);
        }
    }
    Ok(Row::new(
        "open and first upload 256 MiB",
        "cuda:0",
        BYTES,
        "cudarc",
        samples.map(|mut samples| median(&mut samples)),
    ))
}
