//! The CPU's elementwise engine, against a loop that takes one element at a time.

mod elementwise;
mod naive;
mod strided;
mod views;
