use hixl_exec::{Path, Transport};

/// A kind of memory, and the path that it is made to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Pooled,
    CrossMemory,
    Ring,
    Tcp,
    Tls,
    UcxTcp,
    /// UCX's shared queues, through which the source answers each get.
    UcxShm,
    /// UCX's `process_vm_readv`, which like RDMA needs nothing of the source.
    UcxCma,
    DeviceIpc,
    /// Staged through pinned buffers, as is the next.
    DeviceRing,
    DeviceTcp,
    DeviceHixl,
}

impl Route {
    pub(crate) fn path(self) -> Path {
        match self {
            Self::Pooled => Path::Pooled,
            Self::CrossMemory => Path::CrossMemory,
            Self::Ring | Self::DeviceRing => Path::Ring,
            Self::Tcp | Self::Tls | Self::DeviceTcp => Path::Tcp,
            Self::DeviceIpc => Path::Ipc,
            Self::DeviceHixl => Path::Hixl,
            Self::UcxTcp | Self::UcxShm | Self::UcxCma => Path::Ucx,
        }
    }

    pub(crate) fn transport(self) -> Transport {
        match self.path() {
            Path::Tcp => Transport::Tcp,
            Path::Hixl => Transport::Hixl,
            Path::Ucx => Transport::Ucx,
            _ => Transport::Auto,
        }
    }

    pub(crate) fn ucx_layers(self) -> Option<&'static str> {
        match self {
            Self::UcxTcp => Some("tcp"),
            Self::UcxShm => Some("posix"),
            Self::UcxCma => Some("posix,cma"),
            _ => None,
        }
    }

    pub(crate) fn is_on_device(self) -> bool {
        matches!(self, Self::DeviceIpc | Self::DeviceRing | Self::DeviceTcp | Self::DeviceHixl)
    }
}
