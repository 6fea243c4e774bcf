//! Where an image lands in the output, and which of its pixels each output pixel blends.

/// Where one source image lies in the output. The rest of the output is padding.
///
/// The source's point `(x, y)` lands at `(x * x_scale + x_offset, y * y_scale + y_offset)`, with
/// both measured from the top left corner of the top left pixel. [`to_source`](Self::to_source)
/// goes the other way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    /// Output pixels for each source pixel, across.
    pub x_scale: f32,
    /// Output pixels for each source pixel, down. In a letterbox it differs from `x_scale` only
    /// because the resized image is a whole number of pixels.
    pub y_scale: f32,
    /// The columns of padding on the left.
    pub x_offset: usize,
    /// The rows of padding above.
    pub y_offset: usize,
    /// The width of the resized image, without padding.
    pub width: usize,
    /// The height of the resized image, without padding.
    pub height: usize,
}

impl Placement {
    /// Maps a point of the output, such as a corner of a detected box, back to the source. A point
    /// in the padding maps to one outside the source.
    pub fn to_source(&self, x: f32, y: f32) -> (f32, f32) {
        ((x - self.x_offset as f32) / self.x_scale, (y - self.y_offset as f32) / self.y_scale)
    }

    /// An odd pixel of padding goes to the right, or below.
    pub(super) fn centred(source: [usize; 2], resized: [usize; 2], output: [usize; 2]) -> Self {
        let [x_scale, y_scale] = [0, 1].map(|axis| resized[axis] as f32 / source[axis] as f32);
        let [x_offset, y_offset] = [0, 1].map(|axis| (output[axis] - resized[axis]) / 2);
        Self { x_scale, y_scale, x_offset, y_offset, width: resized[0], height: resized[1] }
    }
}

/// The largest size of the source's proportions that fits the output, to the nearest pixel.
pub(super) fn fit(source: [usize; 2], output: [usize; 2]) -> [usize; 2] {
    let scale = f64::min(output[0] as f64 / source[0] as f64, output[1] as f64 / source[1] as f64);
    [0, 1].map(|axis| ((source[axis] as f64 * scale).round() as usize).max(1).min(output[axis]))
}

/// The distance in the source between neighbouring resized pixels, rounded as PyTorch rounds it.
///
/// Resized pixel `i` samples the source at `max(0, fma(i + 0.5, step, -0.5))`.
pub fn sampling_step(source_len: usize, resized_len: usize) -> f32 {
    source_len as f32 / resized_len as f32
}

/// The two source pixels that one resized pixel blends along an axis.
pub(super) struct Taps {
    pub pixels: [usize; 2],
    /// The share of the second.
    pub weight: f32,
}

impl Taps {
    #[inline(always)]
    pub fn new(index: usize, source_len: usize, resized_len: usize) -> Self {
        let step = sampling_step(source_len, resized_len);
        let position = (index as f32 + 0.5).mul_add(step, -0.5).max(0.0);
        let (first, last) = (position as usize, source_len - 1);
        Self { pixels: [first.min(last), (first + 1).min(last)], weight: position - first as f32 }
    }
}

#[inline(always)]
pub(super) fn blend(first: f32, second: f32, weight: f32) -> f32 {
    (second - first).mul_add(weight, first)
}
