//! An opened runtime.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::LoadError;
use crate::generated::Functions;
use crate::search::Wanted;

/// The environment variable that names the one library to try.
pub const LIBRARY_VARIABLE: &str = "XLANE_ACL_LIBRARY";

const WANTED: Wanted<Functions> = Wanted {
    title: "the Ascend runtime",
    names: &["libacl_rt.so", "libascendcl.so"],
    variable: LIBRARY_VARIABLE,
    oldest_release: "8.5.0",
    functions: Functions::find,
};

/// The functions of one ACL library, which stays loaded until the process ends.
///
/// Opening calls none of them. Nor does it show that there is a device: without a driver, CANN
/// puts a stub in its place.
pub struct Acl {
    pub(crate) functions: Functions,
    path: PathBuf,
}

impl Acl {
    /// Finds the runtime and opens it.
    ///
    /// If `XLANE_ACL_LIBRARY` is set and not empty, only that file is tried. Otherwise
    /// `libacl_rt.so`, and after it the older `libascendcl.so`, is looked for:
    ///
    /// 1. by the dynamic linker, which prefers a copy that the process has already loaded;
    /// 2. in `$ASCEND_HOME_PATH/lib64`;
    /// 3. in `$ASCEND_TOOLKIT_HOME/lib64`;
    /// 4. in `/usr/local/Ascend/cann/lib64`.
    ///
    /// These variables choose code to run, so they are trusted as `LD_LIBRARY_PATH` is.
    pub fn load() -> Result<Self, LoadError> {
        WANTED.find().map(|(functions, path)| Self { functions, path })
    }

    /// Opens one library. A name with no `/` is left to the dynamic linker to find.
    ///
    /// # Safety
    ///
    /// The library's initialisers run, and must be sound. Whatever it exports under the name of an
    /// ACL function must have that function's signature.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the library.
        unsafe { WANTED.open(path.as_ref()) }.map(|(functions, path)| Self { functions, path })
    }

    /// The name or path by which the library was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl fmt::Debug for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acl")
            .field("path", &self.path)
            .field("capabilities", &self.capabilities())
            .finish_non_exhaustive()
    }
}
