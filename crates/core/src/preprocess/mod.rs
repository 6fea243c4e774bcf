//! Turning a batch of 8-bit images into a model's input: what to do, and how the CPU does it.
//!
//! The geometry and the colour constants here are the ones that the GPU's kernel uses too.

mod colour;
mod geometry;
mod host;
mod options;
mod resample;
mod source;

pub use colour::{CHROMA_ZERO, PixelFormat, WHITE, YuvMatrix, YuvRange, YuvToRgb};
pub use geometry::{Placement, sampling_step};
pub use host::run;
pub use options::{Normalisation, Preprocess};
pub use source::{Plane, Source};

/// The channels of a model's input.
pub const CHANNELS: usize = 3;
