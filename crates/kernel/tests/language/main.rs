//! The language's meaning, as the interpreter runs it.

mod arithmetic;
mod casts;
mod control;
mod faults;
mod math;
mod memory;
mod misuse;
mod printing;
mod support;
