//! The engine's paths, in words.

use hixl_exec::Path;

pub(crate) fn explain(path: Path) -> &'static str {
    match path {
        Path::Pooled => "one copy, straight out of the sender's shared pool",
        Path::CrossMemory => "one copy, made by the kernel out of the sender's own memory",
        Path::Ring => "two pipelined copies through a shared ring",
        Path::Tcp => "TCP streams, straight into the receiver's memory",
        _ => "chosen by the engine",
    }
}
