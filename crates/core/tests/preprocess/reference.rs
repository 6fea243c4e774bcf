//! Preprocessing by its definition: in f64, one element at a time.

use tensorlift_core::preprocess::{PixelFormat, Source, YuvMatrix, YuvRange};

use crate::cases::{Image, Settings};

/// The output for one image, each element with the size of one level of 255 in its channel.
pub fn preprocess(settings: &Settings, image: &Image) -> Vec<(f64, f64)> {
    let Settings { width, height, .. } = *settings;
    let place = settings.options().placement(image.source.width, image.source.height);
    let element = |index: usize| {
        let (pixel, channel) = match settings.nhwc {
            true => (index / 3, index % 3),
            false => (index % (width * height), index / (width * height)),
        };
        let across = weights(pixel % width, place.x_offset, place.width, image.source.width);
        let down = weights(pixel / width, place.y_offset, place.height, image.source.height);
        let colour = if settings.bgr { 2 - channel } else { channel };
        let value = match across.zip(down) {
            Some((across, down)) => down
                .iter()
                .flat_map(|&(y, b)| across.map(|(x, a)| a * b * rgb(image, x, y)[colour]))
                .sum(),
            None => f64::from(settings.pad.unwrap()),
        };
        let [scale, mean, deviation] =
            [settings.scale, settings.mean[channel], settings.deviation[channel]].map(f64::from);
        ((value * scale - mean) / deviation, scale / deviation)
    };
    (0..3 * width * height).map(element).collect()
}

/// The source pixels under an output pixel with their shares, or nothing in the padding.
fn weights(at: usize, offset: usize, resized: usize, source: usize) -> Option<[(usize, f64); 2]> {
    let index = at.checked_sub(offset).filter(|&index| index < resized)?;
    let centre = (index as f64 + 0.5) * source as f64 / resized as f64 - 0.5;
    let centre = centre.clamp(0.0, source as f64 - 1.0);
    Some([
        (centre.floor() as usize, 1.0 - centre.fract()),
        (centre.ceil() as usize, centre.fract()),
    ])
}

fn rgb(image: &Image, x: usize, y: usize) -> [f64; 3] {
    let Source { format, pixels, chroma, chroma_phase: phase, .. } = image.source;
    let start = pixels.offset + y * pixels.pitch + x * format.channels();
    let byte = |channel: usize| f64::from(image.planes[0][start + channel]);
    match format {
        PixelFormat::Rgb => [0, 1, 2].map(byte),
        PixelFormat::Bgr | PixelFormat::Bgra => [2, 1, 0].map(byte),
        PixelFormat::Grey => [byte(0); 3],
        PixelFormat::Nv12(matrix, range) => {
            let chroma = chroma.unwrap();
            let pair = chroma.offset + (y + phase[1]) / 2 * chroma.pitch + (x + phase[0]) / 2 * 2;
            let [u, v] = [0, 1].map(|byte| f64::from(image.planes[1][pair + byte]) - 128.0);
            let [luma, u, v] = match range {
                YuvRange::Limited => [(byte(0) - 16.0) / 219.0, u / 224.0, v / 224.0],
                YuvRange::Full => [byte(0) / 255.0, u / 255.0, v / 255.0],
            };
            let (red_per_v, blue_per_u, shares) = match matrix {
                YuvMatrix::Bt601 => (1.402, 1.772, [0.299, 0.587, 0.114]),
                YuvMatrix::Bt709 => (1.5748, 1.8556, [0.2126, 0.7152, 0.0722]),
            };
            let (red, blue) = (luma + red_per_v * v, luma + blue_per_u * u);
            let green = (luma - shares[0] * red - shares[2] * blue) / shares[1];
            [red, green, blue].map(|channel| 255.0 * channel.clamp(0.0, 1.0))
        }
    }
}
