//! Where CANN's libraries may be, and opening them.

use std::path::{Path, PathBuf};

use crate::{Attempt, Library, LoadError, Reason};

const ROOT_VARIABLES: [&str; 2] = ["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"];
const DEFAULT_ROOT: &str = "/usr/local/Ascend/cann";

/// One of CANN's libraries, as a user knows it.
pub(crate) struct Wanted<Functions> {
    pub(crate) title: &'static str,
    /// The names of its file, of which the first is the one to ask for.
    pub(crate) names: &'static [&'static str],
    /// The environment variable that names the one file to try.
    pub(crate) variable: &'static str,
    pub(crate) oldest_release: &'static str,
    /// Looks its functions up, in a library that must export them with their signatures.
    pub(crate) functions: unsafe fn(&Library) -> Result<Functions, Reason>,
}

impl<Functions> Wanted<Functions> {
    /// Opens the first of the candidates that will do.
    pub(crate) fn find(&self) -> Result<(Functions, PathBuf), LoadError> {
        let (paths, cure) = self.candidates();
        // SAFETY: whoever set up the process put this library under these names.
        unsafe { self.first_of(paths, cure) }
    }

    /// Opens a path that the caller chose.
    ///
    /// # Safety
    ///
    /// As for [`Acl::open`](crate::Acl::open).
    pub(crate) unsafe fn open(&self, path: &Path) -> Result<(Functions, PathBuf), LoadError> {
        // SAFETY: the caller vouches for the library.
        unsafe { self.first_of(vec![path.into()], format!("give the path of {}", self.file())) }
    }

    /// # Safety
    ///
    /// As for [`open`](Self::open), of each path.
    unsafe fn first_of(
        &self,
        paths: Vec<PathBuf>,
        cure: String,
    ) -> Result<(Functions, PathBuf), LoadError> {
        let mut attempts = Vec::new();
        for path in paths {
            // SAFETY: the caller vouches for the initialisers and the signatures.
            match unsafe { Library::open(&path).and_then(|library| (self.functions)(&library)) } {
                Ok(functions) => return Ok((functions, path)),
                Err(reason) => attempts.push(Attempt { path, reason }),
            }
        }
        Err(LoadError { title: self.title, attempts, cure })
    }

    /// What to try, in order, and what to tell the user if it all fails.
    fn candidates(&self) -> (Vec<PathBuf>, String) {
        let Self { names, variable, oldest_release, .. } = *self;
        let read = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        if let Some(path) = read(variable) {
            return (vec![path], format!("set {variable} to {}, or unset it", self.file()));
        }

        // The empty folder leaves the bare name, for the dynamic linker to find.
        let mut folders = vec![PathBuf::new()];
        for root in ROOT_VARIABLES.into_iter().filter_map(read).chain([DEFAULT_ROOT.into()]) {
            let folder = root.join("lib64");
            if !folders.contains(&folder) {
                folders.push(folder);
            }
        }
        let paths = names.iter().flat_map(|name| folders.iter().map(move |it| it.join(name)));
        let cure = format!(
            "install CANN {oldest_release} or later and source its set_env.sh, or set {variable}"
        );
        (paths.collect(), cure)
    }

    fn file(&self) -> String {
        format!("{} from CANN {} or later", self.names[0], self.oldest_release)
    }
}
