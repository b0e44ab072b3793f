//! An output file that appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, AtFlags, CWD, FallocateFlags, Mode, OFlags};
use rustix::io::Errno;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::TempPath;

/// What any program asks for; the umask takes away the rest.
const NEW_FILE_MODE: u32 = 0o666;

pub(crate) struct OutFile {
    file: File,
    /// The hidden name, on a file system that has no files without one.
    draft: Option<TempPath>,
    folder: PathBuf,
    target: PathBuf,
}

impl OutFile {
    /// Fails now for whatever would keep the finished file from taking its place.
    pub(crate) fn create(path: &Path) -> Result<Self> {
        Self::create_with(path, unnamed_file)
    }

    fn create_with(path: &Path, unnamed: fn(&Path) -> Option<File>) -> Result<Self> {
        let permissions = replaced_permissions(path)?;
        let target = follow_links(path)?;
        let folder = target.parent().context("it has no file name")?.to_owned();
        ensure!(folder.is_dir(), "there is no folder {}; create it first", folder.display());
        let (file, draft) = match unnamed(&folder) {
            Some(file) => (file, None),
            None => named_file(&folder).map(|(file, draft)| (file, Some(draft)))?,
        };
        if let Some(permissions) = permissions {
            // Some file systems have no modes to set.
            let _ = file.set_permissions(permissions);
        }
        Ok(Self { file, draft, folder, target })
    }

    /// Finds out about a full disk before the transfer, where the file system can tell.
    pub(super) fn reserve(&self, len: u64) -> io::Result<()> {
        match rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, len) {
            Err(full @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => Err(full.into()),
            _ => Ok(()),
        }
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    pub(crate) fn commit(self) -> io::Result<()> {
        self.file.sync_all()?;
        let draft = match self.draft {
            Some(draft) => draft,
            // A link cannot replace a file, so even an unnamed file needs a rename.
            None => drafts().make_in(&self.folder, |name| link(&self.file, name))?.into_temp_path(),
        };
        draft.persist(&self.target).map_err(|failure| failure.error)?;
        // The file is in place by now, so a folder that cannot be synced is no failure.
        let _ = File::open(&self.folder).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

/// The permissions of the file that `path` would replace, if there is one and it may be replaced.
fn replaced_permissions(path: &Path) -> Result<Option<Permissions>> {
    let ends_like_a_folder = path.as_os_str().as_bytes().ends_with(b"/");
    ensure!(!ends_like_a_folder && !path.is_dir(), "it is a folder; name a file in it");
    match fs::metadata(path) {
        Ok(existing) if existing.is_file() => {
            rustix::fs::access(path, Access::WRITE_OK)?;
            Ok(Some(existing.permissions()))
        }
        Ok(_) => bail!("it is a device, pipe or socket; name a regular file"),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Where a write to `path` would land, whether or not a file is there yet.
fn follow_links(path: &Path) -> Result<PathBuf> {
    const MAX_LINKS: usize = 40;
    let mut path = path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(next) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(next);
    }
    Err(Errno::LOOP.into())
}

/// A file that the kernel discards however this process ends.
fn unnamed_file(folder: &Path) -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(folder, flags, Mode::from(NEW_FILE_MODE)).ok()?.into();
    descriptor_path(&file).exists().then_some(file)
}

fn link(file: &File, name: &Path) -> io::Result<()> {
    Ok(rustix::fs::linkat(CWD, descriptor_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// A hidden file that is removed when dropped, and on any signal that can be caught.
fn named_file(folder: &Path) -> io::Result<(File, TempPath)> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let create = |name: &Path| File::create_new(name);
    let (file, draft) = drafts().make_in(folder, create)?.into_parts();
    let name = draft.to_path_buf();
    thread::Builder::new().spawn(move || {
        for signal in &mut signals {
            let _ = fs::remove_file(&name);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok((file, draft))
}

fn drafts() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".xlane-").suffix(".part");
    builder
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn without_unnamed_files_only_a_commit_leaves_a_trace() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("cache");
        fs::write(&path, "old")?;
        fs::set_permissions(&path, Permissions::from_mode(0o640))?;
        let entries = || fs::read_dir(&folder).map(Iterator::count);

        let mut abandoned = OutFile::create_with(&path, |_| None)?;
        abandoned.append(b"half")?;
        assert_eq!(entries()?, 2);
        drop(abandoned);
        assert_eq!((fs::read_to_string(&path)?.as_str(), entries()?), ("old", 1));

        let mut finished = OutFile::create_with(&path, |_| None)?;
        finished.append(b"new")?;
        finished.commit()?;
        assert_eq!((fs::read_to_string(&path)?.as_str(), entries()?), ("new", 1));
        assert_eq!(fs::metadata(&path)?.permissions().mode() & 0o777, 0o640);
        Ok(())
    }
}
