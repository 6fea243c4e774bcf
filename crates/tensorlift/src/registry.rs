//! The built-in back ends, and finding their devices by name.

use parking_lot::Mutex;
use tensorlift_core::{DeviceId, Error, ErrorKind, Result};
use tensorlift_hal::{Backend, DeviceInfo};

use crate::Device;

/// Best last.
const BACKENDS: &[&dyn Backend] = &[
    &tensorlift_hal::cpu::Cpu,
    #[cfg(feature = "cuda")]
    &tensorlift_hal::cuda::Cuda,
];

/// A back end, with its devices or the reason why it has none.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackendStatus {
    /// The first half of its devices' ids, such as `cuda`.
    pub name: &'static str,
    /// Its devices.
    pub devices: Result<Vec<DeviceInfo>>,
}

/// Every back end of this build. Loads their drivers, but opens no device.
pub fn backends() -> Vec<BackendStatus> {
    let status = |backend: &&dyn Backend| BackendStatus {
        name: backend.name(),
        devices: backend.enumerate().map_err(|kind| Error::new("list devices", kind)),
    };
    BACKENDS.iter().map(status).collect()
}

pub(crate) fn open(name: &str) -> Result<Device> {
    if name == "auto" {
        let has_devices =
            |backend: &&&dyn Backend| backend.enumerate().is_ok_and(|devices| !devices.is_empty());
        return open_shared(*BACKENDS.iter().rev().find(has_devices).unwrap_or(&BACKENDS[0]), 0);
    }
    let (backend, index) = name.split_once(':').unwrap_or((name, "0"));
    match (BACKENDS.iter().find(|known| known.name() == backend), index.parse()) {
        (Some(backend), Ok(index)) => open_shared(*backend, index),
        _ => {
            let numbered: String =
                BACKENDS[1..].iter().map(|known| format!(", {}:N", known.name())).collect();
            let expected = format!("cpu{numbered} or auto");
            Err(Error::new("open", ErrorKind::BadDeviceName { name: name.into(), expected }))
        }
    }
}

/// A device is opened once and kept, since a context takes hundreds of milliseconds to make.
fn open_shared(backend: &dyn Backend, index: usize) -> Result<Device> {
    static OPEN: Mutex<Vec<Device>> = Mutex::new(Vec::new());
    let id = DeviceId { backend: backend.name(), index };
    let mut open = OPEN.lock();
    if let Some(device) = open.iter().find(|device| device.id() == id) {
        return Ok(device.clone());
    }
    let device = Device::from_backend(backend, index)?;
    open.push(device.clone());
    Ok(device)
}
