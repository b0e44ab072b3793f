//! The part of a cache that a caller names.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Basis, CacheSpec, Extent, Layout, Span};
use crate::Result;
use crate::error::ensure;
use crate::limits::REQUEST_BLOCKS;

/// The tokens and layers that a caller has stated.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Window {
    /// Counted from the first token of the first block.
    pub(crate) tokens: Option<Range<u64>>,
    pub(crate) layers: Option<Range<u32>>,
}

/// Blocks, or one batch slot, and a window on them.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    pub(crate) blocks: Arc<[u32]>,
    pub(crate) paged: bool,
    pub(crate) window: Window,
}

impl Selection {
    pub(crate) fn blocks(blocks: impl IntoIterator<Item = u32>) -> Self {
        // One past the limit is enough to be refused, and an endless list must end.
        let blocks = blocks.into_iter().take(REQUEST_BLOCKS.max() as usize + 1).collect();
        Self { blocks, paged: true, window: Window::default() }
    }

    pub(crate) fn slot(index: u32) -> Self {
        Self { paged: false, ..Self::blocks([index]) }
    }

    pub(crate) fn of(&self, layout: &Layout) -> Result<Span> {
        let spec = &layout.spec;
        let noun = |paged| if paged { "paged blocks" } else { "batch slots" };
        ensure!(
            self.paged == spec.paged,
            Layout,
            "kind of cache: {} in the request and {} in the cache",
            noun(self.paged),
            noun(spec.paged)
        );
        check_blocks(spec, &self.blocks)?;
        let whole = Extent {
            spec: spec.clone(),
            tokens: 0..capacity(spec, &self.blocks),
            basis: Basis::Blocks,
            layers: 0..spec.layers,
            layers_stated: false,
        };
        let span =
            Span { extent: whole, places: layout.places.clone(), blocks: self.blocks.clone() };
        match *self.blocks {
            [slot] if !self.paged => span.narrow(&self.window, format_args!("slot {slot}")),
            _ => span.narrow(&self.window, format_args!("{} blocks", self.blocks.len())),
        }
    }
}

impl Span {
    /// Keeps only the `window` of this span, which errors call `name`.
    pub(crate) fn narrow(mut self, window: &Window, name: impl Display) -> Result<Self> {
        let extent = &mut self.extent;
        if let Some(tokens) = &window.tokens {
            check_tokens(tokens, &extent.tokens, name)?;
            (extent.tokens, extent.basis) = (tokens.clone(), Basis::Caller);
        }
        if let Some(layers) = &window.layers {
            check_layers(layers, &extent.layers)?;
            (extent.layers, extent.layers_stated) = (layers.clone(), true);
        }
        Ok(self)
    }
}

pub(super) fn capacity(spec: &CacheSpec, blocks: &[u32]) -> u64 {
    blocks.len() as u64 * u64::from(spec.block_tokens)
}

pub(super) fn check_blocks(spec: &CacheSpec, blocks: &[u32]) -> Result<()> {
    REQUEST_BLOCKS.check(blocks.len() as u64)?;
    let (highest, count) = (blocks.iter().copied().max().unwrap_or(0), spec.blocks);
    if spec.paged {
        ensure!(highest < count, Block, "block {highest} is not among the cache's {count} blocks");
    } else {
        ensure!(
            highest < count,
            BatchIndex,
            "batch index {highest} is not among the cache's {count} slots"
        );
    }
    Ok(())
}

pub(super) fn check_tokens(
    tokens: &Range<u64>,
    within: &Range<u64>,
    name: impl Display,
) -> Result<()> {
    ensure!(
        within.start <= tokens.start && tokens.start <= tokens.end && tokens.end <= within.end,
        Size,
        "tokens {tokens:?} are not within tokens {within:?} of {name}"
    );
    Ok(())
}

pub(super) fn check_layers(layers: &Range<u32>, within: &Range<u32>) -> Result<()> {
    ensure!(!layers.is_empty(), Layer, "layers {layers:?} are no layers at all");
    ensure!(
        within.start <= layers.start && layers.end <= within.end,
        Layer,
        "layers {layers:?} are not within layers {within:?}"
    );
    Ok(())
}
