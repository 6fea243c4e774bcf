//! Runs NVIDIA's assembler.

use std::{fs, process::Command};

use tensorlift_kernel::{Kernel, ptx};

const CAPABILITIES: [(u32, u32); 5] = [(5, 0), (7, 5), (8, 0), (8, 9), (9, 0)];

/// Panics unless `ptxas` takes the kernel for each generation of devices, with no warning, and
/// keeps its values in registers.
pub fn assemble(kernel: &Kernel) {
    let name = kernel.name();
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("kernel.ptx");
    for (major, minor) in CAPABILITIES {
        fs::write(&source, ptx::print(kernel, (major, minor))).unwrap();
        let output = Command::new("ptxas")
            .arg(format!("-arch=sm_{major}{minor}"))
            .args(["--warn-on-spills", "--warning-as-error", "-o"])
            .args([&folder.path().join("kernel.cubin"), &source])
            .output()
            .expect("ptxas must be on PATH");
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{name} for sm_{major}{minor}:\n{log}");
    }
}
