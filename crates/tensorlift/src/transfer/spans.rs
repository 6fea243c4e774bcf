use std::ops::Range;

use smallvec::SmallVec;

/// Items laid along a transfer's line of bytes, in order, maybe with padding between them.
pub(super) struct Spans<T>(SmallVec<[(Range<usize>, T); 1]>);

/// The part of one item that lies in a range of the line.
pub(super) struct Overlap<'a, T> {
    pub item: &'a T,
    /// Counted from the item's start.
    pub within: Range<usize>,
    /// Where that begins, counted from the range's start.
    pub offset: usize,
}

impl<T> Spans<T> {
    pub fn new() -> Self {
        Self(SmallVec::new())
    }

    pub fn one(len: usize, item: T) -> Self {
        let mut spans = Self::new();
        spans.push(0, len, item);
        spans
    }

    /// Lays an item at `start`, which is not before the end. An empty one is left out.
    pub fn push(&mut self, start: usize, len: usize, item: T) {
        debug_assert!(start >= self.end());
        if len > 0 {
            self.0.push((start..start + len, item));
        }
    }

    pub fn items_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|(_, item)| item)
    }

    /// The item that holds a byte of the line, and its span.
    pub fn containing(&self, at: usize) -> &(Range<usize>, T) {
        &self.0[self.0.partition_point(|(span, _)| span.end <= at)]
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn end(&self) -> usize {
        self.0.last().map_or(0, |(range, _)| range.end)
    }

    pub fn overlapping(&self, range: Range<usize>) -> impl Iterator<Item = Overlap<'_, T>> {
        let first = self.0.partition_point(|(span, _)| span.end <= range.start);
        self.0[first..].iter().take_while(move |(span, _)| span.start < range.end).map(
            move |(span, item)| {
                let (start, end) = (span.start.max(range.start), span.end.min(range.end));
                Overlap {
                    item,
                    within: start - span.start..end - span.start,
                    offset: start - range.start,
                }
            },
        )
    }

    pub fn all(&self) -> impl Iterator<Item = Overlap<'_, T>> {
        self.0.iter().map(|(span, item)| Overlap {
            item,
            within: 0..span.len(),
            offset: span.start,
        })
    }
}
