//! Where the runtime may be.

use std::ffi::OsString;
use std::path::PathBuf;

/// The environment variable that names the one library to try.
pub const LIBRARY_VARIABLE: &str = "XLANE_ACL_LIBRARY";

const NAMES: [&str; 2] = ["libacl_rt.so", "libascendcl.so"];
const ROOT_VARIABLES: [&str; 2] = ["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"];
const DEFAULT_ROOT: &str = "/usr/local/Ascend/cann";

/// What to try, in order, and what to tell the user if it all fails.
pub(crate) fn candidates(
    environment: impl Fn(&str) -> Option<OsString>,
) -> (Vec<PathBuf>, &'static str) {
    let variable = |name| environment(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(path) = variable(LIBRARY_VARIABLE) {
        let cure = "set XLANE_ACL_LIBRARY to libacl_rt.so from CANN 8.5.0 or later, or unset it";
        return (vec![path], cure);
    }

    // The empty folder leaves the bare name, for the dynamic linker to find.
    let mut folders = vec![PathBuf::new()];
    for root in ROOT_VARIABLES.into_iter().filter_map(variable).chain([DEFAULT_ROOT.into()]) {
        let folder = root.join("lib64");
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    let paths = NAMES.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    let cure = "install CANN 8.5.0 or later and source its set_env.sh, or set XLANE_ACL_LIBRARY";
    (paths.collect(), cure)
}
