//! Images with pitched rows.

mod preprocess;
mod transfer;

use std::{fmt, marker::PhantomData, ptr::NonNull};

use bytemuck::Pod;
pub use preprocess::Frame;
use tensorlift_core::{
    DType, Element, ErrorKind, Result,
    layout::{Layout, element_count},
};

use crate::{Any, Buffer, BufferUse, Device, Stream, Tensor, memory::Region, tensor::View};

/// `height` rows of `width` pixels of `channels` elements, on a device. Rows start
/// [`pitch`](Self::pitch) bytes apart.
///
/// Clones, [regions](Self::region) and its [tensor](Self::as_tensor) share the memory.
///
/// ```
/// use tensorlift::{Device, Image};
///
/// let stream = Device::open("auto")?.stream()?;
/// let image = Image::<u8>::new(&stream, 1920, 1080, 3)?;
/// image.region(10, 20, 2, 1)?.fill(&[255, 128, 0])?;
/// let pixels = image.region(9, 20, 2, 1)?.download().wait()?;
/// assert_eq!(pixels, ndarray::array![[[0, 0, 0], [255, 128, 0]]]);
/// # Ok::<(), tensorlift::Error>(())
/// ```
#[derive(Clone)]
pub struct Image<T> {
    /// Of shape (height, width, channels), with dense rows.
    tensor: Tensor,
    pitch: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Element + Pod> Image<T> {
    /// A new image of zeros, with the pitch that the device likes.
    pub fn new(stream: &Stream, width: usize, height: usize, channels: usize) -> Result<Self> {
        let origin = stream.origin("allocate");
        let row = element_count(&[width, channels], size_of::<T>())
            .map_err(|kind| origin.error(kind))?
            * size_of::<T>();
        let pitch = row.next_multiple_of(stream.device().rules().pitch_alignment);
        Self::over(stream, [height, width, channels], pitch, |bytes| {
            stream.allocate_region(bytes, origin)
        })
    }

    /// A buffer's elements as an image whose rows start `pitch` bytes apart. Nothing is copied.
    pub fn from_buffer(
        stream: &Stream,
        buffer: &Buffer<T>,
        [width, height, channels]: [usize; 3],
        pitch: usize,
    ) -> Result<Self> {
        let origin = stream.origin("make an image");
        stream.check_owns(&buffer.region, origin)?;
        Self::over(stream, [height, width, channels], pitch, |bytes| {
            Ok(buffer.slice(..bytes / size_of::<T>())?.region)
        })
    }

    /// An image in memory that something else owns, such as a decoder's surface. `release` is called
    /// once, on any thread, when the image and all work on it are gone, or if this fails.
    ///
    /// # Safety
    /// `first` must be the address, on `stream`'s device, of `height` initialised rows that start `pitch`
    /// bytes apart. Until `release` is called they must stay allocated, and be used only through the
    /// result. Any work that writes them must have finished, or be queued on `stream`.
    pub unsafe fn from_raw(
        stream: &Stream,
        first: NonNull<T>,
        [width, height, channels]: [usize; 3],
        pitch: usize,
        release: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let release = crate::memory::Release::new(release);
        // SAFETY: the caller vouches for the memory, whose length `over` has worked out.
        Self::over(stream, [height, width, channels], pitch, |bytes| unsafe {
            Region::foreign(stream, first.cast(), size_of::<T>(), bytes, release)
        })
    }

    fn over(
        stream: &Stream,
        shape: [usize; 3],
        pitch: usize,
        memory: impl FnOnce(usize) -> Result<Region>,
    ) -> Result<Self> {
        let layout = || {
            element_count(&shape, size_of::<T>())?;
            check_pitch::<T>(shape, pitch)?;
            if !pitch.is_multiple_of(size_of::<T>()) {
                return Err(ErrorKind::InvalidArgument(format!(
                    "a pitch of {pitch} bytes is not a whole number of {}",
                    T::DTYPE
                )));
            }
            let strides = [(pitch / size_of::<T>()) as isize, shape[2] as isize, 1];
            Layout::strided(&shape, &strides, 0, 1, isize::MAX as usize / size_of::<T>())
        };
        let layout = layout().map_err(|kind| stream.origin("make an image").error(kind))?;
        let view = View::new(&memory(layout.span(1).end * size_of::<T>())?, T::DTYPE, layout);
        Ok(Self { tensor: Tensor::<Any>::new(stream, view), pitch, element: PhantomData })
    }

    /// The pixels in a row.
    pub fn width(&self) -> usize {
        self.tensor.shape()[1]
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.tensor.shape()[0]
    }

    /// The elements in a pixel.
    pub fn channels(&self) -> usize {
        self.tensor.shape()[2]
    }

    /// The bytes from the start of one row to the start of the next.
    pub fn pitch(&self) -> usize {
        self.pitch
    }

    /// The number of elements, padding aside.
    pub fn len(&self) -> usize {
        self.tensor.len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.tensor.is_empty()
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        self.tensor.device()
    }

    /// The same memory as a tensor of shape (height, width, channels).
    pub fn as_tensor(&self) -> &Tensor {
        &self.tensor
    }

    /// The same memory, with its operations on another stream of its device.
    pub fn on(&self, stream: &Stream) -> Result<Self> {
        Ok(Self { tensor: self.tensor.on(stream)?, ..*self })
    }

    /// The rectangle whose top left pixel is in column `x` of row `y`.
    pub fn region(&self, x: usize, y: usize, width: usize, height: usize) -> Result<Self> {
        Ok(Self {
            tensor: self
                .tensor
                .slice(0, y..y.saturating_add(height))?
                .slice(1, x..x.saturating_add(width))?,
            ..*self
        })
    }

    /// Queues a copy of an image of the same size, on any device, over this one.
    pub fn copy_from_image(&self, from: &Self) -> Result<()> {
        let (from_shape, to_shape) = (from.tensor.shape(), self.tensor.shape());
        if from_shape != to_shape {
            return Err(self.tensor.origin("copy").error(ErrorKind::ShapeMismatch {
                from: from_shape.to_vec(),
                to: to_shape.to_vec(),
            }));
        }
        self.tensor.copy_from(&from.tensor)
    }

    /// Queues a write of `pixel`, which has an element for each channel, to every pixel.
    pub fn fill(&self, pixel: &[T]) -> Result<()> {
        crate::buffer::check_lengths(pixel.len(), self.channels(), self.tensor.origin("fill"))?;
        let stream = self.tensor.stream();
        let buffer = stream.zeros(pixel.len())?;
        stream.write_owned(&buffer, pixel.to_vec()).detach()?;
        self.tensor.copy_from(&Tensor::from_buffer(stream, &buffer, [pixel.len()])?)
    }

    /// Queues a write of `byte` to every byte of every pixel.
    pub fn fill_bytes(&self, byte: u8) -> Result<()> {
        self.tensor.bitcast(DType::U8)?.fill(byte)
    }

    /// Declares that a kernel or foreign work reads this image.
    pub fn reads(&self) -> BufferUse {
        self.tensor.reads()
    }

    /// Declares that a kernel or foreign work writes this image, and may read it.
    pub fn writes(&self) -> BufferUse {
        self.tensor.writes()
    }
}

fn check_pitch<T>([_, width, channels]: [usize; 3], pitch: usize) -> Result<(), ErrorKind> {
    let row = width * channels * size_of::<T>();
    if (row..=isize::MAX as usize).contains(&pitch) {
        Ok(())
    } else {
        Err(ErrorKind::InvalidArgument(format!(
            "a pitch of {pitch} bytes does not suit rows of {row}"
        )))
    }
}

impl<T: Element + Pod> fmt::Debug for Image<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Image<{}>({}x{}x{}, pitch {} on {})",
            T::DTYPE,
            self.width(),
            self.height(),
            self.channels(),
            self.pitch,
            self.device()
        )
    }
}
