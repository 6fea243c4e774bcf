//! Pixel formats, and the constants that turn YUV into RGB.

/// The largest value of a channel.
pub const WHITE: f32 = 255.0;

/// The value of U and of V that has no colour.
pub const CHROMA_ZERO: f32 = 128.0;

/// What the bytes of an 8-bit image mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PixelFormat {
    /// Red, green, blue.
    Rgb,
    /// Blue, green, red, as OpenCV has them.
    Bgr,
    /// Blue, green, red, and a fourth byte that is ignored.
    Bgra,
    /// One byte that stands for all three channels.
    Grey,
    /// A plane of luma, and a plane with one pair of U and V for each 2×2 pixels, as video decoders
    /// give them.
    ///
    /// Each pixel takes the pair that covers it, with no interpolation. Its red, green and blue are
    /// clamped to 0..=255, but not rounded, before the resize.
    Nv12(YuvMatrix, YuvRange),
}

impl PixelFormat {
    /// The bytes of one pixel in the first plane.
    pub const fn channels(self) -> usize {
        match self {
            Self::Rgb | Self::Bgr => 3,
            Self::Bgra => 4,
            Self::Grey | Self::Nv12(..) => 1,
        }
    }
}

/// The standard that defines luma and chroma from red, green and blue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum YuvMatrix {
    /// ITU-R BT.601: standard-definition video, and JPEG.
    Bt601,
    /// ITU-R BT.709: high-definition video.
    Bt709,
}

/// The part of a byte's range that luma and chroma use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum YuvRange {
    /// Luma in 16..=235 and chroma in 16..=240, as in most video.
    Limited,
    /// All of 0..=255, as in JPEG.
    Full,
}

/// The weights that give red, green and blue from the bytes of Y, U and V.
///
/// A channel is `y * luma_gain + luma_bias`, plus its weights times U and V less [`CHROMA_ZERO`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the formula above explains the fields")]
pub struct YuvToRgb<T = f32> {
    pub luma_gain: T,
    pub luma_bias: T,
    pub red_per_v: T,
    pub green_per_u: T,
    pub green_per_v: T,
    pub blue_per_u: T,
}

impl YuvToRgb {
    /// The weights of a standard.
    pub fn new(matrix: YuvMatrix, range: YuvRange) -> Self {
        let (red, blue): (f64, f64) = match matrix {
            YuvMatrix::Bt601 => (0.299, 0.114),
            YuvMatrix::Bt709 => (0.2126, 0.0722),
        };
        let (black, luma_gain, chroma_gain) = match range {
            YuvRange::Limited => (16.0, 255.0 / 219.0, 255.0 / 224.0),
            YuvRange::Full => (0.0, 1.0, 1.0),
        };
        let green = 1.0 - red - blue;
        let [red_per_v, blue_per_u] = [red, blue].map(|share| 2.0 * (1.0 - share) * chroma_gain);
        Self {
            luma_gain: luma_gain as f32,
            luma_bias: (-black * luma_gain) as f32,
            red_per_v: red_per_v as f32,
            green_per_u: (-blue_per_u * blue / green) as f32,
            green_per_v: (-red_per_v * red / green) as f32,
            blue_per_u: blue_per_u as f32,
        }
    }

    #[inline(always)]
    pub(super) fn apply(&self, [y, u, v]: [f32; 3]) -> [f32; 3] {
        let luma = y.mul_add(self.luma_gain, self.luma_bias);
        let (u, v) = (u - CHROMA_ZERO, v - CHROMA_ZERO);
        let red = v.mul_add(self.red_per_v, luma);
        let green = v.mul_add(self.green_per_v, u.mul_add(self.green_per_u, luma));
        let blue = u.mul_add(self.blue_per_u, luma);
        [red.clamp(0.0, WHITE), green.clamp(0.0, WHITE), blue.clamp(0.0, WHITE)]
    }
}
