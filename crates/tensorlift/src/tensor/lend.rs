//! Lending a CPU tensor's elements as a slice.

use std::cell::RefCell;

use bytemuck::Pod;
use tensorlift_core::{DType, Element, ErrorKind, Result};

use super::{Tensor, TensorKind};
use crate::{
    BufferUse,
    order::{Access, Use},
};

thread_local! {
/// The allocations that this thread has lent, innermost last, and whether each may be written.
static LOANS: RefCell<Vec<(usize, bool)>> = const { RefCell::new(Vec::new()) };
}

struct Loan;

impl Loan {
    /// `None` if it would have to wait for one that this thread holds.
    fn new(used: &Use) -> Option<Self> {
        let (identity, writes) = (used.region.identity(), used.access != Access::Read);
        LOANS.with_borrow_mut(|loans| {
            let conflicts =
                loans.iter().any(|&(other, written)| other == identity && (writes || written));
            (!conflicts).then(|| {
                loans.push((identity, writes));
                Self
            })
        })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        LOANS.with_borrow_mut(Vec::pop);
    }
}

/// # On the CPU
///
/// The tensor must be contiguous, and its elements `T`s. The call blocks until earlier work on it
/// has ended. Later work on any view of its storage waits for the closure, unless both only read, so
/// the closure must not wait for such work. Lending in that way from within it is an error.
impl<K: TensorKind> Tensor<K> {
    /// Lends the elements, in row-major order.
    pub fn with_slice<T: Element, R>(&self, read: impl FnOnce(&[T]) -> R) -> Result<R> {
        self.lend(self.reads(), |first: *mut T| {
            // SAFETY: these are the tensor's initialised bytes, and nothing writes them meanwhile.
            let bytes = unsafe {
                std::slice::from_raw_parts(first.cast::<u8>(), self.len() * size_of::<T>())
            };
            if T::DTYPE == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
                let normalised: Vec<_> = bytes.iter().map(|&byte| byte != 0).collect();
                return read(bytemuck::checked::cast_slice(&normalised));
            }
            read(bytemuck::checked::cast_slice(bytes))
        })
    }

    /// Lends the elements to be changed.
    pub fn with_slice_mut<T: Element + Pod, R>(
        &self,
        write: impl FnOnce(&mut [T]) -> R,
    ) -> Result<R> {
        // SAFETY: these are the tensor's initialised elements, and nothing else uses them meanwhile.
        let lent = |first| unsafe { std::slice::from_raw_parts_mut(first, self.len()) };
        self.lend(self.writes(), |first| write(lent(first)))
    }

    fn lend<T: Element, R>(
        &self,
        declared: BufferUse,
        work: impl FnOnce(*mut T) -> R,
    ) -> Result<R> {
        let origin = self.origin("lend a slice");
        self.check_dtype(T::DTYPE, origin)?;
        if !self.device().rules().runs_on_host || !self.is_contiguous() {
            return Err(origin.error(ErrorKind::InvalidArgument(format!(
                "{self:?} is not a contiguous tensor on the CPU"
            ))));
        }
        let _loan = Loan::new(&declared.used).ok_or_else(|| {
            origin.error(ErrorKind::InvalidArgument(format!(
                "this thread has already lent the storage of {self:?}"
            )))
        })?;
        let first = declared.used.region.pointer().filter(|_| !self.is_empty());
        // A stream of its own leaves the closure free to use the tensor's.
        self.device().stream()?.with_raw(&[declared], |_| {
            work(first.map_or(std::ptr::dangling_mut(), |first| first.as_ptr().cast()))
        })
    }
}
