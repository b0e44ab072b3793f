//! The bytes of a bundle: a header, a manifest, and the objects back to back.

use serde::{Deserialize, Serialize};
use xlane_core::limits::Limit;
use xlane_core::{Error, ErrorKind, Result};

use crate::{Digest, KernelInfo, Object, Target, invalid};

const MAGIC: &[u8] = b"XLANEKRN";
const VERSION: u32 = 1;
/// Above what an object for each target needs, with the most kernels and the longest names.
const MANIFEST_BYTES: Limit = Limit::new(32 << 20, "bytes in a manifest");

/// What the manifest says of one object.
#[derive(PartialEq, Serialize, Deserialize)]
struct Entry {
    target: Target,
    size: u64,
    digest: Digest,
    kernels: Vec<KernelInfo>,
}

impl Entry {
    fn of(object: &Object) -> Self {
        let (size, kernels) = (object.bytes().len() as u64, object.kernels().into());
        Self { target: object.target(), size, digest: object.digest(), kernels }
    }

    /// The object in `bytes`, if it is the one that this describes.
    fn verify(&self, bytes: &[u8]) -> Result<Object> {
        check_digest("object", bytes, self.digest)?;
        let mut object = Object::parse(bytes)?;
        for kernel in &self.kernels {
            if let Some(size) = kernel.argument_size {
                object.declare_arguments(&kernel.name, size)?;
            }
        }
        if Self::of(&object) != *self {
            return Err(invalid("the object is not what the manifest describes"));
        }
        Ok(object)
    }
}

/// Whether `bytes` are a bundle, or the start of one.
pub(super) fn is_bundle(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC) || !bytes.is_empty() && MAGIC.starts_with(bytes)
}

pub(super) fn encode(objects: &[Object]) -> Vec<u8> {
    let entries = Vec::from_iter(objects.iter().map(Entry::of));
    let manifest = postcard::to_stdvec(&entries).expect("a manifest always encodes into a vector");
    let (version, len) = (VERSION.to_le_bytes(), (manifest.len() as u32).to_le_bytes());
    let digest = Digest::of(&manifest);
    let front = [MAGIC, &version, &len, &digest.0, &manifest];
    Vec::from_iter(front.into_iter().chain(objects.iter().map(Object::bytes))).concat()
}

pub(super) fn decode(bytes: &[u8]) -> Result<Vec<Object>> {
    let mut reader = Reader { bytes, at: MAGIC.len() };
    let version = u32::from_le_bytes(reader.field()?);
    if version != VERSION {
        let message = format_args!(
            "the bundle has version {version} of the format and this process has version \
             {VERSION}; pack it again with this xlane release"
        );
        return Err(Error::new(ErrorKind::VersionMismatch, message));
    }
    let (len, digest) = (u32::from_le_bytes(reader.field()?).into(), Digest(reader.field()?));
    let manifest = reader.take(len, "manifest")?;
    MANIFEST_BYTES.check(len)?;
    check_digest("manifest", manifest, digest)?;
    let Ok((entries, [])) = postcard::take_from_bytes::<Vec<Entry>>(manifest) else {
        return Err(invalid("the bundle's manifest is malformed"));
    };

    let objects = entries.iter().map(|entry| {
        let object = reader.take(entry.size, "object").and_then(|bytes| entry.verify(bytes));
        object.map_err(|error| error.context(format_args!("for {}", entry.target)))
    });
    let objects = objects.collect::<Result<_>>()?;
    match bytes.len() - reader.at {
        0 => Ok(objects),
        extra => Err(invalid(format_args!("{extra} stray bytes follow the bundle's last object"))),
    }
}

fn check_digest(what: &str, bytes: &[u8], expected: Digest) -> Result<()> {
    let found = Digest::of(bytes);
    if found == expected {
        return Ok(());
    }
    Err(invalid(format_args!("the {what} is damaged: its digest is {found}, not {expected}")))
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, len: u64, what: &str) -> Result<&'a [u8]> {
        let (size, end) = (self.bytes.len(), (self.at as u64).saturating_add(len));
        let part = self.bytes.get(self.at..end as usize).ok_or_else(|| {
            invalid(format_args!(
                "the bundle is truncated: it has {size} bytes, and its {what} ends at byte {end}"
            ))
        })?;
        self.at += part.len();
        Ok(part)
    }

    fn field<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N as u64, "header's next field").map(|part| std::array::from_fn(|n| part[n]))
    }
}
