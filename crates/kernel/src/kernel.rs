//! A finished kernel, and what a launch needs to know of it.

use std::sync::Arc;

use tensorlift_core::{DType, Result};

use crate::{Builder, ir::Function};

/// A parameter of a [`Kernel`].
///
/// A launch passes one flat list of arguments: for each parameter in order, `count` entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Param {
    /// Device memory.
    Buffer {
        /// The type of its elements.
        dtype: DType,
        /// Whether the kernel may store to it.
        writable: bool,
        /// How many buffers: 1, or the length of a list.
        count: usize,
    },
    /// A number, passed as the low bits of a `u64`.
    Scalar {
        /// Its type.
        dtype: DType,
        /// How many scalars: 1, or the length of a list.
        count: usize,
    },
}

impl Param {
    /// How many arguments it takes.
    pub fn count(self) -> usize {
        let (Self::Buffer { count, .. } | Self::Scalar { count, .. }) = self;
        count
    }
}

/// How many threads a launch runs, along x, y and z.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaunchSize {
    /// The blocks in the grid.
    pub grid: [u32; 3],
    /// The threads in a block.
    pub block: [u32; 3],
}

/// A type-checked kernel that belongs to no device. Clones share it.
#[derive(Clone, Debug)]
pub struct Kernel {
    name: Arc<str>,
    pub(crate) function: Arc<Function>,
}

impl Kernel {
    /// Records the kernel that `describe` writes. `name` is any text, and only labels it.
    ///
    /// # Errors
    /// `InvalidArgument` describes the first misuse of the builder, such as a type mismatch.
    pub fn build(name: &str, describe: impl FnOnce(&Builder)) -> Result<Self> {
        let builder = Builder::new();
        describe(&builder);
        Ok(Self { name: name.into(), function: Arc::new(builder.finish(name)?) })
    }

    /// The name that it was built with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its parameters, in the order of their declaration.
    pub fn params(&self) -> &[Param] {
        &self.function.params
    }

    /// The block size that every launch must use, if it declared one.
    pub fn block_size(&self) -> Option<[u32; 3]> {
        self.function.block_size
    }

    /// The bytes of its static shared arrays, each padded to a multiple of 16.
    pub fn static_shared_bytes(&self) -> usize {
        self.function.shared_bytes.iter().map(|bytes| bytes.next_multiple_of(16)).sum()
    }
}

/// Refuses a block that no GPU runs.
pub(crate) fn check_block(size: [u32; 3]) -> Result<(), String> {
    match size.into_iter().try_fold(1, u32::checked_mul) {
        Some(1..=1024) => Ok(()),
        _ => Err(format!("a block has 1 to 1024 threads, which {size:?} does not")),
    }
}
