//! The pieces that carry one span to another, made a batch at a time: a change of order has one
//! for every token and head, far too many to list at once.

use std::ops::Range;

use hixl_exec::Piece;

use super::{Fit, Place, Span};

/// About how many pieces go into a batch: enough to hide what a read costs to start, and few
/// enough that the first bytes move while later batches are made.
const BATCH_PIECES: usize = 1 << 14;

/// Pieces between one pair of regions. The destination is their local end.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub(crate) source_region: usize,
    pub(crate) destination_region: usize,
    pub(crate) pieces: Vec<Piece>,
}

/// A cursor over the pieces of some of a transfer's layers.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    source: Span,
    destination: Span,
    fit: Fit,
    /// The tensors that are left, numbered across the layers that move.
    tensors: Range<usize>,
    /// The tokens of the first of them that earlier batches carried.
    tokens_done: u64,
}

impl Route {
    /// `layers` counts from the first layer that moves.
    pub(crate) fn new(source: Span, destination: Span, fit: Fit, layers: Range<u32>) -> Self {
        let per_layer = source.extent.spec.tensors.len();
        let tensors = layers.start as usize * per_layer..layers.end as usize * per_layer;
        Self { source, destination, fit, tensors, tokens_done: 0 }
    }

    /// Refills `batch`, and returns whether there was anything left to put in it.
    pub(crate) fn next_batch(&mut self, batch: &mut Batch) -> bool {
        batch.pieces.clear();
        while !self.tensors.is_empty() && batch.pieces.len() < BATCH_PIECES {
            let pair = self.pair(self.tensors.start);
            let regions = (pair.from.place.region as usize, pair.to.place.region as usize);
            if batch.pieces.is_empty() {
                (batch.source_region, batch.destination_region) = regions;
            } else if (batch.source_region, batch.destination_region) != regions {
                break;
            }
            self.tokens_done = pair.list(self.tokens_done..self.fit.tokens, &mut batch.pieces);
            if self.tokens_done == self.fit.tokens {
                self.tensors.start += 1;
                self.tokens_done = 0;
            }
        }
        !batch.pieces.is_empty()
    }

    fn pair(&self, index: usize) -> Pair<'_> {
        let (from, to) = (&self.source.extent.spec, &self.destination.extent.spec);
        let (layer, tensor) = ((index / from.tensors.len()) as u32, index % from.tensors.len());
        let heads = from.shard.common_heads(to.shard, from.tensors[tensor].heads);
        let end = |span, first_layer| End::new(span, first_layer + layer, tensor, heads.start);
        Pair {
            from: end(&self.source, self.fit.source_layers.start),
            to: end(&self.destination, self.fit.destination_layers.start),
            heads: heads.len() as u64,
            row: from.tensors[tensor].row_bytes(),
        }
    }
}

/// One tensor at one end.
struct End<'a> {
    place: &'a Place,
    blocks: &'a [u32],
    block_tokens: u64,
    first_token: u64,
    first_head: u64,
}

/// A token of an [`End`]: the position of its block in the list, and its own in the block.
struct Position {
    block: usize,
    token: u64,
}

impl<'a> End<'a> {
    fn new(span: &'a Span, layer: u32, tensor: usize, first_head: u32) -> Self {
        let spec = &span.extent.spec;
        Self {
            place: span.place(layer, tensor),
            blocks: &span.blocks,
            block_tokens: spec.block_tokens.into(),
            first_token: span.extent.tokens.start,
            first_head: (first_head - spec.heads(tensor).start).into(),
        }
    }

    fn seek(&self, token: u64) -> Position {
        let token = self.first_token + token;
        Position { block: (token / self.block_tokens) as usize, token: token % self.block_tokens }
    }

    /// The offset of the token at `position`, which then moves on by `tokens` of its block.
    #[inline]
    fn take(&self, position: &mut Position, tokens: u64) -> u64 {
        let offset = self.place.row(self.blocks[position.block], position.token, self.first_head);
        position.token += tokens;
        if position.token == self.block_tokens {
            *position = Position { block: position.block + 1, token: 0 };
        }
        offset
    }
}

/// The heads of one tensor that both ends hold.
struct Pair<'a> {
    from: End<'a>,
    to: End<'a>,
    heads: u64,
    row: u64,
}

impl Pair<'_> {
    /// Adds the pieces for `tokens` until the batch is full, and returns the token that it reached.
    fn list(&self, tokens: Range<u64>, pieces: &mut Vec<Piece>) -> u64 {
        if self.heads == 0 {
            return tokens.end;
        }
        let (from, to) = (self.from.place.strides, self.to.place.strides);
        let heads_adjoin = |len| self.heads == 1 || (from.head == len && to.head == len);
        let tokens_adjoin = |len| from.token == len && to.token == len;
        // First join a token's heads where they adjoin at both ends, and then tokens likewise.
        let (heads, len) = if heads_adjoin(self.row) {
            (1, self.row * self.heads)
        } else {
            (self.heads, self.row)
        };
        let longest_run = if tokens_adjoin(len) { u64::MAX } else { BATCH_PIECES as u64 / heads };

        let mut next = tokens.start;
        let (mut source, mut destination) = (self.from.seek(next), self.to.seek(next));
        while next < tokens.end && pieces.len() < BATCH_PIECES {
            let run = (tokens.end - next)
                .min(self.from.block_tokens - source.token)
                .min(self.to.block_tokens - destination.token)
                .min(longest_run);
            let remote = self.from.take(&mut source, run);
            let local = self.to.take(&mut destination, run);
            let (steps, len) = if tokens_adjoin(len) { (1, len * run) } else { (run, len) };
            let (heads, len) =
                if steps == 1 && heads_adjoin(len) { (1, len * heads) } else { (heads, len) };
            for head in 0..heads {
                pieces.extend((0..steps).map(|token| Piece {
                    local: local + head * to.head + token * to.token,
                    remote: remote + head * from.head + token * from.token,
                    len,
                }));
            }
            next += run;
        }
        next
    }
}
