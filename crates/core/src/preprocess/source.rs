//! Where an image's bytes lie.

use super::PixelFormat;

/// Rows of bytes. Neither number need be aligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plane {
    /// The bytes from the plane's base to the region's first byte.
    pub offset: usize,
    /// The bytes from one row to the next.
    pub pitch: usize,
}

/// An image, or a region of one. No byte outside the region is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    /// What its bytes mean.
    pub format: PixelFormat,
    /// Its width in pixels.
    pub width: usize,
    /// Its height in pixels.
    pub height: usize,
    /// Its pixels, or for NV12 their luma.
    pub pixels: Plane,
    /// For NV12 alone: pairs of U and V, from the pair that covers the region's first pixel.
    pub chroma: Option<Plane>,
    /// 1 for each axis on which the region starts at an odd position, else 0. Pixel `(x, y)` takes
    /// the pair at `((x + phase[0]) / 2, (y + phase[1]) / 2)`.
    pub chroma_phase: [usize; 2],
}
