use std::{mem::MaybeUninit, ptr::NonNull};

use memmap2::{MmapMut, MmapRaw};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tensorlift_core::{crew, pages};

use crate::{ErrorKind, Memory, Result};

/// The system grants any mapping and kills the process when it is used, so requests from this
/// size up are first checked against what is free.
const CHECKED_FROM: usize = 16 << 20;

/// A range of host memory, as the back ends allocate and pin it.
pub struct HostMemory {
    start: NonNull<u8>,
    /// `None` for memory that a caller owns.
    _mapping: Option<MmapRaw>,
}

// SAFETY: it only hands out the address; those who use the address order their accesses.
unsafe impl Send for HostMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    /// The host's total and available bytes, within the limit of this process's container.
    pub fn total_and_available() -> Result<(usize, usize)> {
        let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(memory).map_err(|error| {
            ErrorKind::BackendUnavailable { backend: "cpu", reason: error.to_string() }
        })?;
        let (mut total, mut available) = (system.total_memory(), system.available_memory());
        if let Some(container) = system.cgroup_limits() {
            total = total.min(container.total_memory);
            // A container's own figure for free memory counts the page cache as taken.
            available = available.min(total.saturating_sub(container.rss));
        }
        let clamp = |bytes| usize::try_from(bytes).unwrap_or(usize::MAX);
        Ok((clamp(total), clamp(available)))
    }

    /// Refuses a request that the host cannot back.
    pub fn check_room(bytes: usize) -> Result<()> {
        if bytes >= CHECKED_FROM {
            let (_, available) = Self::total_and_available()?;
            if bytes > available {
                return Err(ErrorKind::OutOfMemory {
                    requested: bytes,
                    available: Some(available),
                });
            }
        }
        Ok(())
    }

    /// Maps zeroed memory, on huge pages where the system allows. `populate` faults it in now.
    pub fn allocate(bytes: usize, populate: bool) -> Result<Self> {
        Self::check_room(bytes)?;
        let slack = if bytes >= pages::HUGE { pages::HUGE } else { 0 };
        let mapping = MmapRaw::from(
            MmapMut::map_anon(bytes.saturating_add(slack))
                .map_err(|_| ErrorKind::OutOfMemory { requested: bytes, available: None })?,
        );
        let skip = if slack > 0 { mapping.as_ptr().align_offset(pages::HUGE) } else { 0 };
        // SAFETY: `skip + bytes` is within the mapping, which nothing else refers to yet.
        let memory: &mut [MaybeUninit<u8>] =
            unsafe { std::slice::from_raw_parts_mut(mapping.as_mut_ptr().add(skip).cast(), bytes) };
        pages::prefer_huge(memory);
        if populate {
            pages::populate(memory, crew::cores());
        }
        Ok(Self { start: NonNull::from(memory).cast(), _mapping: Some(mapping) })
    }

    /// Stands for memory that someone else owns.
    pub fn borrowed(start: NonNull<u8>) -> Self {
        Self { start, _mapping: None }
    }

    /// The first byte.
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Memory for HostMemory {
    fn handle(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        Some(self.start)
    }
}
