//! Preprocessing on the CPU, in bands of output rows.

use std::{ops::Range, ptr, slice};

use multiversion::multiversion;

use super::{
    CHANNELS, Normalisation, Preprocess, Source,
    geometry::{Taps, blend},
    resample::{Line, Located, Resampler},
};
use crate::{DType, cast::cast_slice, crew};

/// The output pixels of one task: enough to hide the cost of planning its columns.
const BAND_PIXELS: usize = 32 << 10;

/// The fewest rows of a task, for the same reason.
const MIN_BAND_ROWS: usize = 16;

/// Preprocesses `sources` into the dense `output`, on up to `threads` threads. Each source comes
/// with the bases of its pixel plane and of its chroma plane, which is ignored if it has none.
///
/// # Safety
/// The options and each source must have passed their checks. Each source's region must be
/// initialised and must not change meanwhile. `output` must be writable for the whole of
/// [`Preprocess::output_shape`], and nothing else may touch it meanwhile.
pub unsafe fn run(
    options: &Preprocess,
    sources: &[(Source, [*const u8; 2])],
    output: *mut u8,
    threads: usize,
) {
    let image_bytes = CHANNELS * options.height() * options.width() * options.dtype().size();
    let band_rows = (BAND_PIXELS / options.width()).max(MIN_BAND_ROWS);
    let bands = sources.iter().enumerate().flat_map(|(index, &(source, bases))| {
        let image = Located { source, bases: bases.map(<*const u8>::expose_provenance) };
        let output = output.expose_provenance() + index * image_bytes;
        crew::pieces(0..options.height(), band_rows).map(move |rows| (image, output, rows))
    });
    crew::for_each(threads, bands, |(image, output, rows)| {
        // SAFETY: the caller vouches for the memory, and no two bands share a row of the output.
        unsafe { write_band(options, image, output, rows) }
    });
}

/// # Safety
/// As for [`run`], for this image, and these rows of its output, which starts at `output`.
unsafe fn write_band(options: &Preprocess, image: Located, output: usize, rows: Range<usize>) {
    let Source { format, width, height, .. } = image.source;
    let place = options.placement(width, height);
    // SAFETY: the caller vouches for the source.
    let mut resampler = unsafe { Resampler::new(image, place.width) };
    let normalisation = options.normalisation();
    let padding: Line = normalisation.map(|each| vec![each.apply(options.pad()); options.width()]);
    let mut row = padding.clone();
    let mut interleaved = vec![[0.0; CHANNELS]; options.width()];

    let store = |first_element: usize, values: &[f32]| {
        let size = options.dtype().size();
        let start = ptr::with_exposed_provenance_mut(output + first_element * size);
        // SAFETY: each call below names one of the band's rows, which this thread alone touches.
        let destination = unsafe { slice::from_raw_parts_mut(start, values.len() * size) };
        cast_slice(bytemuck::cast_slice(values), DType::F32, destination, options.dtype());
    };
    for y in rows {
        let planes = if (place.y_offset..place.y_offset + place.height).contains(&y) {
            let taps = Taps::new(y - place.y_offset, height, place.height);
            let [above, below] = resampler.lines(taps.pixels);
            for (channel, plane) in row.iter_mut().enumerate() {
                let from = if options.reverses(format) { CHANNELS - 1 - channel } else { channel };
                let inside = &mut plane[place.x_offset..][..place.width];
                blend_down(&above[from], &below[from], taps.weight, normalisation[channel], inside);
            }
            &row
        } else {
            &padding
        };
        if options.is_nhwc() {
            interleave(planes, &mut interleaved);
            store(y * options.width() * CHANNELS, interleaved.as_flattened());
        } else {
            for (channel, plane) in planes.iter().enumerate() {
                store((channel * options.height() + y) * options.width(), plane);
            }
        }
    }
}

#[multiversion(targets = "simd")]
fn blend_down(above: &[f32], below: &[f32], weight: f32, then: Normalisation, row: &mut [f32]) {
    for (value, (&above, &below)) in row.iter_mut().zip(above.iter().zip(below)) {
        *value = then.apply(blend(above, below, weight));
    }
}

#[multiversion(targets = "simd")]
fn interleave(planes: &Line, pixels: &mut [[f32; CHANNELS]]) {
    let [first, second, third] = planes;
    for (pixel, ((&a, &b), &c)) in pixels.iter_mut().zip(first.iter().zip(second).zip(third)) {
        *pixel = [a, b, c];
    }
}
