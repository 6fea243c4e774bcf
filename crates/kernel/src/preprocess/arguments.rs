//! The kernel's arguments: how the host packs them, and how a thread reads them.

use std::array;

use tensorlift_core::{
    DType,
    preprocess::{
        CHANNELS, PixelFormat, Plane, Preprocess, Source, YuvMatrix, YuvRange, YuvToRgb,
        sampling_step,
    },
};

use super::{Key, sample::Decoder};
use crate::{Array, Builder, Value};

/// The arguments that describe one image. Fields share them, so that a whole batch fits a launch.
const IMAGE_WORDS: usize = 5;

/// Some bits of one of an image's words.
#[derive(Clone, Copy)]
struct Field {
    word: usize,
    shift: u32,
    bits: u32,
}

const fn field(word: usize, shift: u32, bits: u32) -> Field {
    Field { word, shift, bits }
}

// For the pixel plane and the chroma plane. No device has 2^56 bytes.
const OFFSET: [Field; 2] = [field(0, 0, 56), field(1, 0, 56)];
const PITCH: [Field; 2] = [field(2, 0, 32), field(2, 32, 32)];
// For x and y.
const SOURCE_LEN: [Field; 2] = [field(3, 0, 16), field(3, 16, 16)];
const RESIZED_LEN: [Field; 2] = [field(3, 32, 16), field(3, 48, 16)];
const STEP: [Field; 2] = [field(4, 0, 32), field(4, 32, 32)];
const CHROMA_PHASE: [Field; 2] = [field(1, 56, 1), field(1, 57, 1)];

const DECODER: Field = field(0, 56, 2);
const PIXEL_BYTES: Field = field(0, 58, 3);
const REVERSED: Field = field(0, 61, 1);
const IS_BT709: Field = field(1, 58, 1);
const IS_FULL_RANGE: Field = field(1, 59, 1);

/// The scalar arguments, in the order in which [`declare`] takes them.
pub(super) fn pack(
    options: &Preprocess,
    sources: &[Source],
    slots: usize,
    output_offset: usize,
    band_rows: usize,
) -> Vec<u64> {
    let integers = [output_offset, options.width(), options.height(), band_rows];
    let normalisation = options.normalisation().into_iter().flat_map(|each| [each.gain, each.bias]);
    let floats = normalisation.chain([options.pad()]).map(|float| u64::from(float.to_bits()));
    let image = |slot| sources.get(slot).map_or([0; _], |source| pack_image(options, source));
    let integers = integers.into_iter().map(|integer| integer as u64);
    integers.chain(floats).chain((0..slots).flat_map(image)).collect()
}

fn pack_image(options: &Preprocess, source: &Source) -> [u64; IMAGE_WORDS] {
    let mut words = [0; IMAGE_WORDS];
    let mut set = |field: Field, value: usize| {
        assert!(value as u64 >> field.bits == 0, "{source:?} is past the limits of a source");
        words[field.word] |= (value as u64) << field.shift;
    };
    for (plane, Plane { offset, pitch }) in
        [source.pixels].into_iter().chain(source.chroma).enumerate()
    {
        set(OFFSET[plane], offset);
        set(PITCH[plane], pitch);
    }
    let place = options.placement(source.width, source.height);
    let lens = [(source.width, place.width), (source.height, place.height)];
    for (axis, (source_len, resized_len)) in lens.into_iter().enumerate() {
        set(SOURCE_LEN[axis], source_len);
        set(RESIZED_LEN[axis], resized_len);
        set(STEP[axis], sampling_step(source_len, resized_len).to_bits() as usize);
        set(CHROMA_PHASE[axis], source.chroma_phase[axis]);
    }
    set(DECODER, Decoder::of(source.format) as usize);
    set(PIXEL_BYTES, source.format.channels());
    set(REVERSED, options.reverses(source.format).into());
    if let PixelFormat::Nv12(matrix, range) = source.format {
        set(IS_BT709, (matrix == YuvMatrix::Bt709).into());
        set(IS_FULL_RANGE, (range == YuvRange::Full).into());
    }
    words
}

/// The output, and what is done to every image.
pub(super) struct Output<'k> {
    pub elements: Array<'k>,
    pub offset: Value<'k>,
    pub width: Value<'k>,
    pub height: Value<'k>,
    /// The rows that one block makes.
    pub band_rows: Value<'k>,
    pub gain_and_bias: [[Value<'k>; 2]; CHANNELS],
    pub pad: Value<'k>,
}

/// The source that this block reads.
pub(super) struct Image<'k> {
    pub pixels: Bytes<'k>,
    pub chroma: Bytes<'k>,
    pub x: Axis<'k>,
    pub y: Axis<'k>,
    pub decoder: Value<'k>,
    pub pixel_bytes: Value<'k>,
    /// Whether the output's channels are in the reverse of the decoded order.
    pub reversed: Value<'k>,
    pub yuv: YuvToRgb<Value<'k>>,
}

/// A [`Plane`] and its buffer.
pub(super) struct Bytes<'k> {
    pub buffer: Array<'k>,
    pub offset: Value<'k>,
    pub pitch: Value<'k>,
}

/// How an image is resized and placed along x or y.
pub(super) struct Axis<'k> {
    pub source_len: Value<'k>,
    pub resized_len: Value<'k>,
    /// The padding that comes before it.
    pub margin: Value<'k>,
    pub step: Value<'k>,
    pub chroma_phase: Value<'k>,
}

/// Declares the parameters, and reads those of the image in `slot`.
pub(super) fn declare<'k>(k: &'k Builder, key: &Key, slot: Value<'k>) -> (Output<'k>, Image<'k>) {
    let elements = k.output(key.dtype);
    let buffers = [(); 2].map(|()| k.inputs(DType::U8, key.slots).at(slot));
    let output = Output {
        elements,
        offset: k.scalar(DType::U64),
        width: k.scalar(DType::U32),
        height: k.scalar(DType::U32),
        band_rows: k.scalar(DType::U32),
        gain_and_bias: array::from_fn(|_| [k.scalar(DType::F32), k.scalar(DType::F32)]),
        pad: k.scalar(DType::F32),
    };

    let table = k.scalars(DType::U64, key.slots * IMAGE_WORDS);
    let words: [_; IMAGE_WORDS] = array::from_fn(|word| table.at(slot * IMAGE_WORDS + word));
    let wide = |field: Field| (words[field.word] >> field.shift) & ((1u64 << field.bits) - 1);
    let narrow = |field| wide(field).cast(DType::U32);
    let [pixels, chroma] = array::from_fn(|plane| Bytes {
        buffer: buffers[plane],
        offset: wide(OFFSET[plane]),
        pitch: narrow(PITCH[plane]),
    });
    let [x, y] = array::from_fn(|axis| {
        let resized_len = narrow(RESIZED_LEN[axis]);
        Axis {
            source_len: narrow(SOURCE_LEN[axis]),
            resized_len,
            // `Placement`'s offset. The words have no room left for it.
            margin: ([output.width, output.height][axis] - resized_len) >> 1,
            step: narrow(STEP[axis]).bitcast(DType::F32),
            chroma_phase: narrow(CHROMA_PHASE[axis]),
        }
    });
    let image = Image {
        pixels,
        chroma,
        x,
        y,
        decoder: narrow(DECODER),
        pixel_bytes: narrow(PIXEL_BYTES),
        reversed: narrow(REVERSED).ne(0),
        yuv: yuv_weights(narrow(IS_BT709).ne(0), narrow(IS_FULL_RANGE).ne(0)),
    };
    (output, image)
}

fn yuv_weights<'k>(is_bt709: Value<'k>, is_full_range: Value<'k>) -> YuvToRgb<Value<'k>> {
    let weight = |pick: fn(YuvToRgb) -> f32| {
        let of_matrix = |matrix| {
            let of_range = |range| pick(YuvToRgb::new(matrix, range));
            is_full_range.select(of_range(YuvRange::Full), of_range(YuvRange::Limited))
        };
        is_bt709.select(of_matrix(YuvMatrix::Bt709), of_matrix(YuvMatrix::Bt601))
    };
    YuvToRgb {
        luma_gain: weight(|of| of.luma_gain),
        luma_bias: weight(|of| of.luma_bias),
        red_per_v: weight(|of| of.red_per_v),
        green_per_u: weight(|of| of.green_per_u),
        green_per_v: weight(|of| of.green_per_v),
        blue_per_u: weight(|of| of.blue_per_u),
    }
}
