//! Checked loads and stores.

use super::{
    Argument, arithmetic,
    machine::{Machine, Thread},
};
use crate::ir::{Id, Memory, Place, VECTOR_BYTES};

/// Bytes that are in bounds and aligned.
enum Target {
    Global(*mut u8),
    Shared { array: usize, offset: usize },
}

impl Machine<'_> {
    pub fn load(&mut self, place: Place, lanes: &[Id], active: &[Thread]) -> Result<(), String> {
        let dtype = self.function.dtypes[lanes[0]];
        let (size, len) = (dtype.size(), dtype.size() * lanes.len());
        for &lane in lanes {
            self.register(lane);
        }
        for &thread in active {
            let failed = |reason| describe("load from", place, thread, reason);
            let mut bytes = [0; VECTOR_BYTES];
            match self.locate(place, thread, size, len).map_err(failed)? {
                // SAFETY: `locate` found `len` bytes within a buffer, which `Machine::new` demands
                // to be readable, and the builder keeps `len` within a vector.
                Target::Global(start) => unsafe { start.copy_to(bytes.as_mut_ptr(), len) },
                Target::Shared { array, offset } => {
                    self.shared[array].read(thread, offset, &mut bytes[..len]).map_err(failed)?;
                }
            }
            let vector = u128::from_le_bytes(bytes);
            for (position, &lane) in lanes.iter().enumerate() {
                let bits = (vector >> (8 * size * position)) as u64;
                self.registers[lane][usize::from(thread)] = arithmetic::normalise(bits, dtype);
            }
        }
        Ok(())
    }

    pub fn store(&mut self, place: Place, lanes: &[Id], active: &[Thread]) -> Result<(), String> {
        let size = self.function.dtypes[lanes[0]].size();
        let len = size * lanes.len();
        for &thread in active {
            let failed = |reason| describe("store to", place, thread, reason);
            let append = |vector, &lane| vector << (8 * size) | u128::from(self.bits(lane, thread));
            let bytes = lanes.iter().rfold(0u128, append).to_le_bytes();
            match self.locate(place, thread, size, len).map_err(failed)? {
                // SAFETY: as in `load`. The builder allows stores only to writable parameters,
                // whose buffers `Machine::new` demands to be writable.
                Target::Global(start) => unsafe { start.copy_from(bytes.as_ptr(), len) },
                Target::Shared { array, offset } => {
                    self.shared[array].write(thread, offset, &bytes[..len]).map_err(failed)?;
                }
            }
        }
        Ok(())
    }

    pub fn atomic_max(&self, place: Place, value: Id, active: &[Thread]) -> Result<(), String> {
        for &thread in active {
            let failed = |reason| describe("atomic_max on", place, thread, reason);
            let Target::Global(start) = self.locate(place, thread, 4, 4).map_err(failed)? else {
                unreachable!("the builder allows atomics only on buffers");
            };
            // SAFETY: as in `store`, and `locate` found the word aligned.
            let word = unsafe { &mut *start.cast::<u32>() };
            *word = (*word).max(self.bits(value, thread) as u32);
        }
        Ok(())
    }

    /// Where `thread` accesses `len` bytes, when the index counts elements of `size` bytes.
    #[inline]
    fn locate(
        &self,
        place: Place,
        thread: Thread,
        size: usize,
        len: usize,
    ) -> Result<Target, String> {
        let offset = self.integer(place.index, thread) * size as i128;
        let check = |address: usize, bytes: usize| {
            if offset < 0 || offset + len as i128 > bytes as i128 {
                Err(format!("{len} bytes at offset {offset} are out of bounds of its {bytes}"))
            } else if address.wrapping_add(offset as usize) & (len - 1) != 0 {
                Err(format!("{len} bytes at offset {offset} from {address:#x} are misaligned"))
            } else {
                Ok(offset as usize)
            }
        };
        let array = match place.memory {
            Memory::Buffer(slot) => {
                let Argument::Buffer { start, bytes } = self.argument(slot, thread)? else {
                    unreachable!("arguments are of their parameter's kind");
                };
                return Ok(Target::Global(start.wrapping_add(check(start.addr(), bytes)?)));
            }
            Memory::Shared(array) => array,
            Memory::DynamicShared => self.shared.len() - 1,
        };
        Ok(Target::Shared { array, offset: check(0, self.shared[array].len())? })
    }
}

#[cold]
fn describe(access: &str, place: Place, thread: Thread, reason: String) -> String {
    let memory = match place.memory {
        Memory::Buffer(slot) => format!("parameter {}", slot.param),
        Memory::Shared(array) => format!("shared array {array}"),
        Memory::DynamicShared => "the dynamic shared array".into(),
    };
    format!("thread {thread}: {access} {memory}: {reason}")
}
