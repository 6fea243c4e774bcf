//! Uploading many buffers as one transfer.
//!
//! Neighbours in a batch are allocated as one run, cross the link together, and are then split
//! into buffers that are freed separately.

use std::ops::Range;

use bytemuck::Pod;
use tensorlift_core::{DType, ErrorKind, Origin, Result};
use tensorlift_hal::MemoryKind;

use super::{
    FileRange, Way,
    host::{HostSide, Part},
    link::{Ends, Link},
    spans::Spans,
    submission::{self, Path},
    upload::Until,
};
use crate::{Buffer, Pending, Stream, memory::Region};

/// The new device memory of a batch.
struct Runs {
    /// Each with the ranges of its members, in order. Empty members are in none.
    runs: Vec<(Region, Vec<Range<usize>>)>,
    sizes: Vec<usize>,
    empty: Region,
}

impl Runs {
    /// Allocates for `members`, and lays both ends along the transfer's line.
    fn allocate(
        stream: &Stream,
        members: impl Iterator<Item = (usize, Part)>,
        origin: Origin,
    ) -> Result<(Self, Spans<Part>, Spans<Region>)> {
        let cache = stream.device().cache(MemoryKind::Device);
        let (alignment, largest_run) = (cache.alignment(), cache.largest_run());
        let (mut parts, mut sizes) = (Spans::new(), Vec::new());
        let mut layouts: Vec<(usize, Vec<Range<usize>>)> = Vec::new();
        for (bytes, part) in members {
            let start = parts.end().next_multiple_of(alignment);
            if start.checked_add(bytes).is_none_or(|end| isize::try_from(end).is_err()) {
                return Err(origin.error(ErrorKind::SizeOverflow { len: bytes, element_size: 1 }));
            }
            parts.push(start, bytes, part);
            sizes.push(bytes);
            match layouts.last_mut() {
                _ if bytes == 0 => {}
                Some((first, ranges)) if start + bytes - *first <= largest_run => {
                    ranges.push(start - *first..start - *first + bytes)
                }
                _ => layouts.push((start, std::iter::once(0..bytes).collect())),
            }
        }
        let (mut runs, mut regions) = (Vec::new(), Spans::new());
        for (start, ranges) in layouts {
            let run = stream.allocate_region(ranges.last().map_or(0, |last| last.end), origin)?;
            regions.push(start, run.len(), run.clone());
            runs.push((run, ranges));
        }
        Ok((Self { runs, sizes, empty: stream.allocate_region(0, origin)? }, parts, regions))
    }

    /// Each member's memory. The transfer must have succeeded, and let go of the runs.
    fn split(self) -> impl Iterator<Item = Region> {
        let mut filled = self.runs.into_iter().flat_map(|(run, ranges)| run.split(ranges));
        self.sizes.into_iter().map(move |size| {
            (size > 0).then(|| filled.next()).flatten().unwrap_or_else(|| self.empty.clone())
        })
    }
}

/// # Batches
impl Stream {
    /// Copies each slice to a new buffer. For small ones this is many times quicker than an
    /// [`upload_slice`](Self::upload_slice) each.
    pub fn upload_batch<'a, T: Pod, S: AsRef<[T]> + ?Sized + 'a>(
        &self,
        from: impl IntoIterator<Item = &'a S>,
    ) -> Pending<'a, Vec<Buffer<T>>> {
        let outcome = self.outcome("upload");
        let origin = outcome.origin();
        Pending::start(origin, || {
            let slices: Vec<&'a [T]> = from.into_iter().map(AsRef::as_ref).collect();
            let lens: Vec<_> = slices.iter().map(|slice| slice.len()).collect();
            let members = slices
                .iter()
                .map(|&slice| (size_of_val(slice), Part::Memory(slice.as_ptr().cast_mut().cast())));
            let (runs, parts, regions) = Runs::allocate(self, members, origin)?;
            // SAFETY: each part is a slice of `Pod` elements that is borrowed for `'a`.
            let host: HostSide<'a> = unsafe { HostSide::new(Way::Up, parts, None) };
            let copying =
                Link::new(self.device(), &self.scheduler, outcome, Ends::plain(host, regions))
                    .start(Until::Finished);
            Ok(copying.map(|result| {
                result.map(|()| {
                    runs.split().zip(lens).map(|(region, len)| Buffer::new(region, len)).collect()
                })
            }))
        })
    }

    /// Copies each range of a file to a new buffer, as one transfer that runs without being polled.
    pub fn upload_files(
        &self,
        from: impl IntoIterator<Item = FileRange>,
    ) -> Pending<'static, Vec<Buffer<u8>>> {
        let regions = self.load_files(from.into_iter().map(|range| (range, None)));
        regions.map(|regions| {
            Ok(regions?
                .into_iter()
                .map(|region| Buffer::new(region.clone(), region.len()))
                .collect())
        })
    }

    /// Copies each range to new memory, cast from one dtype to another if a pair is given.
    pub(crate) fn load_files(
        &self,
        from: impl Iterator<Item = (FileRange, Option<[DType; 2]>)>,
    ) -> Pending<'static, Vec<Region>> {
        let outcome = self.outcome("load");
        let origin = outcome.origin();
        let member = |(range, cast): (FileRange, Option<[DType; 2]>)| match cast {
            None => (range.len(), Part::File(range)),
            Some([from, to]) => (
                (range.len() / from.size()).saturating_mul(to.size()),
                Part::CastFile { range, from, to },
            ),
        };
        Pending::start(origin, || {
            let (runs, parts, regions) = Runs::allocate(self, from.map(member), origin)?;
            // SAFETY: the parts own their files, and the regions are new ones of this device.
            let copying = unsafe {
                let ends = Ends::plain(HostSide::new(Way::Up, parts, None), regions);
                submission::submit(self, outcome, (), Path::Staged(ends))
            };
            Ok(copying.map(|result| {
                result?;
                Ok(runs.split().collect())
            }))
        })
    }
}
