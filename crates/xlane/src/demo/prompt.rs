//! The cache that the demo moves, and where its tensors lie in a worker's one region.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use fsm_comm::{CacheSpec, DType, Tensor, limits};
use hixl_exec::Piece;
use xlane_core::Escaped;

use crate::blocks::permutation;
use crate::cache::{self, Shaped};
use crate::content::Content;
use crate::output::count;

/// Layers that are alike, and so make one cache.
pub(super) struct Stack {
    pub(super) spec: CacheSpec,
    /// Of each tensor, layer by layer.
    pub(super) offsets: Vec<u64>,
    pub(super) source_blocks: Vec<u32>,
    pub(super) destination_blocks: Vec<u32>,
}

pub(super) struct Prompt {
    pub(super) description: String,
    pub(super) content: Content,
    pub(super) region_len: u64,
    /// A file needs several if its layers differ.
    pub(super) stacks: Vec<Stack>,
}

impl Prompt {
    pub(super) fn new(file: Option<&Path>) -> Result<Self> {
        file.map_or_else(|| Ok(Self::r1()), Self::from_file)
    }

    /// 4,096 tokens of DeepSeek-R1's cache, in blocks that each worker has scattered its own way.
    fn r1() -> Self {
        const BLOCKS: u32 = 32;
        let spec = CacheSpec::paged(
            61,
            [512, 64].map(|width| Tensor::latent(DType::BF16, width)),
            BLOCKS,
            128,
        );
        let (mut offsets, mut region_len) = (Vec::new(), 0);
        for tensor in (0..spec.layers()).flat_map(|_| 0..spec.tensors().len()) {
            offsets.push(region_len);
            region_len += u64::from(BLOCKS) * spec.block_bytes(tensor);
        }
        let [source_blocks, destination_blocks] =
            [1, 2].map(|seed| permutation(BLOCKS, seed).map(|block| block as u32).collect());
        Self {
            description: format!(
                "4096 DeepSeek-R1-shaped tokens in {} layers of {BLOCKS} scattered blocks",
                spec.layers()
            ),
            content: Content::Pattern { seed: 0 },
            region_len,
            stacks: vec![Stack { spec, offsets, source_blocks, destination_blocks }],
        }
    }

    /// Both workers lay the tensors out as the file does.
    fn from_file(path: &Path) -> Result<Self> {
        let (file, header) = cache::open(path)?;
        let spans = |layer: Vec<Shaped<'_>>| layer.into_iter().map(|it| it.span).collect();
        let mut layers: Vec<Vec<_>> = header.by_layer().into_iter().map(spans).collect();
        let (tensors, layer_count) =
            (count(header.tensor_count(), "tensor"), count(layers.len(), "layer"));
        // The header follows as one more, so that the whole file arrives.
        layers.push(header.whole().spans[..1].to_vec());
        let sizes = |layer: &[Range<u64>]| {
            layer.iter().map(|span| span.end - span.start).collect::<Vec<_>>()
        };
        let stacks = layers.chunk_by(|a, b| sizes(a) == sizes(b)).flat_map(|alike| {
            alike.chunks((limits::CACHE_TENSORS.max() as usize / alike[0].len()).max(1))
        });
        Ok(Self {
            description: format!("{tensors} in {layer_count} from {}", Escaped(path.display())),
            content: Content::File(file),
            region_len: header.file_len(),
            stacks: stacks.map(Stack::of_spans).collect::<Result<_>>()?,
        })
    }

    /// Every block of every tensor, as the destination sees it: the source is remote.
    pub(super) fn pieces(&self) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for Stack { spec, offsets, source_blocks, destination_blocks } in &self.stacks {
            for (offset, tensor) in offsets.iter().zip((0..spec.tensors().len()).cycle()) {
                let len = spec.block_bytes(tensor);
                let at = |&block: &u32| offset + u64::from(block) * len;
                let blocks = source_blocks.iter().zip(destination_blocks);
                pieces.extend(blocks.map(|(from, to)| Piece {
                    local: at(to),
                    remote: at(from),
                    len,
                }));
            }
        }
        pieces
    }
}

impl Stack {
    /// Each tensor is one block of plain bytes, as a file does not say which axis is which.
    fn of_spans(layers: &[Vec<Range<u64>>]) -> Result<Self> {
        let tensor = |span: &Range<u64>| {
            let bytes = u32::try_from(span.end - span.start);
            let bytes = bytes.context(
                "the demo takes tensors under 4 GiB; use `xlane serve` and `xlane pull`",
            )?;
            Ok(Tensor::latent(DType::U8, bytes))
        };
        let tensors = layers[0].iter().map(tensor).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            spec: CacheSpec::paged(layers.len() as u32, tensors, 1, 1),
            offsets: layers.iter().flatten().map(|span| span.start).collect(),
            source_blocks: vec![0],
            destination_blocks: vec![0],
        })
    }
}
