//! Prints a kernel as PTX, which NVIDIA's driver compiles with no toolkit.
//!
//! A bool lives in a predicate, a 64-bit value in a 64-bit register, and any other in a 32-bit one.
//! The bits above a narrow value are arbitrary, so narrowing and bit-casting cost nothing.

/// Appends one instruction.
macro_rules! emit {
    ($printer:expr, $($format:tt)*) => {
        $printer.line(format_args!("    {};", format_args!($($format)*)))
    };
}

mod arithmetic;
mod control;
mod convert;
mod memory;
mod printer;
mod target;

use printer::Printer;
use target::Target;

use crate::Kernel;

/// The name of the entry point in every printed module. A kernel's own name is never printed.
pub const ENTRY: &str = "tensorlift_kernel";

/// A module for a device of this compute capability, 5.0 or later, and any driver from CUDA 12.0.
///
/// Each parameter is `count` consecutive 8-byte slots. A buffer's slot is its address, and a
/// scalar's holds its bits in the low bytes.
pub fn print(kernel: &Kernel, capability: (u32, u32)) -> String {
    let device = Target::of(capability);
    let function = device.native_casts().lower(&kernel.function);
    Printer::new(&function, device).module()
}
