//! What a model wants of its input.

use super::{CHANNELS, PixelFormat, Placement, Source, geometry};
use crate::{DType, ErrorKind, Kind};

/// How images become a model's input: its size, dtype, layout and normalisation.
///
/// Each image is converted to float RGB in 0..=255 and resized as by PyTorch's
/// `interpolate(mode="bilinear", align_corners=False, antialias=False)`. Each channel then becomes
/// `(value * scale - mean) / deviation`. The arithmetic is in f32, and its result is rounded once
/// to the dtype.
///
/// ```
/// # use tensorlift_core::{DType, preprocess::Preprocess};
/// let detector = Preprocess::new(640, 640).with_letterbox(114.0).with_dtype(DType::F16);
/// assert_eq!(detector.output_shape(8), [8, 3, 640, 640]);
///
/// // A point that the model reports, in the pixels of a 1280×720 frame.
/// assert_eq!(detector.placement(1280, 720).to_source(100.0, 150.0), (200.0, 20.0));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Preprocess {
    width: usize,
    height: usize,
    dtype: DType,
    channels_last: bool,
    bgr: bool,
    scale: f32,
    mean: [f32; CHANNELS],
    deviation: [f32; CHANNELS],
    letterbox_pad: Option<f32>,
}

/// Scale, mean and deviation of one channel, folded into `fma(value, gain, bias)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Normalisation {
    /// `scale / deviation`.
    pub gain: f32,
    /// `-mean / deviation`.
    pub bias: f32,
}

impl Normalisation {
    #[inline(always)]
    pub(super) fn apply(self, value: f32) -> f32 {
        value.mul_add(self.gain, self.bias)
    }
}

impl Preprocess {
    /// The largest width or height, of a source and of the output.
    pub const MAX_SIDE: usize = u16::MAX as usize;

    /// The largest pitch of a source, in bytes.
    pub const MAX_PITCH: usize = u32::MAX as usize;

    /// Stretches each image to `width` × `height`, as f32 in 0..=1, in NCHW layout and RGB order.
    pub fn new(width: usize, height: usize) -> Self {
        Self {
            width,
            height,
            dtype: DType::F32,
            channels_last: false,
            bgr: false,
            scale: 1.0 / 255.0,
            mean: [0.0; CHANNELS],
            deviation: [1.0; CHANNELS],
            letterbox_pad: None,
        }
    }

    /// Sets the output's dtype, which may be any float.
    #[must_use]
    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Lays the output out as NHWC, with each pixel's channels together, instead of NCHW.
    #[must_use]
    pub fn with_nhwc(self) -> Self {
        Self { channels_last: true, ..self }
    }

    /// Orders the output's channels blue, green, red, whatever the sources' formats.
    #[must_use]
    pub fn with_bgr(self) -> Self {
        Self { bgr: true, ..self }
    }

    /// Sets what values in 0..=255 are first multiplied by. The default is 1/255.
    #[must_use]
    pub fn with_scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Sets what is subtracted after scaling, in the order of the output's channels.
    #[must_use]
    pub fn with_mean(self, mean: [f32; 3]) -> Self {
        Self { mean, ..self }
    }

    /// Sets what is divided by last, in the order of the output's channels.
    #[must_use]
    pub fn with_deviation(self, deviation: [f32; 3]) -> Self {
        Self { deviation, ..self }
    }

    /// Keeps each image's proportions, centres it, and fills the rest with `pad`.
    ///
    /// `pad` is a pixel's value, such as YOLO's 114, and is normalised like any other.
    /// [`placement`](Self::placement) says where an image lands.
    #[must_use]
    pub fn with_letterbox(self, pad: f32) -> Self {
        Self { letterbox_pad: Some(pad), ..self }
    }

    /// The output's width in pixels.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The output's height in pixels.
    pub fn height(&self) -> usize {
        self.height
    }

    /// The output's dtype.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Whether the output is NHWC rather than NCHW.
    pub fn is_nhwc(&self) -> bool {
        self.channels_last
    }

    /// The shape of the output for `batch` images.
    pub fn output_shape(&self, batch: usize) -> [usize; 4] {
        if self.channels_last {
            [batch, self.height, self.width, CHANNELS]
        } else {
            [batch, CHANNELS, self.height, self.width]
        }
    }

    /// Where an image of this size lands in the output.
    ///
    /// A letterboxed image's shorter side is rounded to the nearest pixel, and is at least one.
    /// An odd pixel of padding goes to the right, or below.
    pub fn placement(&self, source_width: usize, source_height: usize) -> Placement {
        let (source, output) = ([source_width, source_height], [self.width, self.height]);
        let resized =
            if self.letterbox_pad.is_some() { geometry::fit(source, output) } else { output };
        Placement::centred(source, resized, output)
    }

    /// Checks that the dtype is a float, each side is in 1..=[`MAX_SIDE`](Self::MAX_SIDE), every
    /// number is finite, and no deviation is zero.
    pub fn check(&self) -> Result<(), ErrorKind> {
        let Self { dtype, scale, mean, deviation, .. } = *self;
        require(dtype.kind() == Kind::Float, || {
            format!("the output must be a float, not {dtype}")
        })?;
        check_size("the output", self.width, self.height)?;
        require(self.pad().is_finite(), || format!("the pad value {} is not finite", self.pad()))?;
        // A zero deviation, or a scale or mean that is not finite, shows in the folded numbers.
        let folded = self.normalisation().into_iter().flat_map(|each| [each.gain, each.bias]);
        require(folded.chain(deviation).all(f32::is_finite), || {
            format!(
                "scale {scale}, mean {mean:?} and deviation {deviation:?} must be finite, \
                 and stay so when divided by the deviation"
            )
        })
    }

    /// Checks that each side of a source is in 1..=[`MAX_SIDE`](Self::MAX_SIDE), no pitch is over
    /// [`MAX_PITCH`](Self::MAX_PITCH), and it has a chroma plane if and only if it is NV12.
    pub fn check_source(&self, source: &Source) -> Result<(), ErrorKind> {
        let Source { format, pixels, chroma, chroma_phase, .. } = *source;
        check_size("an image", source.width, source.height)?;
        let pitch = pixels.pitch.max(chroma.map_or(0, |plane| plane.pitch));
        require(pitch <= Self::MAX_PITCH, || {
            format!("a pitch of {pitch} bytes is over the limit of {}", Self::MAX_PITCH)
        })?;
        require(chroma.is_some() == matches!(format, PixelFormat::Nv12(..)), || {
            let needs = if chroma.is_some() { "has no" } else { "needs a" };
            format!("the format {format:?} {needs} chroma plane")
        })?;
        require(chroma_phase.iter().all(|&phase| phase < 2), || {
            format!("the chroma phase {chroma_phase:?} must be 0 or 1 on each axis")
        })
    }

    /// The normalisation of each of the output's channels.
    #[doc(hidden)]
    pub fn normalisation(&self) -> [Normalisation; CHANNELS] {
        std::array::from_fn(|channel| Normalisation {
            gain: self.scale / self.deviation[channel],
            bias: -self.mean[channel] / self.deviation[channel],
        })
    }

    /// The value of the padding, before normalisation.
    #[doc(hidden)]
    pub fn pad(&self) -> f32 {
        self.letterbox_pad.unwrap_or(0.0)
    }

    /// Whether the output's channels are in the reverse of the order that `format` decodes to.
    #[doc(hidden)]
    pub fn reverses(&self, format: PixelFormat) -> bool {
        self.bgr != matches!(format, PixelFormat::Bgr | PixelFormat::Bgra)
    }
}

fn check_size(what: &str, width: usize, height: usize) -> Result<(), ErrorKind> {
    let sides = 1..=Preprocess::MAX_SIDE;
    require(sides.contains(&width) && sides.contains(&height), || {
        format!("{what} is {width}×{height} pixels, but each side must be in {sides:?}")
    })
}

fn require(holds: bool, reason: impl FnOnce() -> String) -> Result<(), ErrorKind> {
    if holds { Ok(()) } else { Err(ErrorKind::InvalidArgument(reason())) }
}
