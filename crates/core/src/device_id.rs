use std::fmt;

/// Names a device: a back end and an index within it. Displays as `cuda:0`, or `cpu`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceId {
    /// The back end's name, such as `cuda`.
    pub backend: &'static str,
    /// The device's position among those of its back end.
    pub index: usize,
}

impl DeviceId {
    /// The host processor.
    pub const CPU: Self = Self { backend: "cpu", index: 0 };
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::CPU {
            f.pad(self.backend)
        } else {
            f.pad(&format!("{}:{}", self.backend, self.index))
        }
    }
}

impl fmt::Debug for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
