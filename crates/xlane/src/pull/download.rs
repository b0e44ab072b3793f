//! Streams spans of a remote region through two windows, so memory does not grow with the file.

use std::iter;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hixl_exec::{
    Access, Device, Engine, Path, Peer, Pending, Piece, Receipt, Region, RemoteRegion,
};

use crate::content::BUFFER_LEN;

/// Large enough to hide a round trip, and small enough to cross a slow link within a timeout.
const WINDOW_LEN: u64 = 8 << 20;
const MAX_PIECES_PER_WINDOW: usize = 1 << 16;

pub(super) struct Download {
    peer: Peer,
    source: RemoteRegion,
    /// One fills while the other drains.
    windows: [Region; 2],
    timeout: Duration,
}

impl Download {
    pub(super) fn new(
        engine: &Engine,
        device: &Arc<dyn Device>,
        peer: Peer,
        source: RemoteRegion,
        timeout: Duration,
    ) -> Result<Self> {
        let len = WINDOW_LEN.min(source.len());
        let window = |name| engine.alloc_on(device, name, len, Access::empty());
        let windows = [window("even window")?, window("odd window")?];
        Ok(Self { peer, source, windows, timeout })
    }

    pub(super) fn source_len(&self) -> u64 {
        self.source.len()
    }

    /// Hands the bytes of `spans` to `sink` in order, and tells the path that the first ones took.
    pub(super) fn stream(
        &self,
        spans: &[Range<u64>],
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Option<Path>> {
        let mut batches = batches(spans, self.windows[0].len()).zip(self.windows.iter().cycle());
        let mut start_next =
            || batches.next().map(|(pieces, window)| self.start(&pieces, window)).transpose();
        let mut buffer = vec![0; BUFFER_LEN as usize];
        let mut path = None;
        let mut filling = start_next()?;
        while let Some((pending, window)) = filling {
            let receipt = pending.wait()?;
            filling = start_next()?;
            path.get_or_insert(receipt.path);
            for offset in (0..receipt.bytes).step_by(buffer.len()) {
                let bytes = &mut buffer[..BUFFER_LEN.min(receipt.bytes - offset) as usize];
                window.read_at(offset, bytes)?;
                sink(bytes)?;
            }
        }
        Ok(path)
    }

    fn start<'w>(
        &self,
        pieces: &[Piece],
        window: &'w Region,
    ) -> Result<(Pending<Receipt>, &'w Region)> {
        Ok((self.peer.start_read(window, &self.source, pieces, self.timeout)?, window))
    }
}

/// Packs spans end to end into windows, cutting those that do not fit.
fn batches(spans: &[Range<u64>], window_len: u64) -> impl Iterator<Item = Vec<Piece>> {
    let mut spans = spans.iter().filter(|span| !span.is_empty()).cloned().peekable();
    iter::from_fn(move || {
        let (mut pieces, mut filled) = (Vec::new(), 0);
        while filled < window_len
            && pieces.len() < MAX_PIECES_PER_WINDOW
            && let Some(span) = spans.peek_mut()
        {
            let len = (span.end - span.start).min(window_len - filled);
            pieces.push(Piece { local: filled, remote: span.start, len });
            filled += len;
            span.start += len;
            spans.next_if(Range::is_empty);
        }
        (!pieces.is_empty()).then_some(pieces)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_packed_and_cut_at_the_window() {
        const FAR: u64 = 5 << 30;
        let triples =
            |batch: Vec<Piece>| batch.iter().map(|p| (p.local, p.remote, p.len)).collect();
        let packed: Vec<Vec<_>> = batches(&[3..7, 9..9, FAR..FAR + 18], 10).map(triples).collect();
        assert_eq!(
            packed,
            [&[(0, 3, 4), (4, FAR, 6)][..], &[(0, FAR + 6, 10)], &[(0, FAR + 16, 2)]]
        );
    }
}
