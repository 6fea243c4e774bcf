//! The transfer engine, and the calls that start it.
//!
//! A transfer joins a [`HostSide`](host::HostSide) and some device regions, both laid out along one
//! line of bytes. The thread that polls it cuts that line into chunks and talks to the driver;
//! the crew helps it copy each chunk between the host side and a staging slot.

mod batch;
mod borrowed;
mod copier;
mod direct;
mod download;
mod file;
mod host;
mod host_layout;
mod job;
mod lanes;
mod link;
mod memory_kinds;
mod owned;
mod relay;
mod route;
mod settings;
mod small;
mod spans;
mod staging;
mod submission;
mod tensors;
mod upload;

pub use file::{FileRange, Progress};
pub use host_layout::HostLayout;
pub(crate) use job::{expect_zero, through_host};
pub(crate) use lanes::Lanes;
pub use memory_kinds::{Sink, Source};
pub use settings::TransferSettings;
pub(crate) use staging::{SlotRequest, Staging};
pub(crate) use upload::Until;

/// Which way a transfer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    Up,
    Down,
}
