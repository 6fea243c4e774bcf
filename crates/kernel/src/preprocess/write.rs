//! The kernel's body: which pixels a thread makes, and how it stores them.

use std::array;

use tensorlift_core::{DType, preprocess::CHANNELS};

use super::{
    BLOCK, Key,
    arguments::{self, Image, Output},
    sample::{Colour, Decoder, Taps, sample},
};
use crate::{Builder, Value};

pub(super) fn describe(k: &Builder, key: &Key) {
    k.block_size(BLOCK);
    let slot = k.block_id(2);
    let (output, image) = arguments::declare(k, key, slot);
    let x = (k.block_id(0) * BLOCK[0] + k.thread_id(0)) * key.lanes;
    let thread = Thread { k, key, output, image, slot, x };
    k.when(x.lt(thread.output.width), || {
        for (decoder, _) in Decoder::ALL.into_iter().zip(key.decoders).filter(|&(_, used)| used) {
            k.when(thread.image.decoder.eq(decoder as u32), || thread.make_rows(decoder));
        }
    });
}

struct Thread<'k> {
    k: &'k Builder,
    key: &'k Key,
    output: Output<'k>,
    image: Image<'k>,
    slot: Value<'k>,
    /// Its first column of the output.
    x: Value<'k>,
}

impl<'k> Thread<'k> {
    fn make_rows(&self, decoder: Decoder) {
        let Self { k, output, image, .. } = self;
        let columns: Vec<_> =
            (0..self.key.lanes).map(|lane| Taps::new(&image.x, self.x + lane)).collect();
        let top = k.block_id(1) * output.band_rows;
        let bottom = (top + output.band_rows).min(output.height);
        k.repeat(top + k.thread_id(1), bottom, BLOCK[1], |y| {
            let row = Taps::new(&image.y, y);
            let pixels: Vec<_> =
                columns.iter().map(|_| [(); CHANNELS].map(|()| k.variable(output.pad))).collect();
            // No branch parts the columns, so that all their loads are in flight together.
            k.when(row.inside, || {
                for (pixel, column) in pixels.iter().zip(&columns) {
                    for (channel, value) in pixel.iter().zip(sample(image, decoder, column, &row)) {
                        channel.set(column.inside.select(value, output.pad));
                    }
                }
            });
            let finished = pixels.iter().map(|pixel| self.finish(pixel.map(|each| each.get())));
            self.store(y, &finished.collect::<Vec<_>>());
        });
    }

    /// Orders, normalises and rounds a pixel's channels.
    fn finish(&self, decoded: Colour<'k>) -> Colour<'k> {
        array::from_fn(|channel| {
            let [gain, bias] = self.output.gain_and_bias[channel];
            let value =
                self.image.reversed.select(decoded[CHANNELS - 1 - channel], decoded[channel]);
            value.fma(gain, bias).cast(self.key.dtype)
        })
    }

    fn store(&self, y: Value<'k>, pixels: &[Colour<'k>]) {
        let Output { elements, offset, width, height, .. } = self.output;
        // Both fit a u32, as each side fits a u16.
        let plane_len = (width * height).cast(DType::U64);
        let in_plane = (y * width + self.x).cast(DType::U64);
        let image_start = offset + (self.slot * CHANNELS).cast(DType::U64) * plane_len;
        if self.key.nhwc {
            let first = image_start + in_plane * CHANNELS;
            for (index, vector) in pixels.as_flattened().chunks(pixels.len()).enumerate() {
                elements.store_vector(first + index * pixels.len(), vector);
            }
        } else {
            for channel in 0..CHANNELS {
                let vector: Vec<_> = pixels.iter().map(|pixel| pixel[channel]).collect();
                elements.store_vector(image_start + plane_len * channel + in_plane, &vector);
            }
        }
    }
}
