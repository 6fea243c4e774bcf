//! GPU kernels described once in Rust, and printed for each driver.
