//! Random images and options. The tests of the GPU's kernel use them too.

use fastrand::Rng;
use tensorlift_core::preprocess::{
    self, PixelFormat, Plane, Preprocess, Source, YuvMatrix, YuvRange,
};

pub const FORMATS: [PixelFormat; 8] = [
    PixelFormat::Rgb,
    PixelFormat::Bgr,
    PixelFormat::Bgra,
    PixelFormat::Grey,
    PixelFormat::Nv12(YuvMatrix::Bt601, YuvRange::Limited),
    PixelFormat::Nv12(YuvMatrix::Bt601, YuvRange::Full),
    PixelFormat::Nv12(YuvMatrix::Bt709, YuvRange::Limited),
    PixelFormat::Nv12(YuvMatrix::Bt709, YuvRange::Full),
];

pub struct Image {
    pub source: Source,
    /// Pixels and chroma. Each ends with the region's last byte.
    pub planes: [Vec<u8>; 2],
}

impl Image {
    /// Noise, at an unaligned offset and pitch.
    pub fn random(rng: &mut Rng, format: PixelFormat, width: usize, height: usize) -> Self {
        let chroma_phase = [rng.usize(..2), rng.usize(..2)];
        let mut plane = |row_bytes: usize, rows: usize| {
            let plane = Plane { offset: rng.usize(..9), pitch: row_bytes + rng.usize(..5) };
            let mut bytes = vec![0; plane.offset + (rows - 1) * plane.pitch + row_bytes];
            rng.fill(&mut bytes);
            (plane, bytes)
        };
        let (pixels, pixel_bytes) = plane(width * format.channels(), height);
        let pairs = [width + chroma_phase[0], height + chroma_phase[1]].map(|len| len.div_ceil(2));
        let (chroma, chroma_bytes) =
            matches!(format, PixelFormat::Nv12(..)).then(|| plane(pairs[0] * 2, pairs[1])).unzip();
        let source = Source { format, width, height, pixels, chroma, chroma_phase };
        Self { source, planes: [pixel_bytes, chroma_bytes.unwrap_or_default()] }
    }

    /// Of any format, and up to `max_side` each way.
    pub fn any(rng: &mut Rng, max_side: usize) -> Self {
        let format = FORMATS[rng.usize(..FORMATS.len())];
        let [width, height] = [(); 2].map(|()| rng.usize(1..=max_side));
        Self::random(rng, format, width, height)
    }
}

/// The choices behind a [`Preprocess`].
#[derive(Debug)]
pub struct Settings {
    pub width: usize,
    pub height: usize,
    pub nhwc: bool,
    pub bgr: bool,
    pub scale: f32,
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
    pub pad: Option<f32>,
}

impl Settings {
    pub fn random(rng: &mut Rng, width: usize, height: usize) -> Self {
        Self {
            width,
            height,
            nhwc: rng.bool(),
            bgr: rng.bool(),
            scale: if rng.bool() { 1.0 } else { 1.0 / 255.0 },
            mean: [(); 3].map(|()| rng.f32()),
            deviation: [(); 3].map(|()| 0.2 + rng.f32()),
            pad: rng.bool().then(|| rng.u8(..).into()),
        }
    }

    pub fn options(&self) -> Preprocess {
        let options = Preprocess::new(self.width, self.height).with_scale(self.scale);
        let options = options.with_mean(self.mean).with_deviation(self.deviation);
        let options = if self.nhwc { options.with_nhwc() } else { options };
        let options = if self.bgr { options.with_bgr() } else { options };
        self.pad.map_or(options, |pad| options.with_letterbox(pad))
    }
}

/// The bytes of the output.
pub fn run_on_cpu(options: &Preprocess, images: &[Image], threads: usize) -> Vec<u8> {
    options.check().unwrap();
    let locate = |image: &Image| {
        options.check_source(&image.source).unwrap();
        (image.source, image.planes.each_ref().map(|plane| plane.as_ptr()))
    };
    let sources: Vec<_> = images.iter().map(locate).collect();
    let elements: usize = options.output_shape(images.len()).iter().product();
    let mut output = vec![0xFF; elements * options.dtype().size()];
    // SAFETY: all is checked, each image holds its regions, and the output has the whole shape.
    unsafe { preprocess::run(options, &sources, output.as_mut_ptr(), threads) };
    output
}
