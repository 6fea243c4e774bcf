//! The calls that move tensors to and from the host.

use bytemuck::Pod;
use ndarray::{ArrayD, ArrayViewMut, AsArray, Dimension};
use tensorlift_core::{DType, Element, Result, layout::element_count};

use super::{
    HostLayout, Sink, Source, Way,
    link::Link,
    memory_kinds::{Describe, Description},
    owned::reserve,
    route::Route,
    submission::{self, Path},
    upload::Until,
};
use crate::{Failed, Pending, Stream, Tensor, TensorKind, tensor::View};

/// # Tensors
///
/// These borrow their source, and run only while they are polled or waited for. The result is
/// contiguous, whatever the source's layout.
impl Stream {
    /// Copies a slice, or an ndarray of any layout, to a new tensor.
    pub fn upload<'a, T: Element, D: Dimension>(
        &self,
        from: impl AsArray<'a, T, D>,
    ) -> Pending<'a, Tensor> {
        self.upload_as(from, T::DTYPE)
    }

    /// As [`upload`](Self::upload), and [casts](Tensor::cast) on the way.
    pub fn upload_as<'a, T: Element, D: Dimension>(
        &self,
        from: impl AsArray<'a, T, D>,
        dtype: DType,
    ) -> Pending<'a, Tensor> {
        let from = from.into();
        let shape = from.shape().to_vec();
        self.upload_with(&shape, dtype, |tensor| {
            tensor.write_array(from, Until::Finished, "upload")
        })
    }

    /// Copies an array that lies in `from` as `layout` says to a new tensor of `dtype`.
    pub fn upload_bytes<'a>(
        &self,
        from: &'a [u8],
        layout: &HostLayout,
        dtype: DType,
    ) -> Pending<'a, Tensor> {
        self.upload_with(&layout.shape, dtype, |tensor| {
            tensor.write_borrowed(from, layout, Until::Finished, "upload")
        })
    }

    fn upload_with<'a>(
        &self,
        shape: &[usize],
        dtype: DType,
        write: impl FnOnce(&Tensor) -> Pending<'a, ()>,
    ) -> Pending<'a, Tensor> {
        let origin = self.origin("upload");
        Pending::start(origin, || {
            let tensor = Tensor::new(self, View::allocate(self, shape, dtype, origin)?);
            Ok(write(&tensor).map(|result| result.map(|()| tensor)))
        })
    }
}

/// # Transfers
///
/// The host's array has this view's shape. A call that names `T` fails unless that is this view's
/// dtype; its `_as` form, and a call with a [`HostLayout`], [cast](Self::cast) on the way. Those that
/// borrow run only while they are polled or waited for, and the others take their place at the call.
impl<K: TensorKind> Tensor<K> {
    /// Copies this view to a new array.
    pub fn download<T: Element>(&self) -> Pending<'static, ArrayD<T>> {
        self.if_dtype::<T, _>("download", || self.download_as())
    }

    /// As [`download`](Self::download), cast to `T`.
    pub fn download_as<T: Element>(&self) -> Pending<'static, ArrayD<T>> {
        let shape = self.shape().to_vec();
        self.to_vec_as().map(|elements| {
            Ok(ArrayD::from_shape_vec(shape, elements?).expect("the lengths are equal"))
        })
    }

    /// Copies this view to a new `Vec`, in row-major order.
    pub fn to_vec<T: Element>(&self) -> Pending<'static, Vec<T>> {
        self.if_dtype::<T, _>("download", || self.to_vec_as())
    }

    /// As [`to_vec`](Self::to_vec), cast to `T`.
    pub fn to_vec_as<T: Element>(&self) -> Pending<'static, Vec<T>> {
        let outcome = self.stream.outcome("download");
        let origin = outcome.origin();
        Pending::start(origin, || {
            let len =
                element_count(self.shape(), size_of::<T>()).map_err(|kind| origin.error(kind))?;
            let mut elements = reserve::<T>(len, origin)?;
            let bytes = std::ptr::slice_from_raw_parts_mut(
                elements.as_mut_ptr().cast(),
                len * size_of::<T>(),
            );
            let Some(route) = Route::new(
                Way::Down,
                bytes,
                &HostLayout::dense(T::DTYPE, self.shape()),
                &self.view,
                origin,
            )?
            else {
                return Ok(Pending::ready(origin, Ok(elements)));
            };
            // SAFETY: the bytes are the vector's capacity, which stays put when it moves.
            let pending = unsafe {
                submission::submit(
                    &self.stream,
                    outcome,
                    elements,
                    Path::Staged(route.staged(&self.stream, true, origin)?),
                )
            };
            Ok(pending.map(move |result| -> Result<_> {
                let mut elements = result?;
                // SAFETY: the transfer succeeded, so it has written every element, and normalised any bool.
                unsafe { elements.set_len(len) };
                Ok(elements)
            }))
        })
    }

    /// Copies this view over an array of any layout.
    pub fn read<'a, T: Element, D: Dimension>(
        &self,
        to: impl Into<ArrayViewMut<'a, T, D>>,
    ) -> Pending<'a, ()> {
        self.if_dtype::<T, _>("read", || self.read_as(to))
    }

    /// As [`read`](Self::read), cast to `T`.
    pub fn read_as<'a, T: Element, D: Dimension>(
        &self,
        to: impl Into<ArrayViewMut<'a, T, D>>,
    ) -> Pending<'a, ()> {
        let mut to = to.into();
        let first = to.as_mut_ptr();
        let (layout, bytes) = HostLayout::of_array(&to, first);
        // SAFETY: the layout reaches just the view's elements, which are borrowed mutably for `'a`.
        // Any bits are a valid element but for a bool, which is normalised.
        unsafe { self.transfer_borrowed(Way::Down, bytes, &layout, Until::Finished, "read") }
    }

    /// Copies this view over an array that lies in `to` as `layout` says.
    pub fn read_bytes<'a>(&self, to: &'a mut [u8], layout: &HostLayout) -> Pending<'a, ()> {
        // SAFETY: the bytes are borrowed mutably for `'a`.
        unsafe { self.transfer_borrowed(Way::Down, to, layout, Until::Finished, "read") }
    }

    /// Copies this view over an array that lies in `to` as `layout` says, and gives `to` back.
    pub fn read_owned<T: Pod, M: Sink<T>>(
        &self,
        to: M,
        layout: &HostLayout,
    ) -> Pending<'static, M, Failed<M>> {
        self.transfer_owned(Way::Down, to, layout, "read")
    }

    /// Copies an array of any layout over this view.
    pub fn write<'a, T: Element, D: Dimension>(
        &self,
        from: impl AsArray<'a, T, D>,
    ) -> Pending<'a, ()> {
        self.if_dtype::<T, _>("write", || self.write_as(from))
    }

    /// As [`write`](Self::write), cast to this view's dtype.
    pub fn write_as<'a, T: Element, D: Dimension>(
        &self,
        from: impl AsArray<'a, T, D>,
    ) -> Pending<'a, ()> {
        self.write_array(from.into(), Until::Finished, "write")
    }

    /// As [`write`](Self::write), but ends as soon as the array has been read and its copy is queued.
    pub fn queue_write<'a, T: Element, D: Dimension>(
        &self,
        from: impl AsArray<'a, T, D>,
    ) -> Pending<'a, ()> {
        self.if_dtype::<T, _>("write", || self.write_array(from.into(), Until::Queued, "write"))
    }

    /// Copies an array that lies in `from` as `layout` says over this view.
    pub fn write_bytes<'a>(&self, from: &'a [u8], layout: &HostLayout) -> Pending<'a, ()> {
        self.write_borrowed(from, layout, Until::Finished, "write")
    }

    /// Copies an array that lies in `from` as `layout` says over this view, and gives `from` back.
    pub fn write_owned<T: Pod, M: Source<T>>(
        &self,
        from: M,
        layout: &HostLayout,
    ) -> Pending<'static, M, Failed<M>> {
        self.transfer_owned(Way::Up, from, layout, "write")
    }

    fn if_dtype<'a, T: Element, R: Send + 'a>(
        &self,
        operation: &'static str,
        start: impl FnOnce() -> Pending<'a, R>,
    ) -> Pending<'a, R> {
        let origin = self.origin(operation);
        Pending::start(origin, || self.check_dtype(T::DTYPE, origin).map(|()| start()))
    }

    fn write_array<'a, T: Element, D: Dimension>(
        &self,
        from: ndarray::ArrayView<'a, T, D>,
        until: Until,
        operation: &'static str,
    ) -> Pending<'a, ()> {
        let (layout, bytes) = HostLayout::of_array(&from, from.as_ptr().cast_mut());
        // SAFETY: the layout reaches just the view's elements, which are borrowed for `'a`.
        unsafe { self.transfer_borrowed(Way::Up, bytes, &layout, until, operation) }
    }

    pub(crate) fn write_borrowed<'a>(
        &self,
        from: &'a [u8],
        layout: &HostLayout,
        until: Until,
        operation: &'static str,
    ) -> Pending<'a, ()> {
        // SAFETY: the bytes are borrowed for `'a`.
        unsafe {
            self.transfer_borrowed(
                Way::Up,
                std::ptr::from_ref(from).cast_mut(),
                layout,
                until,
                operation,
            )
        }
    }

    /// # Safety
    /// The elements that `layout` picks from `bytes` must be valid for `'a`, to read going up and to
    /// write going down.
    unsafe fn transfer_borrowed<'a>(
        &self,
        way: Way,
        bytes: *mut [u8],
        layout: &HostLayout,
        until: Until,
        operation: &'static str,
    ) -> Pending<'a, ()> {
        let outcome = self.stream.outcome(operation);
        let origin = outcome.origin();
        Pending::start(origin, || {
            let Some(route) = Route::new(way, bytes, layout, &self.view, origin)? else {
                return Ok(Pending::ready(origin, Ok(())));
            };
            // SAFETY: the caller vouches for the elements.
            let ends = unsafe { route.staged(&self.stream, false, origin) }?;
            Ok(Link::new(self.device(), &self.stream.scheduler, outcome, ends).start(until))
        })
    }

    /// Going down, `M` must be a [`Sink`].
    fn transfer_owned<T, M: Describe<T>>(
        &self,
        way: Way,
        mut memory: M,
        layout: &HostLayout,
        operation: &'static str,
    ) -> Pending<'static, M, Failed<M>> {
        let outcome = self.stream.outcome(operation);
        let (origin, description): (_, Description) = (outcome.origin(), memory.describe());
        let path = || {
            let bytes = description.memory().map_err(|kind| origin.error(kind))?;
            let Some(route) = Route::new(way, bytes, layout, &self.view, origin)? else {
                return Ok(None);
            };
            if let Some(path) =
                description.pinned_for(self.device()).and_then(|pinned| route.pinned_path(pinned))
            {
                return Ok(Some(path));
            }
            // SAFETY: by the terms of `Describe`.
            unsafe { route.staged(&self.stream, false, origin) }
                .map(|ends| Some(Path::Staged(ends)))
        };
        match path() {
            // SAFETY: by the terms of `Describe`, and the view is of this stream's device.
            Ok(Some(path)) => unsafe { submission::submit(&self.stream, outcome, memory, path) },
            Ok(None) => Pending::ready(origin, Ok(memory)),
            Err(error) => Pending::ready(origin, Err(Failed { error, memory })),
        }
    }
}
