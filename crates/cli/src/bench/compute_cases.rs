//! The benchmark's cases that compute on the device.
//!
//! Each is set beside a plain copy that moves as many bytes. That is also the peer on a
//! GPU; on the CPU the peer is ndarray.

use std::time::Instant;

use anyhow::{Result, ensure};
use bytemuck::Pod;
use ndarray::{ArrayD, ArrayViewD, Zip};
use tensorlift::{Buffer, DType, DeviceKind, Element, Tensor, bf16, f16};

use super::{
    cases::Bench,
    timing::{Rhythm, Timing, Who, contest},
};

/// A shape, the order of its axes in the result, and the size of an element.
type Permutation<'a> = (&'a [usize], &'a [usize], usize);

const PERMUTATIONS: [Permutation<'_>; 7] = [
    (&[16384, 16384], &[1, 0], 4),
    (&[16384, 16384], &[1, 0], 2),
    (&[16384, 16384], &[1, 0], 1),
    (&[128, 256, 56, 56], &[0, 2, 3, 1], 2),
    (&[32, 2160, 3840, 3], &[0, 3, 1, 2], 1),
    (&[32, 2048, 32, 128], &[0, 2, 1, 3], 2),
    (&[37, 41, 43, 47, 53], &[4, 3, 2, 1, 0], 4),
];

type HostWork<'a> = Option<Box<dyn FnMut() + 'a>>;

impl Bench {
    pub fn run_compute_cases(&mut self) -> Result<()> {
        self.first_use()?;
        let picked = if self.thorough { &PERMUTATIONS[..] } else { &PERMUTATIONS[3..4] };
        picked.iter().try_for_each(|&permutation| self.permute("permute", permutation))?;
        for seed in 0..if self.thorough && !self.is_cpu() { 50 } else { 0 } {
            let (shape, axes, size) = random_permutation(seed);
            self.permute("random permute", (&shape, &axes, size))?;
        }
        self.cast(bf16::from_f32)?;
        if self.thorough {
            self.cast(f16::from_f32)?;
            self.cast(|x: u8| f32::from(x))?;
            self.cast(|x: f32| x as u8)?;
            self.cast(|x: f64| x as f32)?;
        }
        self.fill_and_map()?;
        self.tiny_operation("tiny map, waited for", 1)?;
        self.tiny_operation("tiny map, 100 in a row", 100)
    }

    fn is_cpu(&self) -> bool {
        self.stream.device().kind() == DeviceKind::Cpu
    }

    /// A buffer that repeats the source.
    fn random_buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = self.stream.zeros::<u8>(len * size_of::<T>())?;
        for piece in tensorlift_core::crew::pieces(0..bytes.len(), self.buffer.len()) {
            self.stream.copy(&self.buffer.slice(..piece.len())?, &bytes.slice(piece)?)?;
        }
        Ok(bytes.cast()?)
    }

    /// Times work that reads and writes `bytes` in all.
    fn on_device(
        &mut self,
        case: String,
        bytes: usize,
        ours: impl Fn() -> tensorlift::Result<()>,
        mut ndarray: HostWork<'_>,
    ) -> Result<()> {
        let (from, to) = (self.random_buffer::<u8>(bytes / 2)?, self.stream.zeros(bytes / 2)?);
        // Several in a row keep the latency of launching and of waking out of the figure.
        let times = if self.is_cpu() { 1 } else { 50 };
        let timings = contest(Rhythm::BackToBack, |who| {
            match (who, &mut ndarray) {
                (Who::Tensorlift, _) => (0..times).try_for_each(|_| ours())?,
                (Who::Peer, Some(work)) => work(),
                _ => (0..times).try_for_each(|_| self.stream.copy(&from, &to))?,
            }
            Ok(self.stream.synchronize().wait().map(|()| None)?)
        })?;
        self.record(
            case,
            bytes,
            if ndarray.is_some() { "ndarray" } else { "bare copy" },
            timings.map(|timing| timing.each_of(times)),
        );
        Ok(())
    }

    fn permute(&mut self, name: &str, (shape, axes, size): Permutation<'_>) -> Result<()> {
        let mut shape = shape.to_vec();
        while self.is_cpu() && shape.iter().product::<usize>() * size > self.source.len() / 4 {
            let longest = (0..shape.len()).max_by_key(|&axis| shape[axis]).unwrap_or(0);
            shape[longest] /= 2;
        }
        let case = format!("{name} u{} {shape:?} by {axes:?}", 8 * size).replace(", ", ",");
        match size {
            _ if !self.wants(&case) => Ok(()),
            1 => self.permute_as::<u8>(case, &shape, axes),
            2 => self.permute_as::<u16>(case, &shape, axes),
            4 => self.permute_as::<u32>(case, &shape, axes),
            _ => self.permute_as::<u64>(case, &shape, axes),
        }
    }

    fn permute_as<T: Element + Pod + PartialEq>(
        &mut self,
        case: String,
        shape: &[usize],
        axes: &[usize],
    ) -> Result<()> {
        let (len, source) = (shape.iter().product(), self.source.clone());
        let from = Tensor::from_buffer(&self.stream, &self.random_buffer::<T>(len)?, shape)?
            .permute(axes)?;
        let (to, elements) = (
            Tensor::zeros(&self.stream, from.shape(), T::DTYPE)?,
            bytemuck::cast_slice::<u8, T>(&source),
        );
        let mut ndarray: HostWork<'_> = None;
        if self.is_cpu() {
            let (view, mut out) = (
                ArrayViewD::from_shape(shape, &elements[..len])?.permuted_axes(axes),
                ArrayD::default(from.shape()),
            );
            ndarray = Some(Box::new(move || out.assign(&view)));
        }
        self.on_device(case.clone(), 2 * len * size_of::<T>(), || to.copy_from(&from), ndarray)?;

        let step = len / 4099;
        let samples =
            to.reshape([len])?.slice_with_step(0, .., step as isize)?.to_vec::<T>().wait()?;
        let position = |index: usize| {
            let axes = from.shape().iter().zip(from.strides()).rev();
            axes.fold((index, 0), |(index, at), (&extent, &stride)| {
                (index / extent, at + index % extent * stride as usize)
            })
            .1
        };
        ensure!(
            samples
                .iter()
                .enumerate()
                .all(|(i, sample)| *sample == elements[position(i * step) % elements.len()]),
            "{case}: the bytes differ"
        );
        Ok(())
    }

    fn cast<F: Element + Pod, T: Element + Pod + Into<f64>>(
        &mut self,
        convert: impl Fn(F) -> T + Copy,
    ) -> Result<()> {
        let case = format!("cast {} to {}", F::DTYPE, T::DTYPE);
        if !self.wants(&case) {
            return Ok(());
        }
        let (source, len) =
            (self.source.clone(), self.source.len() / if self.is_cpu() { 16 } else { 8 });
        let elements = &bytemuck::cast_slice::<u8, F>(&source)[..len];
        let (from, to) = (
            Tensor::from_buffer(&self.stream, &self.random_buffer::<F>(len)?, [len])?,
            Tensor::zeros(&self.stream, [len], T::DTYPE)?,
        );
        let mut out = ndarray::Array1::<T>::default(len);
        let ndarray: HostWork<'_> = self.is_cpu().then(|| {
            Box::new(move || {
                Zip::from(&mut out).and(elements).for_each(|to, &from| *to = convert(from))
            }) as _
        });
        self.on_device(
            case.clone(),
            len * (size_of::<F>() + size_of::<T>()),
            || to.copy_from(&from),
            ndarray,
        )?;
        let same = |(actual, &from): (T, &F)| {
            [actual.into(), convert(from).into()].iter().all(|x: &f64| x.is_nan())
                || actual.into() == convert(from).into()
        };
        ensure!(
            to.slice(0, ..1 << 16)?.to_vec::<T>().wait()?.into_iter().zip(elements).all(same),
            "{case}: the values differ"
        );
        Ok(())
    }

    fn fill_and_map(&mut self) -> Result<()> {
        let (columns, len) = (1024, self.source.len() / if self.is_cpu() { 16 } else { 4 });
        let (rows, fill, map) = (len / columns, "fill f64", "map f32 x * row + column");
        if self.wants(fill) {
            let to = Tensor::zeros(&self.stream, [len / 2], DType::F64)?;
            self.on_device(fill.into(), 4 * len, || to.fill(0.1), None)?;
            ensure!(
                to.slice(0, len / 2 - 9..)?.to_vec::<f64>().wait()? == [0.1; 9],
                "{fill}: the values differ"
            );
        }
        if self.wants(map) {
            let floats = |shape: [usize; 2]| {
                anyhow::Ok(
                    Tensor::from_buffer(
                        &self.stream,
                        &self.random_buffer::<i32>(shape[0] * shape[1])?,
                        shape,
                    )?
                    .cast(DType::F32)?,
                )
            };
            let (x, row, column, to) = (
                floats([rows, columns])?,
                floats([1, columns])?,
                floats([rows, 1])?,
                floats([rows, columns])?,
            );
            self.on_device(
                map.into(),
                8 * len,
                || to.map_from([&x, &row, &column], |[x, row, column]| x * row + column),
                None,
            )?;
            let value = |index: usize| bytemuck::cast_slice::<u8, i32>(&self.source)[index] as f32;
            let expected =
                (0..columns).map(|at| value(len - columns + at) * value(at) + value(rows - 1));
            ensure!(
                to.slice(0, rows - 1..)?.to_vec::<f32>().wait()?.into_iter().eq(expected),
                "{map}: the values differ"
            );
        }
        Ok(())
    }

    fn tiny_operation(&mut self, case: &str, times: usize) -> Result<()> {
        if !self.wants(case) {
            return Ok(());
        }
        let x = self.stream.upload(&[-1.0f32, 2.0].repeat(8)).wait()?;
        let y = x.duplicate()?;
        let timings = contest(Rhythm::BackToBack, |who| match who {
            Who::Tensorlift => {
                (0..times).try_for_each(|_| y.map_from([&x], |[x]| x.max(0.0)))?;
                Ok(self.stream.synchronize().wait().map(|()| None)?)
            }
            _ => self.limit.launch(times).map(|()| None),
        })?;
        ensure!(y.to_vec::<f32>().wait()? == [0.0, 2.0].repeat(8), "{case}: the values differ");
        self.record(case.into(), 0, "bare launch", timings.map(|timing| timing.each_of(times)));
        Ok(())
    }

    /// The slowest first use of several kinds of kernel, beside their second use.
    fn first_use(&mut self) -> Result<()> {
        let case = "first use of a kernel";
        if !self.wants(case) || self.is_cpu() {
            return Ok(());
        }
        let x = Tensor::ones(&self.stream, [301, 33, 65], DType::I16)?;
        let kinds: [&dyn Fn() -> tensorlift::Result<Tensor>; 4] = [
            &|| x.cast(DType::F8E5M2),
            &|| Tensor::map([&x], |[x]| (x * 0.5).tanh() + x.exp()),
            &|| x.permute([2, 0, 1])?.cast(DType::F16),
            &|| x.bitcast(DType::U8)?.permute([2, 1, 0])?.contiguous(),
        ];
        let mut slowest = [0f64; 2];
        for kind in kinds {
            for slowest in &mut slowest {
                let start = Instant::now();
                kind()?.stream().synchronize().wait()?;
                *slowest = slowest.max(start.elapsed().as_secs_f64());
            }
        }
        self.record(
            case.into(),
            0,
            "second use",
            [slowest[0], slowest[1], slowest[1]]
                .map(|seconds| Timing { seconds, cpu_seconds: 0.0 }),
        );
        Ok(())
    }
}

/// Of rank 2 to 6, with odd extents, and about 200 MB.
fn random_permutation(seed: u64) -> (Vec<usize>, Vec<usize>, usize) {
    let mut random = fastrand::Rng::with_seed(seed + 1000);
    let (rank, size) = (random.usize(2..=6), 1 << random.u32(..4));
    let weights: Vec<f64> = (0..rank).map(|_| 0.4 + random.f64()).collect();
    let extent =
        |weight: &f64| (2e8 / size as f64).powf(weight / weights.iter().sum::<f64>()) as usize | 1;
    let mut axes = Vec::from_iter(0..rank);
    while axes.is_sorted() {
        random.shuffle(&mut axes);
    }
    (weights.iter().map(extent).collect(), axes, size)
}
