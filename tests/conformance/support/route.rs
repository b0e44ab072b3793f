use hixl_exec::Path;

/// A kind of memory, and the path that it is made to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Pooled,
    CrossMemory,
    Ring,
    Tcp,
    DeviceIpc,
    /// Staged through pinned buffers, as is the next.
    DeviceRing,
    DeviceTcp,
}

impl Route {
    pub(crate) fn path(self) -> Path {
        match self {
            Self::Pooled => Path::Pooled,
            Self::CrossMemory => Path::CrossMemory,
            Self::Ring | Self::DeviceRing => Path::Ring,
            Self::Tcp | Self::DeviceTcp => Path::Tcp,
            Self::DeviceIpc => Path::Ipc,
        }
    }

    pub(crate) fn is_on_device(self) -> bool {
        matches!(self, Self::DeviceIpc | Self::DeviceRing | Self::DeviceTcp)
    }
}
