//! The untyped core of `libshmem`. Programs call the typed wrappers in `c/`, which are generated
//! from `routines.toml`, and those call the functions in [`entry`], as `c/core.h` declares them.

mod call;
#[expect(unsafe_code)]
mod ending;
#[expect(unsafe_code)]
mod entry;
#[expect(unsafe_code)]
mod globals;
#[expect(unsafe_code)]
mod life;
mod pe;
mod settings;
mod shortcuts;
mod teams;

use shmem_heap::{Error, ErrorKind};

#[cold]
fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}
