//! Working memory that each thread keeps between operations.

use std::cell::RefCell;

use crate::simd::LINE;

#[derive(Clone)]
#[repr(C, align(64))]
struct Line([u8; LINE]);

thread_local! {
    static SPARE: RefCell<Vec<Vec<Line>>> = const { RefCell::new(Vec::new()) };
}

/// Initialised bytes of no particular value, aligned to a cache line.
pub(super) struct Scratch(Vec<Line>);

impl Scratch {
    pub fn new(bytes: usize) -> Self {
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
        let mut lines = spare.ok().flatten().unwrap_or_default();
        lines.resize(lines.len().max(bytes.div_ceil(LINE)), Line([0; LINE]));
        Self(lines)
    }

    /// The address of the byte at `offset`. Earlier addresses stay valid.
    pub fn at(&mut self, offset: usize) -> *mut u8 {
        self.0.as_mut_ptr().cast::<u8>().wrapping_add(offset)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // A thread that is ending frees it instead.
        _ = SPARE.try_with(|spare| spare.borrow_mut().push(std::mem::take(&mut self.0)));
    }
}
