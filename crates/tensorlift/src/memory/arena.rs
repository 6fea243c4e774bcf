//! The bookkeeping of a pool: segments from the driver, cut into blocks that split and merge.

use std::ptr::NonNull;

use tensorlift_hal::{Location, Memory};

use crate::order::{Mark, Marks};

pub(super) type BlockId = usize;

/// Each power of two is cut into this many size classes.
const STEPS: usize = 8;
const CLASSES: usize = usize::BITS as usize * STEPS;

/// A segment up to this size serves any request that fits.
pub(super) const SHARED_SEGMENT: usize = 32 << 20;
/// A larger one serves only requests of at least this fraction of it, since one small block that
/// lives long would keep all of it from being reused whole or given back.
pub(super) const MAX_SEGMENT_RATIO: usize = 4;
/// How many blocks of one size class a quick search looks at.
const QUICK_LOOK: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Search {
    /// Bounded, and careful of large segments.
    Quick,
    /// Any block that fits.
    Thorough,
}

struct Segment {
    memory: Box<dyn Memory>,
    size: usize,
}

#[derive(Default)]
struct Block {
    segment: usize,
    offset: usize,
    size: usize,
    before: Option<BlockId>,
    after: Option<BlockId>,
    /// If it is free, its position in its size class.
    shelved_at: Option<usize>,
    /// If it is free, the work that may still be using it.
    marks: Marks,
}

pub(super) struct Arena {
    splittable: bool,
    segments: Vec<Option<Segment>>,
    blocks: Vec<Block>,
    unused_ids: Vec<BlockId>,
    /// The block freed last. It is left whole until the next call, which often wants just that.
    recent: Option<BlockId>,
    classes: Vec<Vec<BlockId>>,
    /// One bit for each class that has a block.
    occupied: [u64; CLASSES / 64],
}

fn class_of(size: usize) -> usize {
    let power = size.ilog2();
    power as usize * STEPS + (size >> (power - STEPS.ilog2())) % STEPS
}

impl Arena {
    pub fn new(splittable: bool) -> Self {
        let (segments, blocks, unused_ids, occupied) = Default::default();
        Self {
            splittable,
            segments,
            blocks,
            unused_ids,
            recent: None,
            classes: vec![Vec::new(); CLASSES],
            occupied,
        }
    }

    pub fn size(&self, id: BlockId) -> usize {
        self.blocks[id].size
    }

    pub fn locate(&self, id: BlockId) -> (Location, Option<NonNull<u8>>) {
        let Block { offset, .. } = self.blocks[id];
        let memory = &self.segment(id).memory;
        // SAFETY: a block lies within its segment.
        let pointer = memory.host_pointer().map(|start| unsafe { start.add(offset) });
        (Location { handle: memory.handle(), offset }, pointer)
    }

    fn segment(&self, id: BlockId) -> &Segment {
        self.segments[self.blocks[id].segment].as_ref().expect("a segment outlives its blocks")
    }

    /// Adds a segment, and takes its first `wanted` bytes.
    pub fn add_segment(&mut self, memory: Box<dyn Memory>, size: usize, wanted: usize) -> BlockId {
        let segment = self.segments.iter().position(Option::is_none).unwrap_or_else(|| {
            self.segments.push(None);
            self.segments.len() - 1
        });
        self.segments[segment] = Some(Segment { memory, size });
        let id = self.add_block(Block { segment, size, ..Block::default() });
        self.shrink(id, wanted);
        id
    }

    /// Takes a close fit among the blocks whose unfinished uses `can_follow` accepts, with those uses.
    pub fn take(
        &mut self,
        size: usize,
        search: Search,
        can_follow: impl Fn(&Mark) -> bool,
    ) -> Option<(BlockId, Marks)> {
        let usable =
            |block: &Block| block.marks.iter().all(|mark| can_follow(mark) || mark.passed());
        if let Some(id) =
            self.recent.take_if(|&mut id| self.blocks[id].size == size && usable(&self.blocks[id]))
        {
            return Some((id, std::mem::take(&mut self.blocks[id].marks)));
        }
        self.settle();
        let (look, largest_segment) = match search {
            Search::Thorough => (usize::MAX, usize::MAX),
            Search::Quick if self.splittable => {
                (QUICK_LOOK, size.saturating_mul(MAX_SEGMENT_RATIO).max(SHARED_SEGMENT))
            }
            Search::Quick => (QUICK_LOOK, size.saturating_mul(2)),
        };
        let suits = |&id: &BlockId| {
            let block = &self.blocks[id];
            block.size >= size && self.segment(id).size <= largest_segment && usable(block)
        };
        let mut class = class_of(size);
        let id = loop {
            class = self.first_occupied_from(class)?;
            match self.classes[class].iter().rev().take(look).copied().find(suits) {
                Some(id) => break id,
                None => class += 1,
            }
        };
        self.unshelve(id);
        self.shrink(id, size);
        Some((id, std::mem::take(&mut self.blocks[id].marks)))
    }

    /// Cuts a taken block after `size` bytes, and gives the second part, also taken.
    pub fn split(&mut self, id: BlockId, size: usize) -> BlockId {
        let Block { segment, offset, size: whole, after, .. } = self.blocks[id];
        let rest = Block {
            segment,
            offset: offset + size,
            size: whole - size,
            before: Some(id),
            after,
            ..Block::default()
        };
        let rest = self.add_block(rest);
        if let Some(after) = after {
            self.blocks[after].before = Some(rest);
        }
        (self.blocks[id].size, self.blocks[id].after) = (size, Some(rest));
        rest
    }

    /// Frees a block that `marks` may still be using.
    pub fn free(&mut self, id: BlockId, marks: Marks) {
        self.settle();
        self.blocks[id].marks = marks;
        self.recent = Some(id);
    }

    fn settle(&mut self) {
        if let Some(id) = self.recent.take() {
            self.merge_and_shelve(id);
        }
    }

    /// A block merges with a free neighbour only if the same streams use both, so that a stalled
    /// stream never ties up idle memory.
    fn merge_and_shelve(&mut self, mut id: BlockId) {
        self.blocks[id].marks.forget_passed();
        while let Some(before) = self.blocks[id].before.filter(|&other| self.can_merge(id, other)) {
            self.unshelve(before);
            self.absorb(before, id);
            id = before;
        }
        while let Some(after) = self.blocks[id].after.filter(|&other| self.can_merge(id, other)) {
            self.unshelve(after);
            self.absorb(id, after);
        }
        self.shelve(id);
    }

    /// The work that free blocks still wait for.
    pub fn unfinished(&self) -> impl Iterator<Item = &Mark> {
        self.free_blocks().chain(self.recent).flat_map(|id| self.blocks[id].marks.iter())
    }

    /// Merges the blocks whose uses have ended since they were freed.
    pub fn merge_finished(&mut self) {
        self.settle();
        let changed = |&id: &BlockId| self.blocks[id].marks.iter().any(Mark::passed);
        let ids: Vec<_> = self.free_blocks().filter(changed).collect();
        for id in ids {
            if self.blocks[id].shelved_at.is_some() {
                self.unshelve(id);
                self.merge_and_shelve(id);
            }
        }
    }

    /// Removes the segments that nothing uses, and gives them with their sizes.
    pub fn take_idle_segments(&mut self) -> Vec<(Box<dyn Memory>, usize)> {
        self.merge_finished();
        let idle = |&id: &BlockId| {
            self.blocks[id].size == self.segment(id).size && self.blocks[id].marks.is_empty()
        };
        let ids: Vec<_> = self.free_blocks().filter(idle).collect();
        ids.into_iter()
            .filter_map(|id| {
                self.unshelve(id);
                let block = self.remove_block(id);
                self.segments[block.segment].take().map(|segment| (segment.memory, segment.size))
            })
            .collect()
    }

    pub fn take_all_segments(&mut self) -> Vec<Box<dyn Memory>> {
        self.segments.drain(..).flatten().map(|segment| segment.memory).collect()
    }

    fn free_blocks(&self) -> impl Iterator<Item = BlockId> {
        self.classes.iter().flatten().copied()
    }

    fn shrink(&mut self, id: BlockId, size: usize) {
        if self.splittable && self.blocks[id].size > size {
            let rest = self.split(id, size);
            self.blocks[rest].marks = self.blocks[id].marks.clone();
            self.merge_and_shelve(rest);
        }
    }

    fn can_merge(&self, id: BlockId, other: BlockId) -> bool {
        if self.blocks[other].shelved_at.is_none() {
            return false;
        }
        let own = &self.blocks[id].marks;
        let others = || self.blocks[other].marks.iter().filter(|mark| !mark.passed());
        others().count() == own.len()
            && others().all(|mark| own.iter().any(|own| own.same_stream(mark)))
    }

    fn absorb(&mut self, id: BlockId, next: BlockId) {
        let next = self.remove_block(next);
        if let Some(after) = next.after {
            self.blocks[after].before = Some(id);
        }
        let block = &mut self.blocks[id];
        block.size += next.size;
        block.after = next.after;
        block.marks.forget_passed();
        block.marks.extend(next.marks.iter());
    }

    fn add_block(&mut self, block: Block) -> BlockId {
        let Some(id) = self.unused_ids.pop() else {
            self.blocks.push(block);
            return self.blocks.len() - 1;
        };
        self.blocks[id] = block;
        id
    }

    fn remove_block(&mut self, id: BlockId) -> Block {
        self.unused_ids.push(id);
        std::mem::take(&mut self.blocks[id])
    }

    fn shelve(&mut self, id: BlockId) {
        let class = class_of(self.blocks[id].size);
        self.blocks[id].shelved_at = Some(self.classes[class].len());
        self.classes[class].push(id);
        self.occupied[class / 64] |= 1 << (class % 64);
    }

    fn unshelve(&mut self, id: BlockId) {
        let Some(position) = self.blocks[id].shelved_at.take() else { return };
        let class = class_of(self.blocks[id].size);
        let shelf = &mut self.classes[class];
        shelf.swap_remove(position);
        match shelf.get(position) {
            Some(&moved) => self.blocks[moved].shelved_at = Some(position),
            None if shelf.is_empty() => self.occupied[class / 64] &= !(1 << (class % 64)),
            None => {}
        }
    }

    fn first_occupied_from(&self, class: usize) -> Option<usize> {
        (class / 64..CLASSES / 64).find_map(|word| {
            let skipped = class.saturating_sub(word * 64);
            let bits = self.occupied[word] >> skipped << skipped;
            (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    struct Addresses(u64);

    impl Memory for Addresses {
        fn handle(&self) -> u64 {
            self.0
        }

        fn host_pointer(&self) -> Option<NonNull<u8>> {
            None
        }
    }

    #[test]
    fn blocks_never_overlap_and_merge_back_into_whole_segments() {
        const SEGMENT: usize = 4 << 20;
        let mut random = fastrand::Rng::with_seed(1);
        let mut arena = Arena::new(true);
        let (mut live, mut ends, mut segments) = (Vec::new(), BTreeMap::new(), 0);
        for _ in 0..50_000 {
            if live.len() > random.usize(..400) {
                let id = live.swap_remove(random.usize(..live.len()));
                ends.remove(&arena.locate(id).0.address());
                arena.free(id, Marks::default());
                continue;
            }
            let power = random.u32(..12);
            let size = 256 * random.usize(1..=1 << power);
            let id =
                arena.take(size, Search::Quick, |_| false).map(|(id, _)| id).unwrap_or_else(|| {
                    segments += 1;
                    arena.add_segment(Box::new(Addresses(segments << 32)), SEGMENT, size)
                });
            let (location, _) = arena.locate(id);
            let (start, end) = (location.address(), location.address() + size as u64);
            assert_eq!(arena.size(id), size);
            assert!(location.offset + size <= SEGMENT);
            assert!(
                ends.range(..end).next_back().is_none_or(|(_, &earlier_end)| earlier_end <= start)
            );
            ends.insert(start, end);
            live.push(id);
        }
        live.into_iter().for_each(|id| arena.free(id, Marks::default()));
        assert_eq!(arena.take_idle_segments().len() as u64, segments);
    }
}
