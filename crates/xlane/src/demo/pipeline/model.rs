//! The cache that the pipeline must deliver: its shape, and its bytes.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fsm_comm::{CacheSpec, DType, Order, Tensor};
use hixl_exec::Piece;

use crate::cache::{self, Shaped};
use crate::content::Content;
use crate::output::count;

/// A *row* is one head of one token. Rows lie *densely* if they go by tensor, then by head, then by
/// token, as in a file.
pub(super) struct Model {
    pub(super) description: String,
    pub(super) content: Content,
    pub(super) heads: u32,
    pub(super) tokens: u64,
    /// The bytes in a row, for each of a layer's tensors.
    widths: Vec<u32>,
    /// Where each tensor of each layer starts in the content.
    starts: Vec<Vec<u64>>,
}

/// Consecutive tokens of one head of one tensor.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub(super) tensor: usize,
    pub(super) head: u32,
    pub(super) token: u64,
    pub(super) bytes: u64,
}

impl Model {
    pub(super) fn new(file: Option<&Path>) -> Result<Self> {
        file.map_or_else(|| Ok(Self::llama()), Self::from_file)
    }

    fn llama() -> Self {
        let (layers, heads, tokens, width) = (32, 8, 1024, 256);
        let tensor = u64::from(heads * width) * tokens;
        Self {
            description: format!("{tokens} Llama-3-8B-shaped tokens"),
            content: Content::Pattern { seed: 0 },
            heads,
            tokens,
            widths: vec![width; 2],
            starts: (0..layers).map(|it| vec![2 * it * tensor, (2 * it + 1) * tensor]).collect(),
        }
    }

    fn from_file(path: &Path) -> Result<Self> {
        let (file, header) = cache::open(path)?;
        let mut layers = header.by_layer();
        layers.retain(|layer| layer[0].is_in_a_layer());
        let examine = || {
            let first = layers.first().context("no tensor has a layer number in its name")?;
            let (heads, tokens) = heads_and_tokens(first[0].shape)?;
            let width = |tensor: &Shaped<'_>| {
                let (name, shape) = (&tensor.name, tensor.shape);
                let is_alike = heads_and_tokens(shape)? == (heads, tokens);
                ensure!(
                    is_alike,
                    "{name} is {shape:?}, and {} {:?}",
                    first[0].name,
                    first[0].shape
                );
                Ok(u32::try_from((tensor.span.end - tensor.span.start) / (heads * tokens))?)
            };
            let widths = |layer: &[_]| layer.iter().map(width).collect::<Result<Vec<_>>>();
            for layer in &layers {
                let (ours, theirs) = (&layer[0].name, &first[0].name);
                let are_alike = widths(layer)? == widths(first)?;
                ensure!(are_alike, "the layers of {theirs} and {ours} differ");
            }
            let model = Self {
                description: format!("{} from {}", count(tokens, "token"), path.display()),
                content: Content::File(file),
                heads: heads.try_into()?,
                tokens,
                widths: widths(first)?,
                starts: layers
                    .iter()
                    .map(|it| it.iter().map(|it| it.span.start).collect())
                    .collect(),
            };
            model.spec(1).check()?;
            Ok::<_, anyhow::Error>(model)
        };
        examine().with_context(|| format!("--ranks cannot split {}", path.display()))
    }

    pub(super) fn layers(&self) -> u32 {
        self.starts.len() as u32
    }

    pub(super) fn bytes(&self) -> u64 {
        u64::from(self.layers()) * self.dense_bytes(self.tokens)
    }

    /// A cache with just enough blocks.
    pub(super) fn spec(&self, block_tokens: u32) -> CacheSpec {
        let tensors = self.widths.iter().map(|&width| Tensor::new(DType::U8, self.heads, width));
        let blocks = self.tokens.div_ceil(block_tokens.into()).try_into().unwrap_or(u32::MAX);
        CacheSpec::paged(self.layers(), tensors, blocks, block_tokens).order(Order::HeadMajor)
    }

    /// The size of a dense layer of so many `tokens`.
    pub(super) fn dense_bytes(&self, tokens: u64) -> u64 {
        self.tensor_start(self.widths.len(), tokens)
    }

    /// Where `rows` lie in a dense layer of so many `tokens`.
    pub(super) fn dense_offset(&self, rows: Rows, tokens: u64) -> u64 {
        let row = u64::from(rows.head) * tokens + rows.token;
        self.tensor_start(rows.tensor, tokens) + row * u64::from(self.widths[rows.tensor])
    }

    fn tensor_start(&self, tensor: usize, tokens: u64) -> u64 {
        let width: u64 = self.widths[..tensor].iter().copied().map(u64::from).sum();
        u64::from(self.heads) * tokens * width
    }

    /// A layer's rows for `heads` and `tokens`, cut at each multiple of `period` tokens.
    pub(super) fn rows(&self, heads: Range<u32>, tokens: Range<u64>, period: u64) -> Vec<Rows> {
        let mut rows = Vec::new();
        for (tensor, &width) in self.widths.iter().enumerate() {
            for head in heads.clone() {
                let mut token = tokens.start;
                while token < tokens.end {
                    let end = (token + 1).next_multiple_of(period).min(tokens.end);
                    rows.push(Rows {
                        tensor,
                        head,
                        token,
                        bytes: (end - token) * u64::from(width),
                    });
                    token = end;
                }
            }
        }
        rows
    }

    /// Where `rows` of `layer` are in the content, as the remote end of a piece.
    pub(super) fn piece(&self, layer: u32, rows: Rows, local: u64) -> Piece {
        let within =
            self.dense_offset(rows, self.tokens) - self.tensor_start(rows.tensor, self.tokens);
        Piece { local, remote: self.starts[layer as usize][rows.tensor] + within, len: rows.bytes }
    }
}

/// The axes are those of transformers, with or without a batch of one.
fn heads_and_tokens(shape: &[usize]) -> Result<(u64, u64)> {
    match *shape {
        [1, heads, tokens, _] | [heads, tokens, _] => Ok((heads as u64, tokens as u64)),
        _ => bail!("a tensor is {shape:?}, and not [1, heads, tokens, width]"),
    }
}
