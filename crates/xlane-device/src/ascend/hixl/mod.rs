//! Where an NPU is on Ascend's fabric, HCCS or RoCE, which the transfer engine reaches through CANN's
//! HIXL. It has been tested on a stand-in, and has never run on an NPU.

// Each process opens a `Port` on its device, and registers memory there. Whoever is given the `Key`
// of a registration can connect a `Client`, and get from it. HIXL's listener asks for no secret,
// and a get cannot be stopped.

mod client;
mod contact;
mod endpoint;
mod port;
mod session;

use std::any::Any;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use acl_sys::hixl::{CommMem, CommMemType, HIXL_SUCCESS, HIXL_TIMEOUT, Hixl, HixlStatus};
#[doc(hidden)]
pub use client::Client;
#[doc(hidden)]
pub use contact::Key;
pub use endpoint::{Endpoint, Protocol};
#[doc(hidden)]
pub use port::{Port, Registration};
use xlane_core::{Device, Error, ErrorKind, Memory, Result};

use super::error::recent_message;
use super::runtime::load_failure;
use super::{Ascend, pointer};
use crate::Accelerator;

/// Loads `libcann_hixl.so`, and gives the name or path that it was found by. The error lists all
/// that was tried, and the cure.
#[doc(hidden)]
pub fn load() -> Result<&'static Path> {
    library().map(Hixl::path)
}

/// A miss is not remembered, so that a long-lived process sees a later installation.
fn library() -> Result<&'static Hixl> {
    static LOADED: OnceLock<Hixl> = OnceLock::new();
    if let Some(hixl) = LOADED.get() {
        return Ok(hixl);
    }
    let hixl = Hixl::load().map_err(load_failure)?;
    Ok(LOADED.get_or_init(|| hixl))
}

/// Calls a function of HIXL's in the context of an [`Npu`], and gives its status as a [`Result`].
macro_rules! call {
    ($npu:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $npu.call(stringify!($function), |hixl| hixl.$function($($argument),*))
    };
}
use call;

/// An open Ascend device, and the library.
#[derive(Clone)]
struct Npu {
    device: Arc<dyn Device>,
    hixl: &'static Hixl,
}

impl Npu {
    fn ascend(&self) -> Result<&Ascend> {
        let driver: &dyn Any = Accelerator::of(&*self.device)?.driver()?;
        driver.downcast_ref().ok_or_else(|| {
            let message = format_args!("{} is not an Ascend NPU", self.device.id());
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    fn call(&self, function: &str, call: impl FnOnce(&Hixl) -> HixlStatus) -> Result<()> {
        let ascend = self.ascend()?;
        let _visit = ascend.enter()?;
        let status = call(self.hixl);
        if status == HIXL_SUCCESS { Ok(()) } else { Err(failure(ascend, function, status)) }
    }
}

/// Only connecting can time out. `Timeout` itself would speak of the caller's own deadline.
#[cold]
fn failure(ascend: &Ascend, function: &str, status: HixlStatus) -> Error {
    let name = acl_sys::hixl::name(status).unwrap_or("a code with no known name");
    let said = recent_message(ascend.acl);
    let colon = if said.is_empty() { "" } else { ": " };
    let kind = if status == HIXL_TIMEOUT { ErrorKind::Unreachable } else { ErrorKind::Device };
    let message = format_args!("{function} failed with {status} ({name}){colon}{said}");
    Error::new(kind, message).with_driver_code(status as i32)
}

fn describe(memory: &dyn Memory) -> CommMem {
    let r#type = CommMemType::COMM_MEM_TYPE_DEVICE;
    CommMem { r#type, addr: pointer(memory.address()), size: memory.size() }
}

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}
