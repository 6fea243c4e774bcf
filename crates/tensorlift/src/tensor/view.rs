//! A tensor without its stream.

use tensorlift_core::{
    DType, Origin, Result,
    layout::{Layout, element_count},
};
use tensorlift_hal::Argument;

use crate::{
    Device, Stream,
    memory::Region,
    order::{Access, Use},
};

/// Elements of one dtype in device memory.
#[derive(Clone)]
pub(crate) struct View {
    /// All of an allocation, so that a kernel's base address is aligned.
    storage: Region,
    pub dtype: DType,
    /// In elements, and within the storage.
    pub layout: Layout,
}

impl View {
    /// `layout` must lie within `region`, which must start at a multiple of the dtype's size.
    pub fn new(region: &Region, dtype: DType, layout: Layout) -> Self {
        let start = region.range().start;
        assert!(
            start.is_multiple_of(dtype.size()) && layout.span(1).end * dtype.size() <= region.len()
        );
        Self { storage: region.whole(), dtype, layout: layout.shifted(start / dtype.size()) }
    }

    /// New, row-major and zero.
    pub fn allocate(
        stream: &Stream,
        shape: &[usize],
        dtype: DType,
        origin: Origin,
    ) -> Result<Self> {
        let count = element_count(shape, dtype.size()).map_err(|kind| origin.error(kind))?;
        let layout = Layout::dense(shape, 1, 0).map_err(|kind| origin.error(kind))?;
        Ok(Self { storage: stream.allocate_region(count * dtype.size(), origin)?, dtype, layout })
    }

    /// Other elements of the same storage. They must lie within this view's span.
    pub fn with(&self, dtype: DType, layout: Layout) -> Self {
        debug_assert!(layout.span(1).end * dtype.size() <= self.storage.len());
        Self { storage: self.storage.clone(), dtype, layout }
    }

    pub fn device(&self) -> &Device {
        self.storage.device()
    }

    pub fn is_empty(&self) -> bool {
        self.layout.shape().contains(&0)
    }

    /// The bytes from its lowest element to the end of its highest.
    pub fn span(&self) -> Region {
        let span = self.layout.span(1);
        self.storage.slice(span.start * self.dtype.size()..span.end * self.dtype.size())
    }

    /// The distance in bytes from the start of the storage to the element whose indices are zero.
    pub fn first_byte(&self) -> usize {
        self.layout.operand().offset * self.dtype.size()
    }

    pub fn read(&self) -> Use {
        Use { region: self.span(), access: Access::Read }
    }

    /// A write of each element. They must not overlap.
    pub fn written(&self) -> Use {
        let region = self.span();
        let has_gaps = region.len() > self.layout.element_count() * self.dtype.size();
        Use { region, access: if has_gaps { Access::Update } else { Access::Overwrite } }
    }

    /// Whether writing this view could change `other` before it has been read.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let is_same = || self.dtype.size() == other.dtype.size() && self.layout == other.layout;
        self.storage.identity() == other.storage.identity()
            && !is_same()
            && self.span().overlaps(&other.span())
    }

    /// The storage, for a kernel. Kernels may read, and ignore, the rest of an aligned 16 bytes.
    pub fn argument(&self) -> Argument {
        Argument::Buffer {
            start: self.storage.location(),
            bytes: self.storage.len().next_multiple_of(16),
        }
    }

    /// The storage's address, on a device that runs on the host.
    pub fn host_address(&self) -> usize {
        self.storage
            .pointer()
            .expect("the host can reach this device's memory")
            .as_ptr()
            .expose_provenance()
    }
}
