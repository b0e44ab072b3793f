//! One file of kernels, with an object for each target.

mod format;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use xlane_core::{Error, ErrorKind, Result};

use crate::{Object, Target, invalid, limits};

/// Objects for different targets. A bare object reads as a bundle of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bundle {
    /// In the order of their targets.
    objects: Vec<Object>,
}

impl Bundle {
    /// A bundle of `objects`, of which there is at least one, and at most one for each target.
    pub fn new(objects: impl IntoIterator<Item = Object>) -> Result<Self> {
        let mut objects = Vec::from_iter(objects);
        if objects.is_empty() {
            return Err(invalid("a bundle needs at least one object"));
        }
        objects.sort_by_key(Object::target);
        if let Some([twin, _]) = objects.windows(2).find(|it| it[0].target() == it[1].target()) {
            let target = twin.target();
            return Err(invalid(format_args!("two objects are for {target}; link them into one")));
        }
        Ok(Self { objects })
    }

    /// Reads a bundle or a bare object from a file. The error names the file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bundle = read(path).and_then(|bytes| Self::parse(&bytes));
        bundle.map_err(|error| error.context(path.display()))
    }

    /// Reads a bundle or a bare object, and checks all of it.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        limits::FILE_BYTES.check(bytes.len() as u64)?;
        if format::is_bundle(bytes) {
            return Self::new(format::decode(bytes)?);
        }
        Object::parse(bytes).map(Self::from)
    }

    /// The bytes of the file. They depend on nothing but the objects, not even on their order.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let bytes = format::encode(&self.objects);
        limits::FILE_BYTES.check(bytes.len() as u64).map(|()| bytes)
    }

    /// The objects, in the order of their targets.
    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// The object for `target`.
    pub fn object(&self, target: Target) -> Result<&Object> {
        self.objects.iter().find(|object| object.target() == target).ok_or_else(|| {
            let targets = Vec::from_iter(self.objects.iter().map(|it| it.target().to_string()));
            let targets = targets.join(" and ");
            let message =
                format_args!("the kernels were built for {targets}, and not for {target}");
            Error::new(ErrorKind::Unsupported, message)
        })
    }
}

impl From<Object> for Bundle {
    fn from(object: Object) -> Self {
        Self { objects: vec![object] }
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let unreadable = |cause: io::Error| match cause.kind() {
        io::ErrorKind::NotFound => Error::new(ErrorKind::NotFound, "there is no such file"),
        _ => Error::io("cannot read it", cause),
    };
    // Opening a pipe could wait for ever.
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(invalid("it is not a regular file"));
    }
    limits::FILE_BYTES.check(metadata.len())?;
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    let file = File::open(path).map_err(unreadable)?;
    file.take(limits::FILE_BYTES.max() + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}
