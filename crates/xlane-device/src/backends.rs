//! Finding and opening devices.

use std::sync::{Arc, LazyLock};

use xlane_core::{Capabilities, Device, DeviceId, Error, ErrorKind, Result};

use crate::Accelerator;
use crate::accelerator::check_thread;
use crate::accelerator::driver::Backend;
use crate::host::{self, Host};

const ACCELERATORS: [Backend; 2] = [crate::ascend::BACKEND, CUDA];

#[cfg(feature = "cuda")]
const CUDA: Backend = crate::cuda::BACKEND;
#[cfg(not(feature = "cuda"))]
const CUDA: Backend = {
    fn not_built<T>() -> Result<T> {
        let message = "this build lacks the back end; build with `--features cuda`";
        Err(Error::new(ErrorKind::Unsupported, message))
    }
    Backend { name: "cuda", count: not_built, open: |_| not_built() }
};

/// Opens a device. While it or anything made from it lives, opening it again gives the same one.
///
/// If its library, its driver or the device itself is absent, the error says which, and the cure.
/// No other device is ever given in its place.
pub fn open(id: DeviceId) -> Result<Arc<dyn Device>> {
    static HOST: LazyLock<Arc<Host>> = LazyLock::new(Arc::default);
    if id == DeviceId::HOST {
        return Ok(HOST.clone());
    }
    let backend = ACCELERATORS.iter().find(|backend| backend.name == id.backend);
    let (backend, ordinal) = backend.zip(id.ordinal).ok_or_else(|| {
        let message = format_args!("{id} is not a device; use host, ascend:N or cuda:N");
        Error::new(ErrorKind::InvalidArgument, message)
    })?;
    Ok(Accelerator::open(backend, ordinal)?)
}

/// What a device is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What to [`open`].
    pub id: DeviceId,
    /// The maker's name for it.
    pub name: String,
    /// The bytes of memory that it has; for the host, those that are available.
    pub memory: u64,
    /// What it can do.
    pub capabilities: Capabilities,
    /// The version of the software that runs it.
    pub runtime: String,
}

/// What [`survey`] found of one back end.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackendSurvey {
    /// The back end's name.
    pub backend: &'static str,
    /// Each device, or why it does not open. A back end with no device has one error, saying why.
    pub devices: Vec<Result<DeviceInfo>>,
}

/// Tries every device of every back end, opening each for a moment.
pub fn survey() -> Vec<BackendSurvey> {
    let host = DeviceInfo {
        id: DeviceId::HOST,
        name: std::env::consts::ARCH.into(),
        memory: host::available_memory().unwrap_or(0),
        capabilities: Host.capabilities(),
        runtime: concat!("xlane ", env!("CARGO_PKG_VERSION")).into(),
    };
    let host = BackendSurvey { backend: DeviceId::HOST.backend, devices: vec![Ok(host)] };
    let accelerators = ACCELERATORS.iter().map(|backend| {
        let describe = |ordinal| Ok(Accelerator::open(backend, ordinal)?.info().clone());
        let devices = match check_thread().and_then(|()| (backend.count)()) {
            Ok(count) => (0..count).map(describe).collect(),
            Err(error) => vec![Err(error)],
        };
        BackendSurvey { backend: backend.name, devices }
    });
    [host].into_iter().chain(accelerators).collect()
}
