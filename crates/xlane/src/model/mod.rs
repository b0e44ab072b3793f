//! The shape of a model's KV cache: built in, or read from a file.

mod hixl;
mod hugging_face;
mod json;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytesize::KIB;
use serde::{Deserialize, Serialize};

/// A cache is stored and moved in *keys*: runs of tokens, across all layers.
const TOKENS_PER_KEY: u64 = 128;

/// Name, layers, and the bytes per key of each cache in a layer.
const BUILT_IN: [(&str, u64, &[u64]); 3] = [
    ("deepseek-r1", 61, &[16 * KIB, 128 * KIB]),
    ("glm5", 78, &[16 * KIB, 128 * KIB, 32 * KIB]),
    ("llama3-8b", 32, &[256 * KIB, 256 * KIB]),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Model {
    pub(crate) name: String,
    pub(crate) tokens_per_key: u64,
    pub(crate) caches: Vec<Cache>,
}

/// A kind of block that a key has in each of `layers` layers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Cache {
    pub(crate) layers: u64,
    pub(crate) bytes_per_key: u64,
    /// Only the first so many keys carry this cache, as with a sliding window.
    pub(crate) max_keys: Option<u64>,
}

impl Cache {
    /// How many of the first `keys` keys carry this cache.
    pub(crate) fn carriers(&self, keys: u64) -> u64 {
        self.max_keys.map_or(keys, |max| max.min(keys))
    }
}

impl Model {
    /// Finds a built-in model, or reads a file or a folder's `config.json`.
    /// `name` picks among the models of a file that lists several.
    pub(crate) fn find(source: &Path, name: Option<&str>) -> Result<Self> {
        if let Some((known, layers, sizes)) = BUILT_IN.iter().find(|model| source == model.0) {
            ensure!(name.is_none(), "--name picks a model from a file; pass it as --model FILE");
            return Ok(Self::uniform(known, *layers, sizes));
        }
        if matches!(source.try_exists(), Ok(false)) {
            let known = BUILT_IN.map(|model| model.0).join(", ");
            bail!("{} is neither a file nor a built-in model ({known})", source.display());
        }
        let file = if source.is_dir() { &source.join("config.json") } else { source };
        let model = json::read(file).and_then(|it| Self::parse(&it, &file.to_string_lossy(), name));
        model.with_context(|| format!("model file {}", file.display()))
    }

    pub(crate) fn parse(bytes: &[u8], file_name: &str, name: Option<&str>) -> Result<Self> {
        let document = json::parse(bytes)?;
        let root = json::Object::root(&document)?;
        if hixl::is_model_list(&root) {
            return hixl::model(&root, name);
        }
        ensure!(name.is_none(), "`models` is missing, so there is nothing for --name to pick from");
        hugging_face::model(&root, file_name)
    }

    fn uniform(name: &str, layers: u64, sizes: &[u64]) -> Self {
        let cache = |&bytes_per_key| Cache { layers, bytes_per_key, max_keys: None };
        let caches = sizes.iter().map(cache).collect();
        Self { name: name.to_owned(), tokens_per_key: TOKENS_PER_KEY, caches }
    }

    /// The size of the first `keys` keys together.
    pub(crate) fn bytes(&self, keys: u64) -> Result<u64> {
        self.total(|cache| cache.carriers(keys).checked_mul(cache.bytes_per_key))
    }

    /// The number of blocks in the first `keys` keys.
    pub(crate) fn blocks(&self, keys: u64) -> Result<u64> {
        self.total(|cache| Some(cache.carriers(keys)))
    }

    fn total(&self, per_layer: impl Fn(&Cache) -> Option<u64>) -> Result<u64> {
        let add =
            |sum: u64, cache: &Cache| sum.checked_add(per_layer(cache)?.checked_mul(cache.layers)?);
        self.caches.iter().try_fold(0, add).with_context(|| {
            format!("the cache of {} overflows 64 bits; check its sizes and --keys", self.name)
        })
    }
}
