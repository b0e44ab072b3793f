use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use rustix::rand::{GetRandomFlags, getrandom};
use xlane_core::{Error, ErrorKind, Result, settings};

const VARIABLE: &str = settings::SECRET.name;
/// A generated secret reads `xlane-secret-v1:` and 64 hexadecimal digits.
const PREFIX: &str = "xlane-secret-v";
const FILE_VERSION: u64 = 1;

/// What two processes must both hold in order to connect.
///
/// It also says whether TCP connections are [encrypted](Self::with_tls). However it is made, that
/// starts as `XLANE_TLS` says: on for `1`, off for `0` or if unset, and otherwise an error.
#[derive(Clone)]
pub struct Secret {
    key: [u8; 32],
    tls: bool,
}

impl Secret {
    /// The secret with this text. White space around it is ignored.
    pub fn new(text: impl AsRef<[u8]>) -> Result<Self> {
        Self::with_key(key_of(text.as_ref())?)
    }

    fn with_key(key: [u8; 32]) -> Result<Self> {
        Ok(Self { key, tls: settings::TLS.get()?.unwrap_or(false) })
    }

    /// The secret in `XLANE_SECRET`, or else the one in the user's [file](Self::default_file).
    pub fn load() -> Result<Self> {
        match settings::SECRET.get()? {
            Some(text) => Self::new(text.as_bytes()),
            None => Self::from_file(&Self::default_file()?),
        }
    }

    /// Turns TLS 1.3 on or off for every TCP connection that is made or accepted with this secret.
    /// Both ends must choose alike. Unix sockets cross no network, and are never encrypted.
    ///
    /// Without the `tls` feature, to dial or listen on TCP with it on is an error.
    #[must_use]
    pub fn with_tls(self, tls: bool) -> Self {
        Self { tls, ..self }
    }

    /// Whether TLS is [on](Self::with_tls).
    #[doc(hidden)]
    pub fn wants_tls(&self) -> bool {
        self.tls
    }

    /// `xlane/secret` under `$XDG_CONFIG_HOME`, or else under `~/.config`.
    pub fn default_file() -> Result<PathBuf> {
        let configured = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
        let folder = configured.filter(|folder| folder.is_absolute());
        let folder =
            folder.or_else(|| Some(env::home_dir()?.join(".config"))).ok_or_else(|| {
                let message =
                    format!("there is no home directory to keep a secret in; set {VARIABLE}");
                Error::new(ErrorKind::NotFound, message)
            })?;
        Ok(folder.join("xlane/secret"))
    }

    /// The secret in the file at `path`, which is made, with mode 0600, if it does not exist.
    pub fn from_file(path: &Path) -> Result<Self> {
        let shown = path.display();
        let failed = |cause: io::Error| {
            let message = format!("cannot use {shown}: {cause}; fix that, or set {VARIABLE}");
            Error::new(ErrorKind::Io, message)
        };
        if !path.exists() {
            create(path, &Self::generate()?).map_err(failed)?;
        }
        let metadata = fs::metadata(path).map_err(failed)?;
        if metadata.mode() & 0o077 != 0 {
            let message = format!("other users can reach the secret; run `chmod 600 {shown}`");
            return Err(Error::new(ErrorKind::PermissionDenied, message));
        }
        let text = fs::read(path).map_err(failed)?;
        match version_of(&text) {
            Some(found) if found != FILE_VERSION => Err(Error::new(
                ErrorKind::VersionMismatch,
                format!("{shown} has version {found}, and this release reads {FILE_VERSION}"),
            )),
            _ => Self::with_key(
                key_of(&text).map_err(|why| why.context(format_args!("delete {shown}")))?,
            ),
        }
    }

    /// The text of a fresh secret, for a file or for `XLANE_SECRET`.
    pub fn generate() -> Result<String> {
        Ok(format!("{PREFIX}{FILE_VERSION}:{}", blake3::Hash::from_bytes(random()?).to_hex()))
    }

    /// A value that only a holder of the secret can compute. It compares in constant time.
    pub(crate) fn sign(&self, parts: &[&[u8]]) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new_keyed(&self.key);
        for part in parts {
            hasher.update(part);
        }
        hasher.finalize()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

fn key_of(text: &[u8]) -> Result<[u8; 32]> {
    match text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii() {
        [] => Err(Error::new(ErrorKind::InvalidArgument, "the secret is empty")),
        text => Ok(blake3::derive_key("xlane shared secret v1", text)),
    }
}

fn version_of(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.strip_prefix(PREFIX)?.split_once(':')?.0.parse().ok()
}

/// The file appears whole or not at all, and of several processes that race, one wins.
fn create(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{text}")?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
        _ => Ok(()),
    }
}

/// Unpredictable bytes from the kernel, for nonces and identities.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    const { assert!(N <= 256, "the kernel may cut longer requests short") };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes[..], GetRandomFlags::empty()))
        .map_err(|cause| Error::io("cannot get random bytes", cause))?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn racing_first_uses_agree_on_one_private_file() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("xlane/secret");
        let keys = std::thread::scope(|scope| {
            let load = || Secret::from_file(&path).unwrap().key;
            [(); 8].map(|()| scope.spawn(load)).map(|thread| thread.join().unwrap())
        });
        assert_eq!(keys, [Secret::new(fs::read(&path).unwrap()).unwrap().key; 8]);
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(home.path().join("xlane")).unwrap().count(), 1);
    }

    #[test]
    fn an_editor_does_not_change_a_secret() {
        assert_eq!(Secret::new("\u{feff}word\r\n").unwrap().key, Secret::new("word").unwrap().key);
    }

    #[test]
    fn unusable_files_are_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let kind = || Secret::from_file(file.path()).unwrap_err().kind();
        assert_eq!(kind(), ErrorKind::InvalidArgument);
        fs::write(&file, "xlane-secret-v2:00").unwrap();
        assert_eq!(kind(), ErrorKind::VersionMismatch);
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
        assert_eq!(kind(), ErrorKind::PermissionDenied);
    }
}
