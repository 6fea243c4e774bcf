use tensorlift_core::{ErrorKind, crew};

const MIN_STAGING: usize = 1 << 20;

/// What a device's transfers may use. See [`Device::set_transfer_settings`](crate::Device::set_transfer_settings).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransferSettings {
    /// The threads that copy for one transfer, the caller's included: 1 to 64.
    /// The default is the number of cores, up to 16.
    pub threads: usize,
    /// The most pinned memory to stage through, at least 1 MiB. It is taken as needed.
    /// The default is 128 MiB.
    pub staging_bytes: usize,
}

impl Default for TransferSettings {
    fn default() -> Self {
        Self { threads: crew::cores().min(16), staging_bytes: 128 << 20 }
    }
}

impl TransferSettings {
    /// These settings with another number of threads.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// These settings with another bound on staging.
    #[must_use]
    pub fn with_staging_bytes(self, staging_bytes: usize) -> Self {
        Self { staging_bytes, ..self }
    }

    pub(crate) fn check(self) -> Result<(), ErrorKind> {
        let Self { threads, staging_bytes } = self;
        let reason = if !(1..=crew::MAX_THREADS).contains(&threads) {
            format!("{threads} threads is not within 1 to {}", crew::MAX_THREADS)
        } else if staging_bytes < MIN_STAGING {
            format!("{staging_bytes} bytes of staging is less than {MIN_STAGING}")
        } else {
            return Ok(());
        };
        Err(ErrorKind::InvalidArgument(reason))
    }
}
