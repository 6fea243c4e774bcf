//! The CPU's preprocessing against its definition and against PyTorch.

mod cases;
mod reference;

use cases::{FORMATS, Image, Settings, run_on_cpu};
use fastrand::Rng;
use tensorlift_core::{
    DType, ErrorKind, Kind,
    cast::cast_slice,
    preprocess::{PixelFormat, Plane, Preprocess, Source, YuvMatrix, YuvRange},
};

/// How far a value may be from PyTorch's, in levels of 255.
const PYTORCH_TOLERANCE: f32 = 1e-4;

/// How far a value may be from the exact one, in levels of 255. Positions are rounded to f32, as
/// PyTorch rounds them, so it grows with the source.
fn exact_tolerance(source: &Source) -> f64 {
    2e-4 + 255.0 * (source.width + source.height) as f64 * f64::from(f32::EPSILON)
}

fn run_as_f32(options: &Preprocess, images: &[Image], threads: usize) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(&run_on_cpu(options, images, threads))
}

fn assert_matches_reference(settings: &Settings, images: &[Image], threads: usize) {
    let output = run_as_f32(&settings.options(), images, threads);
    for (image, actual) in images.iter().zip(output.chunks(output.len() / images.len())) {
        let expected = reference::preprocess(settings, image);
        for (index, (&actual, (expected, level))) in actual.iter().zip(expected).enumerate() {
            assert!(
                (f64::from(actual) - expected).abs() <= exact_tolerance(&image.source) * level,
                "element {index} is {actual}, not {expected}, for {settings:?} of {:?}",
                image.source
            );
        }
    }
}

fn dense_rgb(width: usize, height: usize) -> Source {
    let pixels = Plane { offset: 0, pitch: width * 3 };
    Source { format: PixelFormat::Rgb, width, height, pixels, chroma: None, chroma_phase: [0; 2] }
}

#[test]
fn mixed_batches_match_the_definition() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..200 {
        let (width, height) = (rng.usize(1..40), rng.usize(1..24));
        let settings = Settings::random(&mut rng, width, height);
        let images = [2, 9, 70].map(|max_side| Image::any(&mut rng, max_side));
        assert_matches_reference(&settings, &images, 1);
    }
}

#[test]
fn bands_on_several_threads_join_up() {
    let mut rng = Rng::with_seed(2);
    let images = [0, 6].map(|format| Image::random(&mut rng, FORMATS[format], 301, 97));
    assert_matches_reference(&Settings::random(&mut rng, 700, 150), &images, 4);
}

#[test]
fn the_longest_sides_work() {
    let mut rng = Rng::with_seed(3);
    let sizes = [(Preprocess::MAX_SIDE, 1), (1, Preprocess::MAX_SIDE)];
    let images = sizes.map(|(width, height)| Image::random(&mut rng, FORMATS[4], width, height));
    for (width, height) in sizes {
        assert_matches_reference(&Settings::random(&mut rng, width, height), &images, 2);
    }
}

#[test]
fn the_resize_matches_pytorch() {
    let fixture: serde_json::Value =
        serde_json::from_str(include_str!("pytorch_bilinear.json")).unwrap();
    let cases = fixture["cases"].as_array().unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let size = |name| serde_json::from_value::<[usize; 2]>(case[name].clone()).unwrap();
        let ([width, height], output) = (size("source"), size("output"));
        let noise = (0..(width * height * 3) as u64).map(|i| ((i * i % 65521 * 40503) >> 8) as u8);
        let image = Image { source: dense_rgb(width, height), planes: [noise.collect(), vec![]] };
        let actual =
            run_as_f32(&Preprocess::new(output[0], output[1]).with_scale(1.0), &[image], 1);

        let actual = actual.iter().step_by(case["step"].as_u64().unwrap() as usize);
        let expected: Vec<f32> = serde_json::from_value(case["values"].clone()).unwrap();
        assert_eq!(actual.len(), expected.len());
        for (actual, expected) in actual.zip(expected) {
            let error = (actual - expected).abs();
            assert!(error <= PYTORCH_TOLERANCE, "{width}×{height} to {output:?} is off by {error}");
        }
    }
}

#[test]
fn the_primaries_of_each_yuv_standard_decode() {
    use {YuvMatrix::*, YuvRange::*};
    let primaries = [
        (Bt601, Limited, [[81, 90, 240], [145, 54, 34], [41, 240, 110]]),
        (Bt601, Full, [[76, 85, 255], [150, 44, 21], [29, 255, 107]]),
        (Bt709, Limited, [[63, 102, 240], [173, 42, 26], [32, 240, 118]]),
        (Bt709, Full, [[54, 99, 255], [182, 30, 12], [18, 255, 116]]),
    ];
    for (matrix, range, colours) in primaries {
        let format = PixelFormat::Nv12(matrix, range);
        let chroma = Some(Plane { offset: 0, pitch: 2 });
        let source = Source { format, chroma, ..dense_rgb(1, 1) };
        let images = colours.map(|[y, u, v]| Image { source, planes: [vec![y], vec![u, v]] });
        let output = run_as_f32(&Preprocess::new(1, 1), &images, 1);
        let identity = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0];
        let near = output.iter().zip(identity).all(|(value, ideal)| (value - ideal).abs() < 0.006);
        assert!(near, "{format:?} gives {output:?}");
    }
}

#[test]
fn every_float_dtype_is_the_f32_result_rounded_once() {
    let mut rng = Rng::with_seed(4);
    for dtype in DType::ALL.into_iter().filter(|dtype| dtype.kind() == Kind::Float) {
        let options = Settings::random(&mut rng, 37, 11).options();
        let images = [(); 3].map(|()| Image::any(&mut rng, 50));
        let single = run_on_cpu(&options, &images, 1);
        let mut expected = vec![0; single.len() / 4 * dtype.size()];
        cast_slice(&single, DType::F32, &mut expected, dtype);
        assert!(run_on_cpu(&options.with_dtype(dtype), &images, 1) == expected, "{dtype}");
    }
}

#[test]
fn a_letterbox_is_centred_and_keeps_proportions() {
    let stretch = Preprocess::new(640, 480);
    let letterbox = stretch.with_letterbox(114.0);
    for (options, (width, height), expected) in [
        (stretch, (1920, 1080), [0, 0, 640, 480]),
        (letterbox, (1920, 1080), [0, 60, 640, 360]),
        (letterbox, (32, 24), [0, 0, 640, 480]),
        (letterbox, (333, 1000), [240, 0, 160, 480]),
        (letterbox, (101, 480), [269, 0, 101, 480]),
        (letterbox, (60_000, 1), [0, 239, 640, 1]),
    ] {
        let place = options.placement(width, height);
        assert_eq!([place.x_offset, place.y_offset, place.width, place.height], expected);
        let [left, top, across, down] = expected.map(|pixels| pixels as f32);
        assert_eq!(place.to_source(left, top), (0.0, 0.0));
        let (right, bottom) = place.to_source(left + across, top + down);
        assert!((right - width as f32).abs() < 0.01 && (bottom - height as f32).abs() < 0.01);
    }
}

#[test]
fn bad_options_and_sources_are_refused_with_their_numbers() {
    let (good, rgb) = (Preprocess::new(4, 4), dense_rgb(2, 2));
    let wide = Plane { offset: 0, pitch: 1 << 32 };
    for (result, expected) in [
        (good.with_dtype(DType::U8).check(), "not u8"),
        (Preprocess::new(0, 4).check(), "0×4"),
        (Preprocess::new(4, 65536).check(), "4×65536"),
        (good.with_scale(f32::NAN).check(), "scale NaN"),
        (good.with_mean([0.0, f32::INFINITY, 0.0]).check(), "mean [0.0, inf, 0.0]"),
        (good.with_deviation([1.0, 1.0, 0.0]).check(), "deviation [1.0, 1.0, 0.0]"),
        (good.with_deviation([f32::INFINITY; 3]).check(), "deviation [inf"),
        (good.with_letterbox(f32::NAN).check(), "pad value NaN"),
        (good.check_source(&dense_rgb(3, 0)), "3×0"),
        (good.check_source(&dense_rgb(65536, 1)), "65536×1"),
        (good.check_source(&Source { pixels: wide, ..rgb }), "4294967296"),
        (good.check_source(&Source { format: FORMATS[4], ..rgb }), "needs a chroma plane"),
        (good.check_source(&Source { chroma: Some(rgb.pixels), ..rgb }), "has no chroma plane"),
        (good.check_source(&Source { chroma_phase: [0, 2], ..rgb }), "[0, 2]"),
    ] {
        let refused =
            matches!(&result, Err(ErrorKind::InvalidArgument(why)) if why.contains(expected));
        assert!(refused, "{result:?} does not say {expected:?}");
    }
}
