use std::fmt;

use tensorlift_core::DeviceId;

/// What sort of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host processor.
    Cpu,
    /// A GPU that shares the host's memory.
    IntegratedGpu,
    /// A GPU with memory of its own.
    DiscreteGpu,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::IntegratedGpu => "integrated gpu",
            Self::DiscreteGpu => "discrete gpu",
        })
    }
}

/// The fixed facts about a device. What its driver does not report is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that opens it.
    pub id: DeviceId,
    /// The maker's name for it.
    pub name: String,
    /// What sort of hardware it is.
    pub kind: DeviceKind,
    /// The version of its driver.
    pub driver_version: Option<String>,
    /// Its memory in bytes. For the CPU, no more than a container allows.
    pub total_memory: usize,
    /// Its cores or multiprocessors.
    pub compute_units: Option<u32>,
    /// CUDA's major and minor compute capability.
    pub compute_capability: Option<(u32, u32)>,
    /// The most threads in one block.
    pub max_threads_per_block: Option<u32>,
    /// The largest block along x, y and z.
    pub max_block_size: Option<[u32; 3]>,
    /// The largest grid along x, y and z, in blocks.
    pub max_grid_size: Option<[u32; 3]>,
    /// The bytes of shared memory that a block gets without asking for more.
    pub shared_memory_per_block: Option<usize>,
    /// The threads that run in lockstep.
    pub warp_size: Option<u32>,
    /// Whether it has `f64` instructions.
    pub supports_f64: Option<bool>,
    /// Whether it has `f16` instructions.
    pub supports_f16: Option<bool>,
    /// Whether it has tensor cores.
    pub has_tensor_cores: Option<bool>,
}

impl DeviceInfo {
    /// The facts that every device has. A back end sets the others that it knows.
    pub fn new(id: DeviceId, name: String, kind: DeviceKind, total_memory: usize) -> Self {
        Self {
            id,
            name,
            kind,
            driver_version: None,
            total_memory,
            compute_units: None,
            compute_capability: None,
            max_threads_per_block: None,
            max_block_size: None,
            max_grid_size: None,
            shared_memory_per_block: None,
            warp_size: None,
            supports_f64: None,
            supports_f16: None,
            has_tensor_cores: None,
        }
    }
}
