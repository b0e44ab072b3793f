//! Raw bindings to the C interface of HIXL, which moves memory between NPUs over HCCS or RoCE. They
//! need CANN 9.1.0 or later, and are generated from `hixl-abi.toml`.

mod generated;

use std::fmt;
use std::path::{Path, PathBuf};

use generated::Functions;
pub use generated::*;

use crate::search::Wanted;
use crate::{LoadError, Reason};

/// The environment variable that names the one library to try.
pub const LIBRARY_VARIABLE: &str = "XLANE_HIXL_LIBRARY";

const WANTED: Wanted<Functions> = Wanted {
    title: "HIXL",
    names: &["libcann_hixl.so"],
    variable: LIBRARY_VARIABLE,
    oldest_release: "9.1.0",
    // SAFETY: whoever calls this field vouches for the signatures.
    functions: |library| match unsafe { Functions::find(library) } {
        // No function tells the release, and 9.0.0 has every other symbol.
        Err(Reason::MissingSymbol(name)) if name.ends_with("Sync") => Err(Reason::OldHixl),
        found => found,
    },
};

/// The functions of one HIXL library, which stays loaded until the process ends. Opening calls none.
pub struct Hixl {
    functions: Functions,
    path: PathBuf,
}

impl Hixl {
    /// Finds `libcann_hixl.so` where [`Acl::load`](crate::Acl::load) looks, and opens it. If
    /// `XLANE_HIXL_LIBRARY` is set and not empty, only that file is tried.
    pub fn load() -> Result<Self, LoadError> {
        WANTED.find().map(|(functions, path)| Self { functions, path })
    }

    /// Opens one library. A name with no `/` is left to the dynamic linker to find.
    ///
    /// # Safety
    ///
    /// The library's initialisers run, and must be sound. Whatever it exports under the name of a
    /// HIXL function must have that function's signature.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the library.
        unsafe { WANTED.open(path.as_ref()) }.map(|(functions, path)| Self { functions, path })
    }

    /// The name or path by which the library was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl fmt::Debug for Hixl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hixl").field("path", &self.path).finish_non_exhaustive()
    }
}
