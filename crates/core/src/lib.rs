//! The parts of tensorlift that need no device: errors, host threads and host copies.
//!
//! Applications use the `tensorlift` crate, which re-exports what they need from here.

pub mod chores;
pub mod crew;
mod device_id;
mod error;
pub mod host_copy;
pub mod pages;
pub mod spin;

pub use device_id::DeviceId;
pub use error::{Error, ErrorKind, Origin, Result};

/// TEMPORARY tuning knob.
#[macro_export]
macro_rules! knob {
    ($name:literal, $default:expr) => {{
        static V: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        *V.get_or_init(|| std::env::var($name).map_or($default, |v| v.parse().unwrap()))
    }};
}
