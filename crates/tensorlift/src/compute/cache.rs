use std::{hash::Hash, sync::Arc};

use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use tensorlift_core::{Origin, Result};
use tensorlift_hal::{Function, KernelSource};
use tensorlift_kernel::{Kernel, elementwise, preprocess, rows};

use crate::Device;

/// A device's own kernels, each compiled at its first use.
#[derive(Default)]
pub(crate) struct Kernels {
    pub elementwise: Compiled<elementwise::Key>,
    pub launches: super::memo::Memo,
    pub preprocess: Compiled<preprocess::Key>,
    pub rows: Compiled<rows::Key>,
}

pub(crate) struct Compiled<K>(RwLock<FxHashMap<K, Arc<dyn Function>>>);

impl<K> Default for Compiled<K> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K: Clone + Eq + Hash> Compiled<K> {
    pub fn get(
        &self,
        device: &Device,
        key: &K,
        build: fn(&K) -> Kernel,
        origin: Origin,
    ) -> Result<Arc<dyn Function>> {
        if let Some(function) = self.0.read().get(key) {
            return Ok(function.clone());
        }
        // No lock is held meanwhile, so other threads' launches go on.
        let function = device
            .driver()
            .compile(KernelSource::Kernel(&build(key)))
            .map_err(|kind| origin.error(kind))?;
        Ok(self.0.write().entry(key.clone()).or_insert(function).clone())
    }
}
