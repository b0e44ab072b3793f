//! Initialisation and versions.

use std::ffi::{CStr, c_char};

use device_sim::control::settings;

use crate::argument::Optional;
use crate::call::is_exiting;
use crate::prelude::*;

const RELEASE: [i32; 3] = [9, 1, 0];

#[apply(export)]
fn aclInit(_config: Optional<&CStr>) -> Result {
    if !settings().has_driver {
        return Err(Failure::new(ACL_ERROR_INTERNAL_ERROR, "the driver does not answer"));
    }
    let initialisations = &mut runtime().initialisations;
    initialisations.push(Live::new("initialisation"));
    match initialisations.len() {
        1 => Ok(()),
        _ => Err(Failure::new(ACL_ERROR_REPEAT_INITIALIZE, "already initialised")),
    }
}

#[apply(export)]
fn aclFinalize() -> Result {
    let mut runtime = runtime();
    let others = runtime.initialisations.len().saturating_sub(1);
    require!(others == 0, ACL_ERROR_RELATIVE_RESOURCE_NOT_CLEARED, "{others} others still use ACL");
    runtime.finalize().map(drop)
}

#[apply(export)]
fn aclFinalizeReference(remaining: Optional<Out<u64>>) -> Result {
    let count = runtime().finalize()?;
    remaining.0.map_or(Ok(()), |remaining| remaining.set(count))
}

impl Runtime {
    pub(crate) fn check_initialised(&self) -> Result {
        require!(!self.initialisations.is_empty(), ACL_ERROR_UNINITIALIZE, "not initialised");
        Ok(())
    }

    fn finalize(&mut self) -> Result<u64> {
        require!(!is_exiting(), ACL_ERROR_FAILURE, "called while the process exits");
        require!(!self.initialisations.is_empty(), ACL_ERROR_REPEAT_FINALIZE, "not initialised");
        require!(
            self.initialisations.len() > 1 || self.contexts.0.is_empty(),
            ACL_ERROR_RELATIVE_RESOURCE_NOT_CLEARED,
            "a device is still open"
        );
        self.initialisations.pop();
        Ok(self.initialisations.len() as u64)
    }
}

#[apply(export)]
fn aclrtGetVersion(major: Out<i32>, minor: Out<i32>, patch: Out<i32>) -> Result {
    major.set(ACL_MAJOR_VERSION)?;
    minor.set(ACL_MINOR_VERSION)?;
    patch.set(ACL_PATCH_VERSION)
}

#[apply(export)]
fn aclsysGetVersionStr(package: Array<c_char>, version: Array<c_char>) -> Result {
    check_package(&package)?;
    let [major, minor, patch] = RELEASE;
    // SAFETY: the header asks for this much room.
    unsafe { version.write_text(&format!("{major}.{minor}.{patch}"), ACL_PKG_VERSION_MAX_SIZE) }
}

/// The encoding is our own: all that a caller may assume is that it rises.
#[apply(export)]
fn aclsysGetVersionNum(package: Array<c_char>, version: Out<i32>) -> Result {
    check_package(&package)?;
    version.set(RELEASE.iter().fold(0, |number, part| 100 * number + part))
}

fn check_package(name: &Array<c_char>) -> Result {
    // SAFETY: a C string has at least one byte.
    require!(unsafe { name.read(1) }? != [0], ACL_ERROR_INVALID_PARAM, "the package has no name");
    Ok(())
}
