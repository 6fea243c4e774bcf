//! Data on any accelerator, and back, at the speed of the link.
//!
//! ```
//! use tensorlift::Device;
//!
//! let stream = Device::open("auto")?.stream()?;
//! let samples = vec![0.5f32; 1 << 20];
//!
//! let on_device = stream.upload(&samples).wait()?;
//! let back = pollster::block_on(async { stream.download(&on_device).await })?;
//! assert_eq!(back, samples);
//! # Ok::<(), tensorlift::Error>(())
//! ```
//!
//! - **One API.** Whatever takes time returns a [`Pending`]. Await it on any executor, or call
//!   [`wait`](Pending::wait).
//! - **Safe to cancel.** Dropping or leaking a [`Pending`] never lets a device touch freed memory.
//! - **Ordered for you.** A [`Buffer`] knows which work uses it, so any [`Stream`] on any thread may.
//! - **Ordinary memory is fast.** Several threads stage slices, `Vec`s and files through pinned
//!   memory while earlier chunks cross the link.
//! - **Driver only.** Nothing is needed to build, and drivers load at run time.

mod buffer;
mod checkpoint;
mod copy;
mod device;
mod event;
mod fill;
mod host_buffer;
mod memory;
mod order;
mod pending;
mod raw;
mod registry;
mod stream;
mod transfer;

pub use buffer::Buffer;
pub use bytemuck::Pod;
pub use checkpoint::{Checkpoint, CheckpointEntry};
pub use device::{Device, MemoryInfo};
pub use event::Event;
pub use host_buffer::HostBuffer;
pub use memory::{Pool, PoolStats};
pub use pending::{Failed, Pending};
pub use raw::{BufferUse, RawScope};
pub use registry::{BackendStatus, backends};
pub use stream::{Gate, Stream, StreamId};
pub use tensorlift_core::{DeviceId, Error, ErrorKind, Result};
pub use tensorlift_hal::{DeviceInfo, DeviceKind, Priority};
pub use transfer::{FileRange, Progress, Sink, Source, TransferSettings};
