//! The engine's paths, in words.

use hixl_exec::Path;

use crate::storage::Device;

pub(crate) fn explain(path: Path, device: Device) -> &'static str {
    match path {
        Path::Ipc => "one copy, made by the device out of the sender's device memory",
        Path::Ring if !device.is_host() => "a shared ring, with pinned buffers at each end",
        Path::Tcp if !device.is_host() => "TCP streams, with pinned buffers at each end",
        Path::Pooled => "one copy, straight out of the sender's shared pool",
        Path::CrossMemory => "one copy, made by the kernel out of the sender's own memory",
        Path::Ring => "two pipelined copies through a shared ring",
        Path::Tcp => "TCP streams, straight into the receiver's memory",
        Path::Hixl => "HIXL's gets, from one NPU's memory straight into another's",
        Path::Ucx => "UCX's gets, on the layers that UCX_TLS allows",
        _ => "chosen by the engine",
    }
}
