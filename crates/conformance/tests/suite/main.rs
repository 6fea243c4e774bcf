//! Runs the suite on every device found, or on exactly those that `TENSORLIFT_TEST_DEVICES` lists.

mod cuda;
mod simulated;

use tensorlift::Device;
use tensorlift_conformance::{Subject, run};
use tensorlift_hal::{
    Rules,
    cpu::Cpu,
    cuda::Cuda,
    sim::{Sim, SimOptions},
};

fn main() {
    cuda::run_child_if_asked();
    let names: Vec<String> = match std::env::var("TENSORLIFT_TEST_DEVICES") {
        Ok(list) => list.split(',').map(String::from).collect(),
        Err(_) => {
            Device::list().iter().map(|info| info.id.to_string()).chain(["sim".into()]).collect()
        }
    };
    let mut trials = Vec::new();
    for name in &names {
        if name == "sim" {
            let rules = Rules { splittable: false, queue_depth: 3, ..SimOptions::default().rules };
            let strict = SimOptions { rules, peer_to_peer: false, ..SimOptions::default() };
            trials.extend(Subject::new("sim", Sim::default(), 0).trials());
            trials.extend(Subject::new("sim-strict", Sim::new(strict), 0).trials());
            trials.extend(simulated::trials());
            continue;
        }
        let device = Device::open(name).unwrap_or_else(|error| panic!("{error}"));
        eprintln!("testing {device:?}");
        match device.id().backend {
            "cpu" => trials.extend(Subject::new(name, Cpu, 0).trials()),
            "cuda" => {
                trials.extend(Subject::new(name, Cuda, device.id().index).trials());
                trials.extend(cuda::trials(name));
            }
            other => panic!("the suite does not know the {other} back end"),
        }
    }
    run(trials);
}
