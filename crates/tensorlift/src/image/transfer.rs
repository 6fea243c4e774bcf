//! The calls that move images to and from the host.

use bytemuck::Pod;
use ndarray::{Array3, ArrayViewMut3, AsArray, Ix3};
use tensorlift_core::{Element, Result};

use super::{Image, check_pitch};
use crate::{Failed, HostLayout, Pending, Sink, Source, Stream, transfer::Until};

/// # Transfers
///
/// An array has the shape (height, width, channels), and any layout. Other host memory has this
/// image's rows `pitch` bytes apart, and needs no padding after the last. To move part of an image,
/// take a [region](Self::region) first.
impl<T: Element + Pod> Image<T> {
    /// Copies an array to a new image.
    pub fn from_array<'a>(stream: &Stream, from: impl AsArray<'a, T, Ix3>) -> Pending<'a, Self> {
        Pending::start(stream.origin("upload"), || {
            let from = from.into();
            let (height, width, channels) = from.dim();
            let image = Self::new(stream, width, height, channels)?;
            Ok(image.write(from).map(|result| result.map(|()| image)))
        })
    }

    /// Copies an array over this image.
    pub fn write<'a>(&self, from: impl AsArray<'a, T, Ix3>) -> Pending<'a, ()> {
        self.tensor.write(from)
    }

    /// As [`write`](Self::write), but ends as soon as the array has been read and its copy is queued.
    pub fn queue_write<'a>(&self, from: impl AsArray<'a, T, Ix3>) -> Pending<'a, ()> {
        self.tensor.queue_write(from)
    }

    /// Copies pitched rows over this image.
    pub fn write_pitched<'a>(&self, from: &'a [T], pitch: usize) -> Pending<'a, ()> {
        self.write_rows(from, pitch, Until::Finished)
    }

    /// As [`write_pitched`](Self::write_pitched), but ends as soon as the rows have been read and
    /// their copy is queued.
    pub fn queue_write_pitched<'a>(&self, from: &'a [T], pitch: usize) -> Pending<'a, ()> {
        self.write_rows(from, pitch, Until::Queued)
    }

    /// Queues a copy of pitched rows over this image, and gives their memory back.
    pub fn write_owned<M: Source<T>>(
        &self,
        from: M,
        pitch: usize,
    ) -> Pending<'static, M, Failed<M>> {
        self.with_owned(from, pitch, "write", |from, layout| self.tensor.write_owned(from, layout))
    }

    /// Copies this image to a new array.
    pub fn download(&self) -> Pending<'static, Array3<T>> {
        self.tensor
            .download()
            .map(|array| Ok(array?.into_dimensionality().expect("an image has three axes")))
    }

    /// Copies this image over an array.
    pub fn read<'a>(&self, to: impl Into<ArrayViewMut3<'a, T>>) -> Pending<'a, ()> {
        self.tensor.read(to)
    }

    /// Copies this image over pitched rows, and leaves their padding as it is.
    pub fn read_pitched<'a>(&self, to: &'a mut [T], pitch: usize) -> Pending<'a, ()> {
        Pending::start(self.tensor.origin("read"), || {
            Ok(self
                .tensor
                .read_bytes(bytemuck::cast_slice_mut(to), &self.host_layout(pitch, "read")?))
        })
    }

    /// Queues a copy of this image over pitched rows, and gives their memory back.
    pub fn read_owned<M: Sink<T>>(&self, to: M, pitch: usize) -> Pending<'static, M, Failed<M>> {
        self.with_owned(to, pitch, "read", |to, layout| self.tensor.read_owned(to, layout))
    }

    fn host_layout(&self, pitch: usize, operation: &'static str) -> Result<HostLayout> {
        let shape = [self.height(), self.width(), self.channels()];
        check_pitch::<T>(shape, pitch).map_err(|kind| self.tensor.origin(operation).error(kind))?;
        let strides = [pitch, self.channels() * size_of::<T>(), size_of::<T>()];
        Ok(HostLayout::strided(T::DTYPE, shape, strides.map(usize::cast_signed), 0))
    }

    fn write_rows<'a>(&self, from: &'a [T], pitch: usize, until: Until) -> Pending<'a, ()> {
        Pending::start(self.tensor.origin("write"), || {
            Ok(self.tensor.write_borrowed(
                bytemuck::cast_slice(from),
                &self.host_layout(pitch, "write")?,
                until,
                "write",
            ))
        })
    }

    fn with_owned<M: Send + 'static>(
        &self,
        memory: M,
        pitch: usize,
        operation: &'static str,
        start: impl FnOnce(M, &HostLayout) -> Pending<'static, M, Failed<M>>,
    ) -> Pending<'static, M, Failed<M>> {
        match self.host_layout(pitch, operation) {
            Ok(layout) => start(memory, &layout),
            Err(error) => {
                Pending::ready(self.tensor.origin(operation), Err(Failed { error, memory }))
            }
        }
    }
}
