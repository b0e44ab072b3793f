//! Raw bindings to ACL, the runtime of Huawei's Ascend NPUs, for CANN 8.5.0 and later on 64-bit
//! Linux. The library is opened at run time, so this crate builds with no toolkit. It has never
//! run on an NPU.
//!
//! ```
//! use acl_sys::{ACL_SUCCESS, Acl};
//!
//! match Acl::load() {
//!     Ok(acl) => {
//!         let mut count = 0;
//!         // SAFETY: `count` outlives the call.
//!         match unsafe { acl.aclrtGetDeviceCount(&mut count) } {
//!             ACL_SUCCESS => println!("{count} devices"),
//!             code => println!("error {code}, {:?}", acl_sys::name(code)),
//!         }
//!     }
//!     Err(error) => println!("{error}"),
//! }
//! ```
//!
//! Everything keeps its C name. Functions are methods of [`Acl`], and their types are in
//! [`signature`]. An enum is an integer with associated constants, because a library may return
//! any value. All of it is generated from `acl-abi.toml`, and the layout of every struct and union
//! is checked against that table at compile time. [`hixl`] is the same for the library that
//! moves memory between NPUs.
//!
//! # Depending on this crate
//!
//! The name `acl-sys` on crates.io belongs to an unrelated crate. Depend on this one by `git` or by
//! `path`, never by version alone.

#[expect(unsafe_code)]
mod acl;
mod error;
#[expect(unsafe_code)]
mod generated;
#[expect(unsafe_code)]
pub mod hixl;
#[expect(unsafe_code)]
mod library;
#[expect(unsafe_code)]
mod search;

pub use acl::{Acl, LIBRARY_VARIABLE};
pub use error::{Attempt, LoadError, Reason};
pub use generated::*;
use hixl::Hixl;
use library::Library;
