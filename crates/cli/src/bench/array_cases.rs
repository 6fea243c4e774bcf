//! The benchmark's cases that upload strided arrays and frames.

use anyhow::{Result, ensure};
use ndarray::{ArrayView2, s};
use tensorlift::{DType, Frame, Image, PixelFormat, Preprocess, bf16};

use super::{
    cases::Bench,
    timing::{Rhythm, Who, contest},
};

impl Bench {
    /// The peer makes the array dense with ndarray, and then uploads it.
    pub fn upload_views(&mut self) -> Result<()> {
        let (source, side) = (
            self.source.clone(),
            (self.source.len().min(512 << 20) / 8).isqrt() / if self.thorough { 1 } else { 2 },
        );
        let floats: &[f32] = bytemuck::cast_slice(&source);
        type Cut = fn(ArrayView2<'_, f32>) -> ArrayView2<'_, f32>;
        let cases: [(&str, Cut, DType); 4] = [
            ("transposed", |array| array.reversed_axes(), DType::F32),
            ("stepped", |array| array.slice_move(s![.., ..;2]), DType::F32),
            (
                "cropped",
                |array| {
                    array.slice_move(s![
                        7..7 + array.nrows() * 6000 / 8192,
                        9..9 + array.nrows() * 6000 / 8192
                    ])
                },
                DType::F32,
            ),
            ("as bf16", |array| array, DType::BF16),
        ];
        for (name, cut, dtype) in cases {
            let case = format!("upload f32 {side}x{side} {name}");
            if !self.wants(&case) {
                continue;
            }
            let mut arrays = floats
                .chunks_exact(side * side)
                .cycle()
                .flat_map(|array| ArrayView2::from_shape((side, side), array))
                .map(cut);
            let mut next = || arrays.next().expect("the arrays go round");
            let bytes = next().len() * 4;
            let timings = contest(Rhythm::BackToBack, |who| match (who, next()) {
                (Who::Tensorlift, view) => {
                    Ok(Some(Box::new(self.stream.upload_as(view, dtype).wait()?)))
                }
                (Who::Peer, view) if dtype == DType::F32 => self
                    .peer
                    .write(
                        0,
                        bytemuck::cast_slice(
                            view.as_standard_layout().as_slice().unwrap_or_default(),
                        ),
                    )
                    .map(|()| None),
                (Who::Peer, view) => self
                    .peer
                    .write(
                        0,
                        bytemuck::cast_slice(
                            view.mapv(bf16::from_f32).as_slice().unwrap_or_default(),
                        ),
                    )
                    .map(|()| None),
                (Who::Limit, view) => {
                    self.limit.cross(0, view.len() * dtype.size(), 0).map(|()| None)
                }
            })?;
            let view = next();
            let back = self
                .stream
                .upload_as(view, dtype)
                .wait()?
                .slice(0, view.nrows() - 9..)?
                .to_vec_as::<f32>()
                .wait()?;
            let narrowed =
                |&x: &f32| if dtype == DType::F32 { x } else { bf16::from_f32(x).into() };
            let expected = view.slice(s![-9.., ..]).into_iter().map(narrowed);
            ensure!(
                back.into_iter().zip(expected).all(|(a, b)| a == b || a.is_nan() && b.is_nan()),
                "{case}: the values differ"
            );
            self.record(case, bytes, "ndarray", timings);
        }
        Ok(())
    }

    /// From ordinary host memory to a normalised 640×640 NCHW f16 batch.
    pub fn frames(&mut self) -> Result<()> {
        const SIZE: [usize; 3] = [1920, 1080, 3];
        let (each, stream, source) =
            (SIZE.iter().product::<usize>(), self.stream.clone(), self.source.clone());
        let count = (source.len() / 2 / each).min(32);
        let options = Preprocess::new(640, 640)
            .with_dtype(DType::F16)
            .with_mean([0.485, 0.456, 0.406])
            .with_deviation([0.229, 0.224, 0.225]);
        for together in [true, false] {
            let case = format!(
                "preprocess {count} host 1080p frames, {}",
                if together { "as a batch" } else { "one by one" }
            );
            if !self.wants(&case) {
                continue;
            }
            let prepare = |batch: &[u8]| {
                let images: Vec<_> = if together {
                    let buffers = stream.upload_batch(batch.chunks(each)).wait()?;
                    buffers
                        .iter()
                        .map(|buffer| Image::from_buffer(&stream, buffer, SIZE, 1920 * 3))
                        .collect::<Result<_, _>>()?
                } else {
                    let queue = |frame| {
                        Image::new(&stream, 1920, 1080, 3).and_then(|image| {
                            image.queue_write_pitched(frame, 1920 * 3).wait().map(|()| image)
                        })
                    };
                    batch.chunks(each).map(queue).collect::<Result<_, _>>()?
                };
                let frames: Vec<_> = images
                    .iter()
                    .map(|image| Frame::new(image, PixelFormat::Rgb))
                    .collect::<Result<_, _>>()?;
                let (input, _) = stream.preprocess(&frames, &options)?;
                stream.synchronize().wait().map(|()| input)
            };
            let timings = contest(Rhythm::BackToBack, |who| {
                let range = self.next_range(count * each);
                match who {
                    Who::Tensorlift => Ok(Some(Box::new(prepare(&source[range])?))),
                    _ => self.write(who, range),
                }
            })?;
            // The first output pixel lies on column 1, 11/32 of the way from row 0 to row 1.
            let red = (f32::from(source[3]) * 21.0 + f32::from(source[1920 * 3 + 3]) * 11.0) / 32.0;
            let first = prepare(&source[..each])?
                .reshape([3 * 640 * 640])?
                .slice(0, ..1)?
                .to_vec_as::<f32>()
                .wait()?[0];
            ensure!(
                (first - (red / 255.0 - 0.485) / 0.229).abs() < 2e-3,
                "{case}: the values differ"
            );
            self.record(case, count * each, "upload alone", timings);
        }
        Ok(())
    }
}
