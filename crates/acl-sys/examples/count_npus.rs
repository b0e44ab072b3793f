//! Opens the Ascend runtime and counts its devices, or says why there is no runtime.

#![expect(unsafe_code)]

use std::ptr::null;

use acl_sys::{ACL_ERROR_REPEAT_INITIALIZE, ACL_SUCCESS, Acl, aclError};

fn main() -> Result<(), String> {
    let acl = match Acl::load() {
        Ok(acl) => acl,
        Err(error) => {
            println!("{error}");
            return Ok(());
        }
    };
    println!("{} has {:?}", acl.path().display(), acl.capabilities());

    // SAFETY: null asks for the default configuration.
    match unsafe { acl.aclInit(null()) } {
        ACL_ERROR_REPEAT_INITIALIZE => {}
        code => check("aclInit", code)?,
    }
    let (mut count, mut users) = (0, 0);
    // SAFETY: both pointers outlive the calls, and the second call undoes only our `aclInit`.
    let (counted, finalised) =
        unsafe { (acl.aclrtGetDeviceCount(&mut count), acl.aclFinalizeReference(&mut users)) };
    check("aclrtGetDeviceCount", counted)?;
    println!("{count} devices");
    check("aclFinalizeReference", finalised)
}

fn check(function: &str, code: aclError) -> Result<(), String> {
    match code {
        ACL_SUCCESS => Ok(()),
        _ => Err(format!("{function}: {code} ({})", acl_sys::name(code).unwrap_or("no name"))),
    }
}
