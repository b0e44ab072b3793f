//! The header of a safetensors file, and the smaller files that can be cut from it.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use safetensors::tensor::{Metadata, TensorInfo};

use super::layers::{Layers, layer_of};

/// A file starts with the length of its JSON header.
const PREFIX_LEN: u64 = 8;
/// The format's own bound on that length.
const MAX_JSON_LEN: u64 = 100_000_000;

pub(crate) struct Header {
    metadata: Metadata,
    data_start: u64,
}

/// A file to be written: new bytes, then spans of the original.
pub(crate) struct Excerpt {
    pub(crate) head: Vec<u8>,
    pub(crate) spans: Vec<Range<u64>>,
    pub(crate) tensors: usize,
}

/// A tensor that holds some bytes, and where in the file they are.
pub(crate) struct Shaped<'a> {
    pub(crate) name: String,
    pub(crate) shape: &'a [usize],
    pub(crate) span: Range<u64>,
}

impl Shaped<'_> {
    pub(crate) fn is_in_a_layer(&self) -> bool {
        layer_of(&self.name).is_some()
    }
}

impl Excerpt {
    pub(crate) fn len(&self) -> u64 {
        self.head.len() as u64 + self.spans.iter().map(|span| span.end - span.start).sum::<u64>()
    }
}

impl Header {
    /// Reads and checks the header of a file of `file_len` bytes, without touching its tensors.
    pub(crate) fn read(
        file_len: u64,
        mut fetch: impl FnMut(Range<u64>) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        ensure!(file_len >= PREFIX_LEN, "not a safetensors file: it has only {file_len} bytes");
        let json_len = u64::from_le_bytes(fetch(0..PREFIX_LEN)?[..].try_into()?);
        ensure!(
            json_len <= MAX_JSON_LEN,
            "not a safetensors file: it starts with no header length"
        );
        let data_start = PREFIX_LEN + json_len;
        ensure!(
            data_start <= file_len,
            "cut short: it has {file_len} bytes, and its header alone needs {data_start}"
        );
        let metadata: Metadata = serde_json::from_slice(&fetch(PREFIX_LEN..data_start)?)
            .context("the safetensors header is not valid")?;
        let (described, present) = (metadata.data_len() as u64, file_len - data_start);
        ensure!(
            described == present,
            "its header lists {described} bytes of tensors, but {present} follow; copy it again"
        );
        Ok(Self { metadata, data_start })
    }

    pub(crate) fn file_len(&self) -> u64 {
        self.data_start + self.metadata.data_len() as u64
    }

    /// The file as it is: a span for the header and one for each tensor.
    pub(crate) fn whole(&self) -> Excerpt {
        let tensors = self.tensors();
        let data = tensors.iter().map(|(_, info)| self.span(info));
        let spans = std::iter::once(0..self.data_start).chain(data).collect();
        Excerpt { head: Vec::new(), spans, tensors: tensors.len() }
    }

    /// A file with the same metadata and only the tensors of `layers`.
    pub(crate) fn select(&self, layers: Layers) -> Result<Excerpt> {
        let (mut kept, mut spans, mut end) = (Vec::new(), Vec::new(), 0);
        for (name, info) in self.tensors() {
            if layer_of(&name).is_some_and(|layer| layers.contains(layer)) {
                let start = end;
                end += info.data_offsets.1 - info.data_offsets.0;
                spans.push(self.span(info));
                kept.push((name, TensorInfo { data_offsets: (start, end), ..info.clone() }));
            }
        }
        if kept.is_empty() {
            match self.layers() {
                none if none.is_empty() => {
                    bail!("no tensor has a layer number in its name; leave out --layers")
                }
                some => {
                    bail!("no tensor is in layers {layers}; it has {}", Layers::describe(&some))
                }
            }
        }
        let tensors = kept.len();
        let head = encode(&Metadata::new(self.metadata.metadata().clone(), kept)?)?;
        Ok(Excerpt { head, spans, tensors })
    }

    pub(crate) fn tensor_count(&self) -> usize {
        self.metadata.offset_keys().len()
    }

    /// The tensors that hold any bytes: first each that has no layer by itself, and then those of
    /// each layer together.
    pub(crate) fn by_layer(&self) -> Vec<Vec<Shaped<'_>>> {
        let mut tensors = self.tensors();
        tensors.retain(|(_, info)| !self.span(info).is_empty());
        tensors.sort_by_cached_key(|(name, _)| (layer_of(name), name.clone()));
        let same_layer = |(a, _): &(String, _), (b, _): &(String, _)| {
            layer_of(a).is_some() && layer_of(a) == layer_of(b)
        };
        let layers = tensors.chunk_by(same_layer).map(|layer| {
            let shaped = layer.iter().cloned();
            shaped.map(|(name, info)| Shaped { name, shape: &info.shape, span: self.span(info) })
        });
        layers.map(Vec::from_iter).collect()
    }

    fn layers(&self) -> BTreeSet<u64> {
        self.metadata.offset_keys().iter().filter_map(|name| layer_of(name)).collect()
    }

    /// Every tensor, in the order of its bytes.
    fn tensors(&self) -> Vec<(String, &TensorInfo)> {
        let mut tensors: Vec<_> = self.metadata.tensors().into_iter().collect();
        tensors.sort_unstable_by_key(|(_, info)| info.data_offsets);
        tensors
    }

    fn span(&self, info: &TensorInfo) -> Range<u64> {
        let (start, end) = info.data_offsets;
        self.data_start + start as u64..self.data_start + end as u64
    }
}

fn encode(metadata: &Metadata) -> Result<Vec<u8>> {
    // A `Value` sorts its keys, so the same selection always gives the same bytes.
    let mut json = serde_json::to_vec(&serde_json::to_value(metadata)?)?;
    // Readers that map the file count on aligned tensors.
    json.resize(json.len().next_multiple_of(size_of::<u64>()), b' ');
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}
