//! A shared library and its symbols.

use std::error::Error;
use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::path::Path;

use crate::Reason;

/// Never unloaded, even if it proves useless: a runtime leaves threads and exit handlers behind.
pub(crate) struct Library(ManuallyDrop<libloading::Library>);

impl Library {
    /// # Safety
    ///
    /// The library's initialisers are sound.
    pub(crate) unsafe fn open(path: &Path) -> Result<Self, Reason> {
        if path.as_os_str().is_empty() {
            // The linker would answer with the program itself.
            return Err(Reason::Unopened("the path is empty".into()));
        }
        // SAFETY: the caller vouches for the initialisers, and no finaliser runs before exit.
        let opened = unsafe { libloading::Library::new(path) };
        opened.map(|library| Self(ManuallyDrop::new(library))).map_err(|error| {
            // The source holds the linker's words, which often begin with the path.
            let words = error.source().unwrap_or(&error).to_string();
            let reason = words.strip_prefix(&format!("{}: ", path.display())).unwrap_or(&words);
            Reason::Unopened(reason.into())
        })
    }

    /// # Safety
    ///
    /// `F` is the type of a pointer to the function `name`.
    pub(crate) unsafe fn optional<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: `Option<F>` is that pointer or null, and the code stays loaded.
        unsafe { self.0.get::<Option<F>>(name) }.ok().and_then(|symbol| *symbol)
    }

    /// # Safety
    ///
    /// As for [`Library::optional`].
    pub(crate) unsafe fn required<F: Copy>(&self, name: &CStr) -> Result<F, Reason> {
        // SAFETY: the contract is the same.
        unsafe { self.optional(name) }
            .ok_or_else(|| Reason::MissingSymbol(name.to_string_lossy().into()))
    }
}
