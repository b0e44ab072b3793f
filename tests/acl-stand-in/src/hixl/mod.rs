//! HIXL's C interface. A server tells its regions over TCP, and a client's batches run on a stream
//! of its own, so they stall and fail as other tasks do.
//!
//! Where HIXL's documents are silent, this too takes the reading that is harder on a caller:
//!
//! - Every call needs a context of the endpoint's device, and a server needs a port other than 0.
//! - Registrations have distinct tags, do not overlap, and are undone before their owner is
//!   destroyed.
//! - A connection can use only what both ends had registered when it was made, though a query
//!   lists later regions too. It makes one query before any batch.
//! - Nothing stops a batch, not even destroying its client.
//! - A failed batch takes the client's later ones with it.
//!
//! One choice is kind: a server may unregister memory that a client is reading, or die, and that
//! batch then fails. Host memory is not simulated.

mod batch;
mod client;
mod endpoint;
mod memory;
mod server;

use std::sync::LazyLock;

use acl_sys::hixl::*;
use parking_lot::{Mutex, MutexGuard};

use crate::prelude::*;
use crate::runtime::Table;

/// The code of every mistake, which becomes `HIXL_PARAM_INVALID`.
const INVALID: aclError = ACL_ERROR_RT_PARAM_INVALID;
const FAILED: aclError = ACL_ERROR_RT_INTERNAL_ERROR;
const TIMEOUT: aclError = ACL_ERROR_RT_WAIT_TIMEOUT;

/// As [`export`], for a function of HIXL's.
macro_rules! export_hixl {
    ($($function:tt)+) => {
        $crate::call::export_from! {
            acl_sys::hixl::signature, acl_sys::hixl::HixlStatus, $crate::hixl::status, $($function)+
        }
    };
}
use export_hixl;

fn status(code: aclError) -> HixlStatus {
    match code {
        ACL_SUCCESS => HIXL_SUCCESS,
        INVALID | ACL_ERROR_INVALID_PARAM | ACL_ERROR_RT_INVALID_HANDLE => HIXL_PARAM_INVALID,
        TIMEOUT => HIXL_TIMEOUT,
        _ => HIXL_FAILED,
    }
}

#[derive(Default)]
struct Fabric {
    servers: Table<server::Server>,
    clients: Table<client::Client>,
}

/// Locks the fabric, which comes before the runtime. Let go of it before any wait.
fn fabric() -> MutexGuard<'static, Fabric> {
    static FABRIC: LazyLock<Mutex<Fabric>> = LazyLock::new(Mutex::default);
    FABRIC.lock()
}

fn check_context(wanted: Device) -> Result {
    let current = runtime().device()?;
    require!(current == wanted, INVALID, "the context is of device {current}, and not of {wanted}");
    Ok(())
}

fn check_zeroed(what: &str, reserved: &[u8]) -> Result {
    let is_zeroed = reserved.iter().all(|&byte| byte == 0);
    require!(is_zeroed, INVALID, "the reserved bytes of {what} are not zero");
    Ok(())
}
