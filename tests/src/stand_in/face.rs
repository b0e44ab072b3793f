//! A stand-in's library, and its controls.

use std::ffi::CString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::{env, fs};

use acl_sys::Acl;
use acl_sys::hixl::Hixl;
use device_sim::face::{Read, Set};

use super::{Control, Report};

/// The stand-in for ACL and HIXL.
pub static ACL: Face = Face::new(
    "libacl_stand_in.so",
    &[acl_sys::LIBRARY_VARIABLE, acl_sys::hixl::LIBRARY_VARIABLE],
    "ACL_STAND_IN",
);

/// The stand-in for NVIDIA's driver.
pub static CUDA: Face = Face::new("libcuda_stand_in.so", &[SEARCH_PATH], "CUDA_STAND_IN");

const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// The stand-in's functions, whatever the environment says.
pub fn acl() -> &'static Acl {
    // SAFETY: the stand-in's signatures are checked against `acl-sys` when it is compiled.
    static OPENED: LazyLock<Acl> = LazyLock::new(|| unsafe { Acl::open(ACL.library()) }.unwrap());
    &OPENED
}

/// The same for HIXL's.
pub fn hixl() -> &'static Hixl {
    // SAFETY: as for `acl`.
    static OPENED: LazyLock<Hixl> = LazyLock::new(|| unsafe { Hixl::open(ACL.library()) }.unwrap());
    &OPENED
}

/// A shared library that is built on `device-sim`, and that this package depends on.
#[derive(Debug)]
pub struct Face {
    file_name: &'static str,
    /// The environment variables by which xlane is told to load it.
    pub(super) library_variables: &'static [&'static str],
    /// What its own environment variables begin with.
    pub(super) prefix: &'static str,
    path: OnceLock<PathBuf>,
    opened: OnceLock<libloading::Library>,
}

impl Face {
    pub(super) const fn new(
        file_name: &'static str,
        library_variables: &'static [&'static str],
        prefix: &'static str,
    ) -> Self {
        Self {
            file_name,
            library_variables,
            prefix,
            path: OnceLock::new(),
            opened: OnceLock::new(),
        }
    }

    /// Its path. Cargo builds it into `deps`, which holds the running program or is beside it.
    pub fn library(&self) -> &Path {
        self.path.get_or_init(|| {
            let program = env::current_exe().unwrap();
            let folders = program.ancestors().skip(1).take(2);
            let mut paths = folders.map(|folder| folder.join("deps").join(self.file_name));
            let path = paths.find(|path| path.exists());
            path.unwrap_or_else(|| panic!("no {} near {}", self.file_name, program.display()))
        })
    }

    /// The value of its variables: its path, or a folder that has it under the real library's name.
    pub(super) fn location(&self) -> PathBuf {
        if self.library_variables != [SEARCH_PATH] {
            return self.library().into();
        }
        let folder = self.library().with_extension("");
        let link = folder.join(self.file_name.replace("_stand_in", ""));
        let made = fs::create_dir_all(&folder)
            .and_then(|()| symlink(Path::new("..").join(self.file_name), &link));
        assert!(link.exists(), "cannot make {}: {made:?}", link.display());
        folder
    }

    /// Steers it in this process.
    pub fn set(&self, control: Control) {
        let (name, value) = control.to_variable();
        let [name, value] = [name, &value].map(|text| CString::new(text).unwrap());
        // SAFETY: that is the function's type, and both are C strings.
        let is_understood = unsafe {
            self.opened().get::<Set>(c"stand_in_set").unwrap()(name.as_ptr(), value.as_ptr())
        };
        assert!(is_understood, "{} does not know {control:?}", self.file_name);
    }

    /// What it has seen in this process.
    pub fn report(&self) -> Report {
        // SAFETY: that is the function's type.
        let read = unsafe { self.opened().get::<Read>(c"stand_in_report") }.unwrap();
        let mut text = Vec::new();
        loop {
            // SAFETY: the room is the vector's.
            let len = unsafe { read(text.as_mut_ptr(), text.len()) };
            match text.get(..len) {
                Some(whole) => return str::from_utf8(whole).unwrap().parse().unwrap(),
                None => text.resize(2 * len, 0),
            }
        }
    }

    /// The violations in this process since the last call, which then no longer count against it.
    pub fn take_violations(&self) -> Vec<String> {
        let violations = self.report().violations;
        self.set(Control::Forgive);
        violations
    }

    fn opened(&self) -> &libloading::Library {
        // SAFETY: it has no initialiser, and a static is never dropped.
        self.opened.get_or_init(|| unsafe { libloading::Library::new(self.library()) }.unwrap())
    }
}
