//! Where CANN's libraries may be.

use std::path::PathBuf;

use crate::{Attempt, LoadError};

const ROOT_VARIABLES: [&str; 2] = ["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"];
const DEFAULT_ROOT: &str = "/usr/local/Ascend/cann";

/// One of CANN's libraries, as a user knows it.
#[derive(Debug)]
pub(crate) struct Wanted {
    pub(crate) title: &'static str,
    /// The names of its file, of which the first is the one to ask for.
    pub(crate) names: &'static [&'static str],
    /// The environment variable that names the one file to try.
    pub(crate) variable: &'static str,
    pub(crate) oldest_release: &'static str,
}

impl Wanted {
    /// Gives the first of the candidates that `attempt` can open.
    pub(crate) fn find<T>(
        &self,
        attempt: impl Fn(PathBuf) -> Result<T, Attempt>,
    ) -> Result<T, LoadError> {
        let (paths, cure) = self.candidates();
        let mut attempts = Vec::new();
        for path in paths {
            match attempt(path) {
                Ok(library) => return Ok(library),
                Err(failed) => attempts.push(failed),
            }
        }
        Err(LoadError { title: self.title, attempts, cure })
    }

    /// The error for a path that the caller chose.
    pub(crate) fn refusal(&self, attempt: Attempt) -> LoadError {
        let cure = format!("give the path of {}", self.file());
        LoadError { title: self.title, attempts: vec![attempt], cure }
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
