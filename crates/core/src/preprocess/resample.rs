//! Decodes rows of one source and resizes them across.
//!
//! A scalar loop copies out the words that hold the pixels needed. All else then runs over dense
//! arrays, so it vectorises, and its cost follows the output's size rather than the source's.

use std::{ptr, slice};

use multiversion::multiversion;

use super::{
    CHANNELS, PixelFormat, Plane, Source, YuvToRgb,
    geometry::{Taps, blend},
};
use crate::simd;

/// How far ahead rows are fetched, so that memory is busy during the arithmetic.
const PREFETCH_ROWS: usize = 2;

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
    /// For each resized column, the word that starts with the left of the two pixels it blends.
    left: Words,
    /// The word of the right pixel if channels are interleaved, or the left one's chroma for NV12.
    other: Words,
    /// The share of the right pixel, which is zero where there is none.
    weights: Vec<f32>,
    /// The last even and the last odd source row, each with its number.
    lines: [(Option<usize>, Line); 2],
}

impl Resampler {
    /// # Safety
    /// The source must be a checked one, whose region stays readable and unchanged while this lives.
    pub unsafe fn new(image: Located, width: usize) -> Self {
        let Source { format, chroma_phase, .. } = image.source;
        let column = |x| {
            let Taps { pixels: [left, right], weight } = Taps::new(x, image.source.width, width);
            (left, if left == right { 0.0 } else { weight })
        };
        let (columns, weights): (Vec<_>, _) = (0..width).map(column).unzip();
        let left = Words::new(&columns, |x| x * format.channels());
        let other = match format {
            PixelFormat::Grey => Words::default(),
            PixelFormat::Nv12(..) => Words::new(&columns, |x| (x + chroma_phase[0]) & !1),
            _ => Words::new(&columns, |x| (x + 1) * format.channels()),
        };
        let lines = [(); 2].map(|()| (None, [(); CHANNELS].map(|()| vec![0.0; width])));
        Self { image, left, other, weights, lines }
    }

    /// Two source rows that are equal or neighbours, resized across.
    pub fn lines(&mut self, rows: [usize; 2]) -> [&Line; 2] {
        for y in rows {
            if self.lines[y % 2].0.replace(y) != Some(y) {
                self.pick(y);
                let Self { image, left, other, weights, lines } = self;
                blend_across(&image.source, left, other, weights, &mut lines[y % 2].1);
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
        let pixels = row(bases[0], source.pixels, y, source.width * source.format.channels());
        self.left.pick(pixels);
        if y + PREFETCH_ROWS < source.height {
            let ahead = (PREFETCH_ROWS * source.pixels.pitch) as isize;
            simd::Source { at: pixels.as_ptr(), ahead }.prefetch(pixels.len());
        }
        self.other.pick(source.chroma.map_or(pixels, |plane| {
            let [x_phase, y_phase] = source.chroma_phase;
            row(bases[1], plane, (y + y_phase) / 2, (source.width + x_phase).next_multiple_of(2))
        }));
    }
}

/// Little-endian words from fixed places in a row.
#[derive(Default)]
struct Words {
    /// In bytes, in ascending order.
    starts: Vec<u32>,
    values: Vec<u32>,
}

impl Words {
    fn new(columns: &[usize], start: impl Fn(usize) -> usize) -> Self {
        let starts: Vec<_> = columns.iter().map(|&x| start(x) as u32).collect();
        assert!(starts.is_sorted());
        Self { values: vec![0; starts.len()], starts }
    }

    /// Bytes past the row's end are not read, and count as zero.
    fn pick(&mut self, row: &[u8]) {
        let whole = self.starts.partition_point(|&start| start as usize + 4 <= row.len());
        let (values, last_values) = self.values.split_at_mut(whole);
        for (value, &start) in values.iter_mut().zip(&self.starts) {
            // SAFETY: the starts ascend, so each of the first `whole` leaves four bytes of the row.
            let bytes = unsafe { row.as_ptr().add(start as usize).cast::<[u8; 4]>().read() };
            *value = u32::from_le_bytes(bytes);
        }
        for (value, &start) in last_values.iter_mut().zip(&self.starts[whole..]) {
            *value =
                row[start as usize..].iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        }
    }
}

#[multiversion(targets = "simd")]
fn blend_across(source: &Source, left: &Words, other: &Words, weights: &[f32], line: &mut Line) {
    let len = weights.len();
    let (starts, left) = (&left.starts[..len], &left.values[..len]);
    match source.format {
        PixelFormat::Grey => blend_pairs(
            weights,
            line,
            #[inline(always)]
            |x| {
                let [first, second, _] = unpack(left[x]);
                [[first; CHANNELS], [second; CHANNELS]]
            },
        ),
        PixelFormat::Nv12(matrix, range) => {
            let (to_rgb, chroma) = (YuvToRgb::new(matrix, range), &other.values[..len]);
            let phase = source.chroma_phase[0] as u32;
            blend_pairs(
                weights,
                line,
                #[inline(always)]
                |x| {
                    let shares_chroma = (starts[x] + phase) & 1 == 0;
                    let [luma, next_luma, _] = unpack(left[x]);
                    let [u, v, _] = unpack(chroma[x]);
                    let [next_u, next_v, _] =
                        unpack(if shares_chroma { chroma[x] } else { chroma[x] >> 16 });
                    [to_rgb.apply([luma, u, v]), to_rgb.apply([next_luma, next_u, next_v])]
                },
            );
        }
        _ => {
            let right = &other.values[..len];
            blend_pairs(
                weights,
                line,
                #[inline(always)]
                |x| [unpack(left[x]), unpack(right[x])],
            );
        }
    }
}

#[inline(always)]
fn blend_pairs(
    weights: &[f32],
    [first, second, third]: &mut Line,
    left_and_right: impl Fn(usize) -> [[f32; CHANNELS]; 2],
) {
    let len = weights.len();
    let (first, second, third) = (&mut first[..len], &mut second[..len], &mut third[..len]);
    for x in 0..len {
        let [left, right] = left_and_right(x);
        first[x] = blend(left[0], right[0], weights[x]);
        second[x] = blend(left[1], right[1], weights[x]);
        third[x] = blend(left[2], right[2], weights[x]);
    }
}

/// The three low bytes.
#[inline(always)]
fn unpack(word: u32) -> [f32; 3] {
    [(word & 0xFF) as f32, (word >> 8 & 0xFF) as f32, (word >> 16 & 0xFF) as f32]
}
