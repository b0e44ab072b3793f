//! Copies between the caches of one cluster.

use hixl_exec::CopyRange;
use xlane_core::{Deadline, ErrorKind};

use super::{Cache, Cluster, Options, Part};
use crate::driver::{Driver, Memory};
use crate::layout::{Batch, Fit, Route};
use crate::limits::REQUEST_BLOCKS;
use crate::machine::Side;
use crate::{Receipt, Result};

/// Blocks that no request may touch while they are copied.
struct Held<'a> {
    driver: &'a Driver,
    side: Side<Memory>,
    /// A device may yet write them, so they stay out of use.
    stuck: bool,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if !self.stuck {
            self.driver.call(|machine, _| machine.release(&mut self.side));
        }
    }
}

impl Cluster {
    /// Copies `from` to each of `to`, within a cache or between caches, on the host or on devices.
    ///
    /// Every destination is checked before a byte moves. After any other failure, none of them
    /// can be trusted.
    pub fn copy<'a>(
        &self,
        from: Part<'_>,
        to: impl IntoIterator<Item = Part<'a>>,
        options: impl Into<Options>,
    ) -> Result<Receipt> {
        let Options(terms) = options.into();
        let deadline = Deadline::after(terms.timeout);
        let source = self.hold(&from, false)?;
        let check = |part| {
            let destination = self.hold(&part, true)?;
            let fit =
                Fit::new(&source.side.span.extent, &destination.side.span.extent, terms.reshard)?;
            Ok((destination, fit))
        };
        let mut copies = to.into_iter().map(check).collect::<Result<Vec<_>>>()?;

        let mut receipt = Receipt { bytes: 0, path: None };
        let (mut batch, mut ranges) = (Batch::default(), Vec::new());
        for (destination, fit) in &mut copies {
            let spans = (source.side.span.clone(), destination.side.span.clone());
            let mut route = Route::new(spans.0, spans.1, fit.clone(), 0..fit.layer_count());
            while route.next_batch(&mut batch) {
                ranges.clear();
                ranges.extend(batch.pieces.iter().map(|piece| CopyRange {
                    src: piece.remote,
                    dst: piece.local,
                    len: piece.len,
                }));
                let from = &source.side.memory[batch.source_region];
                let to = &destination.side.memory[batch.destination_region];
                let copied = self.engine.copy(from, to, &ranges, deadline.remaining());
                destination.stuck =
                    copied.as_ref().is_err_and(|error| error.kind() == ErrorKind::Stuck);
                receipt.path = Some(copied?.path);
            }
            receipt.bytes += fit.bytes;
        }
        Ok(receipt)
    }

    /// Swaps blocks out of a device's cache to the host's, or back in: copies the first block of
    /// each pair in `from` to the second in `to`.
    pub fn swap(
        &self,
        from: &Cache,
        to: &Cache,
        pairs: impl IntoIterator<Item = (u32, u32)>,
        options: impl Into<Options>,
    ) -> Result<Receipt> {
        let pairs = pairs.into_iter().take(REQUEST_BLOCKS.max() as usize + 1);
        let (sources, destinations): (Vec<_>, Vec<_>) = pairs.unzip();
        self.copy(from.blocks(sources), [to.blocks(destinations)], options)
    }

    fn hold(&self, part: &Part<'_>, written: bool) -> Result<Held<'_>> {
        self.check_owns(part.cache)?;
        let side = self
            .driver
            .call(|machine, _| machine.hold(part.cache.store(), &part.selection, written))?;
        Ok(Held { driver: &self.driver, side, stuck: false })
    }
}
