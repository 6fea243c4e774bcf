//! Decodes rows of one source and resizes them across.
//!
//! A scalar loop picks each pixel that is needed into a word. All arithmetic then runs over dense
//! arrays, so it vectorises, and its cost follows the output's size rather than the source's.

use std::{ptr, slice};

use multiversion::multiversion;

use super::{
    CHANNELS, PixelFormat, Plane, Source, YuvToRgb,
    geometry::{Taps, blend},
};

/// One resized row, as a plane for each channel in the order that the format decodes to.
pub(super) type Line = [Vec<f32>; CHANNELS];

/// A source with the addresses of its two planes' bases.
#[derive(Clone, Copy)]
pub(super) struct Located {
    pub source: Source,
    pub bases: [usize; 2],
}

pub(super) struct Resampler {
    image: Located,
    /// For each resized column, its left and its right source column.
    columns: [Vec<u32>; 2],
    weights: Vec<f32>,
    /// The pixels at `columns` in the row at hand, with a channel in each of the low three bytes.
    picked: [Vec<u32>; 2],
    /// The last even and the last odd source row, each with its number.
    lines: [(Option<usize>, Line); 2],
}

impl Resampler {
    /// # Safety
    /// The source must be a checked one, whose region stays readable and unchanged while this lives.
    pub unsafe fn new(image: Located, width: usize) -> Self {
        let mut columns = [vec![0; width], vec![0; width]];
        let mut weights = vec![0.0; width];
        for (x, weight) in weights.iter_mut().enumerate() {
            let taps = Taps::new(x, image.source.width, width);
            [columns[0][x], columns[1][x]] = taps.pixels.map(|column| column as u32);
            *weight = taps.weight;
        }
        let lines = [(); 2].map(|()| (None, [(); CHANNELS].map(|()| vec![0.0; width])));
        Self { image, picked: columns.clone(), columns, weights, lines }
    }

    /// Two source rows that are equal or neighbours, resized across.
    pub fn lines(&mut self, rows: [usize; 2]) -> [&Line; 2] {
        for y in rows {
            if self.lines[y % 2].0.replace(y) != Some(y) {
                self.pick(y);
                let line = &mut self.lines[y % 2].1;
                blend_across(self.image.source.format, &self.picked, &self.weights, line);
            }
        }
        rows.map(|y| &self.lines[y % 2].1)
    }

    fn pick(&mut self, y: usize) {
        let Located { source, bases } = self.image;
        assert!(y < source.height);
        let row = |base: usize, plane: Plane, y: usize, len: usize| -> &[u8] {
            let start = ptr::with_exposed_provenance(base + plane.offset + y * plane.pitch);
            // SAFETY: both calls below name one row of the region, which `new`'s caller vouches for.
            unsafe { slice::from_raw_parts(start, len) }
        };
        let channels = source.format.channels();
        let pixels = row(bases[0], source.pixels, y, source.width * channels);
        if let Some(plane) = source.chroma {
            let [x_phase, y_phase] = source.chroma_phase;
            let len = (source.width + x_phase).next_multiple_of(2);
            let (pairs, _) = row(bases[1], plane, (y + y_phase) / 2, len).as_chunks();
            self.pick_with(|x| {
                u32::from(pixels[x]) | u32::from(u16::from_le_bytes(pairs[(x + x_phase) / 2])) << 8
            });
        } else if channels == 1 {
            self.pick_with(|x| u32::from(pixels[x]) * 0x01_0101);
        } else {
            // Four bytes are one load, but the last pixel of a row may have only three.
            self.pick_with(|x| match pixels.get(x * channels..x * channels + 4) {
                Some(&[a, b, c, d]) => u32::from_le_bytes([a, b, c, d]),
                _ => last_pixel(pixels),
            });
        }
    }

    #[inline(always)]
    fn pick_with(&mut self, pixel: impl Fn(usize) -> u32) {
        let ([left, right], [left_x, right_x]) = (&mut self.picked, &self.columns);
        for ((left, right), (&left_x, &right_x)) in
            left.iter_mut().zip(right).zip(left_x.iter().zip(right_x))
        {
            (*left, *right) = (pixel(left_x as usize), pixel(right_x as usize));
        }
    }
}

#[cold]
fn last_pixel(row: &[u8]) -> u32 {
    row.iter().rev().take(CHANNELS).fold(0, |word, &byte| word << 8 | u32::from(byte))
}

#[multiversion(targets = "simd")]
fn blend_across(format: PixelFormat, picked: &[Vec<u32>; 2], weights: &[f32], line: &mut Line) {
    match format {
        PixelFormat::Nv12(matrix, range) => {
            let to_rgb = YuvToRgb::new(matrix, range);
            blend_decoded(
                picked,
                weights,
                line,
                #[inline(always)]
                |yuv| to_rgb.apply(yuv),
            );
        }
        _ => blend_decoded(
            picked,
            weights,
            line,
            #[inline(always)]
            |channels| channels,
        ),
    }
}

#[inline(always)]
fn blend_decoded(
    [left, right]: &[Vec<u32>; 2],
    weights: &[f32],
    [first, second, third]: &mut Line,
    decode: impl Fn([f32; 3]) -> [f32; 3],
) {
    let len = weights.len();
    let (left, right) = (&left[..len], &right[..len]);
    let (first, second, third) = (&mut first[..len], &mut second[..len], &mut third[..len]);
    for x in 0..len {
        let (left, right) = (decode(unpack(left[x])), decode(unpack(right[x])));
        first[x] = blend(left[0], right[0], weights[x]);
        second[x] = blend(left[1], right[1], weights[x]);
        third[x] = blend(left[2], right[2], weights[x]);
    }
}

#[inline(always)]
fn unpack(word: u32) -> [f32; 3] {
    [(word & 0xFF) as f32, (word >> 8 & 0xFF) as f32, (word >> 16 & 0xFF) as f32]
}
