//! The bounds on kernels, their files, and collectives on devices.

pub use xlane_core::limits::Limit;

/// Bytes in a bundle, or in a bare object.
pub const FILE_BYTES: Limit = Limit::new(256 << 20, "bytes in a file of kernels");
/// Kernels in one object.
pub const KERNELS: Limit = Limit::new(1 << 12, "kernels in an object");
/// Bytes of arguments in one launch. A driver may take fewer.
pub const ARGUMENT_BYTES: Limit = Limit::new(32 << 10, "bytes of arguments");
/// Members of a team that reduces on a GPU, whose addresses are all among a kernel's arguments.
pub const DEVICE_REDUCTION_MEMBERS: Limit = Limit::new(64, "members in a reduction on a device");
