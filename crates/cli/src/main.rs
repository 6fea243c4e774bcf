//! The `tensorlift` command.

use std::{io, path::PathBuf, process::ExitCode};

use clap::Parser;
use tensorlift::{Device, Float, FloatType, TensorKind};
use tensorlift_cli::{bench, devices, load, output};

/// Puts data on any accelerator, and gets it back, at the speed of the link.
#[derive(Parser)]
#[command(name = "tensorlift", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the devices, and say why a back end has none
    Devices,
    /// Load a safetensors file onto a device
    Load {
        /// The file
        path: PathBuf,
        #[command(flatten)]
        target: Target,
        /// Convert the float tensors to f64, f32, f16, bf16, f8e4m3 or f8e5m2
        #[arg(long, value_name = "T", value_parser = float_type)]
        dtype: Option<FloatType>,
        /// Read every tensor back and compare it with the file
        #[arg(long)]
        verify: bool,
    },
    /// Time transfers beside the plain driver call and the hardware's limit
    Bench {
        #[command(flatten)]
        target: Target,
        /// Run only the cases whose name contains this text
        #[arg(long, value_name = "TEXT")]
        only: Option<String>,
    },
}

#[derive(clap::Args)]
struct Target {
    /// cpu, cuda:N, or auto for the best one present
    #[arg(long, default_value = "auto")]
    device: String,
}

fn float_type(name: &str) -> Result<FloatType, &'static str> {
    name.parse().ok().and_then(Float::narrow).ok_or("use f64, f32, f16, bf16, f8e4m3 or f8e5m2")
}

fn run(Arguments { command, json }: Arguments) -> anyhow::Result<()> {
    match command {
        Command::Devices => output::print(&devices::survey(), json),
        Command::Load { path, target, dtype, verify } => {
            output::print(&load::load(&path, &target.device, dtype, verify)?, json)
        }
        Command::Bench { target, only } => {
            let device = Device::open(&target.device)?;
            let plan = bench::Plan {
                only: only.unwrap_or_default(),
                largest: 256 << 20,
                thorough: false,
                peer: None,
            };
            output::print(&bench::run(&device, plan)?, json)
        }
    }
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
