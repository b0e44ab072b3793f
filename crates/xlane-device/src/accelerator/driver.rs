//! What a back end provides: raw calls, with no ownership and no checks.

use std::any::Any;
use std::ffi::{CStr, c_void};

use xlane_core::{CopyRange, Error, ErrorKind, Importer, Priority, Result};

use super::LaunchConfig;
use crate::DeviceInfo;

/// A back end. Its errors say whether the library, the driver or the device is absent, what was
/// tried, and the cure.
pub(crate) struct Backend {
    pub(crate) name: &'static str,
    /// How many devices there are. None is an error.
    pub(crate) count: fn() -> Result<u32>,
    /// Opens a device, which is not open already.
    pub(crate) open: fn(ordinal: u32) -> Result<Box<dyn Driver>>,
}

/// What does not change about an open device.
#[derive(Debug)]
pub(crate) struct Description {
    pub(crate) info: DeviceInfo,
    /// Names the hardware alike in every process of this host, which an ordinal does not.
    pub(crate) location: u64,
    /// Host memory must start on a multiple of this to be registered.
    pub(crate) pin_alignment: u64,
}

/// The driver's name for an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Raw {
    pub(crate) handle: u64,
    /// Whatever else the back end needs to use the object, such as its context.
    pub(crate) companion: u64,
}

/// Something that must be given back to the driver.
#[derive(Clone, Debug)]
pub(crate) enum Resource {
    Memory { address: u64 },
    Pinned { address: u64 },
    Registration { address: u64 },
    Export { key: Vec<u8> },
    Import { key: Vec<u8>, address: u64 },
    Stream(Raw),
    Event(Raw),
    Reservation { address: u64, size: u64 },
    Physical(Raw),
    Mapping { address: u64, size: u64 },
    Module(Raw),
}

impl Resource {
    /// Whether, until it is released, the driver or another process may use bytes that lie beneath
    /// it, with nothing to stop them from being freed.
    pub(super) fn lends_bytes(&self) -> bool {
        matches!(self, Self::Registration { .. } | Self::Export { .. } | Self::Module(_))
    }
}

/// Where a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// From the host to this device.
    Upload { pinned: bool },
    /// From this device to the host.
    Download { pinned: bool },
    /// From this device to itself.
    Within,
    /// Between this device and one that it has access to.
    Across,
}

/// The driver's name for exported memory.
#[derive(Debug)]
pub(crate) struct ExportKey {
    pub(crate) key: Vec<u8>,
    /// Where the memory starts in what the key names, which may be a whole allocation.
    pub(crate) offset: u64,
}

/// What a driver calls to run a host function.
pub(crate) type HostCallback = unsafe extern "C" fn(*mut c_void);

/// One open device. Dropping it closes the device, after everything made from it was released.
///
/// Any thread may call any method, at once. Each makes the context that it needs current, and
/// leaves the caller's as it was. A method that fails leaves nothing to release.
///
/// # Safety of the methods
/// Every [`Raw`] and [`Resource`] passed in came from this driver and is not yet released. Every
/// address range lies in live memory of the stated kind, until the device has finished with it.
pub(crate) trait Driver: Any + Send + Sync {
    fn description(&self) -> &Description;

    /// Makes the device's shared context current on this thread, and leaves it so.
    fn bind_thread(&self) -> Result<()>;

    /// Gives `resource` back. Nothing uses it or depends on it any longer.
    unsafe fn release(&self, resource: &Resource) -> Result<()>;

    /// Lets this device reach the memory of device `peer`. It may be able to already.
    fn enable_peer_access(&self, peer: u32) -> Result<()>;

    /// Allocates `size` bytes, which is not zero, on the device.
    fn alloc(&self, size: u64) -> Result<u64>;

    /// Allocates `size` bytes, which is not zero, of pinned host memory.
    fn alloc_pinned(&self, size: u64) -> Result<u64>;

    /// Pins host memory, for every device of the back end.
    unsafe fn register(&self, address: u64, size: u64, writable: bool) -> Result<()>;

    /// The ordinal of the device whose memory is at `address`, if any is.
    fn locate(&self, address: u64) -> Result<Option<u32>>;

    /// Copies `pieces`, whose offsets are addresses and whose lengths are not zero: in order on
    /// `stream`, or before returning if there is none. After an error some may still be running.
    /// If the host's side is not pinned, the stream is idle.
    unsafe fn copy(
        &self,
        stream: Option<Raw>,
        route: Route,
        pieces: &mut dyn Iterator<Item = CopyRange>,
    ) -> Result<()>;

    /// Sets `len` bytes, which is not zero, of device memory.
    unsafe fn fill(&self, stream: Raw, address: u64, len: u64, byte: u8) -> Result<()>;

    /// Creates a stream that runs nothing after a failed task.
    fn create_stream(&self, priority: Priority) -> Result<Raw>;

    /// Gives the failure of a task in `stream`, if there was one. It may wait a millisecond.
    unsafe fn check_stream(&self, stream: Raw) -> Result<()>;

    /// Discards what it can of the work in `stream`, if anything. It may block.
    unsafe fn abort_stream(&self, stream: Raw) -> Result<()>;

    /// Whether `stream` is certain to touch no more memory, having finished, failed or been
    /// aborted. An error means that this is not known.
    unsafe fn is_idle(&self, stream: Raw) -> Result<bool>;

    /// Creates an event that `stream` can record many times, and any stream can wait for.
    unsafe fn create_event(&self, stream: Raw) -> Result<Raw>;

    unsafe fn record_event(&self, stream: Raw, event: Raw) -> Result<()>;

    /// Whether everything before the latest record of `event` has succeeded. This never waits.
    unsafe fn query_event(&self, event: Raw) -> Result<bool>;

    unsafe fn wait_for_event(&self, stream: Raw, event: Raw) -> Result<()>;

    /// Has `stream` call `callback` with `token` as its argument, and wait for it to return.
    unsafe fn call_host(&self, stream: Raw, callback: HostCallback, token: usize) -> Result<()>;

    /// This process, as the driver's whitelists name it.
    fn importer(&self) -> Result<Importer>;

    /// Exports device memory, which may be part of a larger allocation.
    unsafe fn export(&self, address: u64, size: u64) -> Result<ExportKey>;

    /// Lets `importers`, who are all so far, import `key`.
    fn allow(&self, key: &[u8], importers: &[Importer]) -> Result<()>;

    /// Maps what another process exported from the device at `location`, enabling access to that
    /// device. The key may be any bytes.
    fn import(&self, key: &[u8], location: u64) -> Result<u64>;

    /// Loads kernels from `image`, which is not empty and stays in place until they are released.
    unsafe fn load_module(&self, image: &[u8]) -> Result<Raw>;

    /// A kernel, which lives as long as `module`.
    unsafe fn find_function(&self, module: Raw, name: &CStr) -> Result<Raw>;

    /// Refuses a launch that the device could not make as it is described.
    fn check_launch(&self, config: &LaunchConfig) -> Result<()>;

    /// Launches a kernel, with a `config` that passed the check.
    unsafe fn launch(
        &self,
        stream: Raw,
        function: Raw,
        config: &LaunchConfig,
        arguments: &[u8],
    ) -> Result<()>;

    /// The calls for virtual memory, if the back end has them.
    fn virtual_memory(&self) -> Result<&dyn VirtualDriver> {
        let message = format_args!("{} has no virtual memory", self.description().info.id);
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}

/// The calls for virtual memory, on the same terms as [`Driver`]'s. Every size and address is a
/// multiple of the granularity, and no size is zero.
pub(crate) trait VirtualDriver {
    fn granularity(&self) -> Result<u64>;

    fn reserve(&self, size: u64) -> Result<u64>;

    fn alloc_physical(&self, size: u64) -> Result<Raw>;

    /// Maps all `size` bytes of `physical` at `address`, which is reserved and free.
    unsafe fn map(&self, address: u64, size: u64, physical: Raw) -> Result<()>;

    /// Lets this device read and write a whole mapping.
    unsafe fn grant_access(&self, address: u64, size: u64) -> Result<()>;

    /// Exports `physical`, which is done once. The key lives as long as the memory.
    unsafe fn export_physical(&self, physical: Raw) -> Result<Vec<u8>>;

    /// As [`Driver::allow`].
    fn allow_physical(&self, key: &[u8], importers: &[Importer]) -> Result<()>;

    /// As [`Driver::import`].
    fn import_physical(&self, key: &[u8], location: u64) -> Result<Raw>;
}
