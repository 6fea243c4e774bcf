//! Runs a kernel on the host, and reports what a GPU would let pass in silence.
//!
//! Blocks run one after another. Each statement runs for all the threads of a block at once.

mod access;
mod arithmetic;
mod machine;
mod shared;

use machine::Machine;

use crate::{Kernel, LaunchSize, Param, casts::NativeCasts};

/// One entry in the flat list of a launch's arguments.
#[derive(Clone, Copy, Debug)]
pub enum Argument {
    /// Host memory that stands for a buffer.
    Buffer {
        /// Its first byte.
        start: *mut u8,
        /// Its length.
        bytes: usize,
    },
    /// A number, in the low bits.
    Scalar(u64),
}

/// Runs `kernel` to its end on this thread.
///
/// # Errors
/// The arguments or sizes do not suit the kernel, or a thread does one of these, after which the
/// buffers are partly written:
/// - an access out of bounds, or at an address that is not a multiple of its size;
/// - a barrier that only some threads of a block reach;
/// - a read of shared memory that nothing wrote;
/// - a race: two threads use a shared byte with no barrier between, and one of them changes it;
/// - a loop with a step that is not positive.
///
/// # Safety
/// Each buffer is valid for reads of `bytes` initialised bytes, and for writes if its parameter is
/// writable. During the call nothing else writes what the kernel reads, or uses what it writes.
pub unsafe fn run(
    kernel: &Kernel,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared_bytes: usize,
    arguments: &[Argument],
) -> Result<(), String> {
    let size = LaunchSize { grid, block };
    let in_kernel = |reason| format!("kernel {:?}: {reason}", kernel.name());
    check_size(kernel, size).map_err(in_kernel)?;
    let arguments = group_by_param(kernel.params(), arguments).map_err(in_kernel)?;
    let function = NativeCasts::default().lower(&kernel.function);
    // SAFETY: the caller vouches for the buffers until this call returns, and the machine ends here.
    let mut machine = unsafe { Machine::new(&function, size, dynamic_shared_bytes, arguments) };
    for z in 0..grid[2] {
        for y in 0..grid[1] {
            for x in 0..grid[0] {
                machine
                    .run_block([x, y, z])
                    .map_err(|reason| in_kernel(format!("block {:?}: {reason}", [x, y, z])))?;
            }
        }
    }
    Ok(())
}

fn check_size(kernel: &Kernel, LaunchSize { grid, block }: LaunchSize) -> Result<(), String> {
    if grid.contains(&0) {
        return Err(format!("the grid {grid:?} is empty"));
    }
    crate::kernel::check_block(block)?;
    match kernel.block_size() {
        Some(declared) if declared != block => {
            Err(format!("it declares blocks of {declared:?}, not {block:?}"))
        }
        _ => Ok(()),
    }
}

fn group_by_param<'a>(
    params: &[Param],
    mut arguments: &'a [Argument],
) -> Result<Vec<&'a [Argument]>, String> {
    let expected: usize = params.iter().map(|param| param.count()).sum();
    if arguments.len() != expected {
        return Err(format!("it takes {expected} arguments, not {}", arguments.len()));
    }
    let take = |(index, param): (usize, &Param)| {
        let group;
        (group, arguments) = arguments.split_at(param.count());
        let is_buffer = matches!(param, Param::Buffer { .. });
        match group.iter().find(|given| matches!(given, Argument::Buffer { .. }) != is_buffer) {
            Some(given) => Err(format!("parameter {index} is {param:?}, but is given {given:?}")),
            None => Ok(group),
        }
    };
    params.iter().enumerate().map(take).collect()
}
