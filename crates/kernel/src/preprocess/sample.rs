//! Reads a source at the place of an output pixel: four pixels decoded and blended.

use std::array;

use tensorlift_core::{
    DType,
    preprocess::{CHANNELS, CHROMA_ZERO, PixelFormat, WHITE},
};

use super::arguments::{Axis, Bytes, Image};
use crate::Value;

pub(super) type Colour<'k> = [Value<'k>; CHANNELS];

/// The formats that need code of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Decoder {
    Interleaved,
    Grey,
    Nv12,
}

impl Decoder {
    pub const ALL: [Self; 3] = [Self::Interleaved, Self::Grey, Self::Nv12];

    pub fn of(format: PixelFormat) -> Self {
        match format {
            PixelFormat::Rgb | PixelFormat::Bgr | PixelFormat::Bgra => Self::Interleaved,
            PixelFormat::Grey => Self::Grey,
            PixelFormat::Nv12(..) => Self::Nv12,
        }
    }
}

/// The two source pixels that one output pixel blends along an axis.
pub(super) struct Taps<'k> {
    /// False in the padding, where `pixels` are still within the source.
    pub inside: Value<'k>,
    pixels: [Value<'k>; 2],
    /// The share of the second.
    weight: Value<'k>,
}

impl<'k> Taps<'k> {
    pub fn new(axis: &Axis<'k>, in_output: Value<'k>) -> Self {
        // Before the image this wraps, so one comparison finds both margins.
        let index = in_output - axis.margin;
        let centre = index.min(axis.resized_len - 1).cast(DType::F32) + 0.5;
        let position = centre.fma(axis.step, -0.5).max(0.0);
        let (first, last) = (position.cast(DType::U32), axis.source_len - 1);
        Self {
            inside: index.lt(axis.resized_len),
            pixels: [first.min(last), (first + 1).min(last)],
            weight: position - first.cast(DType::F32),
        }
    }

    fn blend(&self, colour_at: impl Fn(Value<'k>) -> Colour<'k>) -> Colour<'k> {
        let [first, second] = self.pixels.map(colour_at);
        array::from_fn(|c| (second[c] - first[c]).fma(self.weight, first[c]))
    }
}

/// The colour between four pixels, in the order that the format decodes to.
pub(super) fn sample<'k>(
    image: &Image<'k>,
    decoder: Decoder,
    across: &Taps<'k>,
    down: &Taps<'k>,
) -> Colour<'k> {
    down.blend(|y| across.blend(|x| decode(image, decoder, x, y)))
}

fn decode<'k>(image: &Image<'k>, decoder: Decoder, x: Value<'k>, y: Value<'k>) -> Colour<'k> {
    match decoder {
        Decoder::Interleaved => load(&image.pixels, x * image.pixel_bytes, y),
        Decoder::Grey => {
            let [grey] = load(&image.pixels, x, y);
            [grey; CHANNELS]
        }
        Decoder::Nv12 => {
            let [luma] = load(&image.pixels, x, y);
            let pair = [x + image.x.chroma_phase, y + image.y.chroma_phase].map(|at| at >> 1);
            let [u, v] = load(&image.chroma, pair[0] * 2, pair[1]).map(|byte| byte - CHROMA_ZERO);
            let yuv = image.yuv;
            let luma = luma.fma(yuv.luma_gain, yuv.luma_bias);
            let red = v.fma(yuv.red_per_v, luma);
            let green = v.fma(yuv.green_per_v, u.fma(yuv.green_per_u, luma));
            let blue = u.fma(yuv.blue_per_u, luma);
            [red, green, blue].map(clamp)
        }
    }
}

/// Clamps to 0..=255 by the float's bits, which is one instruction on recent devices, not two.
fn clamp(channel: Value<'_>) -> Value<'_> {
    channel.bitcast(DType::I32).min(WHITE.to_bits()).max(0).bitcast(DType::F32)
}

/// Neighbouring bytes as floats. They load one by one, as nothing about a plane is aligned.
fn load<'k, const N: usize>(
    plane: &Bytes<'k>,
    column: Value<'k>,
    row: Value<'k>,
) -> [Value<'k>; N] {
    let row_start = row.cast(DType::U64) * plane.pitch.cast(DType::U64) + plane.offset;
    let first = row_start + column.cast(DType::U64);
    array::from_fn(|byte| plane.buffer.load(first + byte).cast(DType::U32).cast(DType::F32))
}
