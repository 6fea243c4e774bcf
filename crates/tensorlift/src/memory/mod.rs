//! Pools of device and pinned memory, and the allocations taken from them.

mod allocation;
mod arena;
mod pool;

pub(crate) use allocation::{Allocation, Region, Release, byte_size};
pub(crate) use pool::Cache;
pub use pool::{Pool, PoolStats};
