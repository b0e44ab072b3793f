//! Batches of copies.

use device_sim::memory::space;

use crate::copy::{Copier, Request};
use crate::device::physical;
use crate::prelude::*;

const INVALID: aclError = ACL_ERROR_RT_PARAM_INVALID;
const MOST_ENTRIES: usize = 4096;

struct Batch {
    to: Vec<Pointer>,
    rooms: Vec<usize>,
    from: Vec<Pointer>,
    lens: Vec<usize>,
    attributes: Vec<aclrtMemcpyBatchAttr>,
    /// The first entry that each attribute covers.
    starts: Vec<usize>,
}

/// The four functions differ only in what follows the arrays.
macro_rules! batch_function {
    ($name:ident($($extra:ident: $type:ty),*), $failed:expr, $stream:expr) => {
        export! {
            fn $name(
                to: Array<Pointer>,
                rooms: Array<usize>,
                from: Array<Pointer>,
                lens: Array<usize>,
                count: usize,
                attributes: Array<aclrtMemcpyBatchAttr>,
                starts: Array<usize>,
                attribute_count: usize,
                $($extra: $type),*
            ) -> Result {
                let copier = Copier::new($stream)?;
                check_counts(count, attribute_count)?;
                // SAFETY: the caller gave the counts.
                let batch = unsafe {
                    Batch {
                        to: to.read(count)?,
                        rooms: rooms.read(count)?,
                        from: from.read(count)?,
                        lens: lens.read(count)?,
                        attributes: attributes.read(attribute_count)?,
                        starts: starts.read(attribute_count)?,
                    }
                };
                batch.run(copier, $failed)
            }
        }
    };
}

batch_function!(aclrtMemcpyBatch(failed: Out<usize>), Some(failed), None);
batch_function!(aclrtMemcpyBatchAsync(failed: Out<usize>, on: Pointer), Some(failed), Some(on));
batch_function!(aclrtMemcpyBatchV2(), None, None);
batch_function!(aclrtMemcpyBatchAsyncV2(on: Pointer), None, Some(on));

fn check_counts(entries: usize, attributes: usize) -> Result {
    let fits = (1..=MOST_ENTRIES).contains(&entries);
    require!(fits, INVALID, "a batch has 1 to {MOST_ENTRIES} entries, not {entries}");
    require!((1..=entries).contains(&attributes), INVALID, "{attributes} attributes are given");
    Ok(())
}

impl Batch {
    fn run(&self, mut copier: Copier, failed: Option<Out<usize>>) -> Result {
        let blame = |index| failed.as_ref().map_or(Ok(()), |failed| failed.set(index));
        blame(usize::MAX)?;
        let (kind, devices) = self.check_attributes()?;
        let space = space();
        for index in 0..self.lens.len() {
            blame(index)?;
            let (to, from, len) = (self.to[index], self.from[index].cast_const(), self.lens[index]);
            require!(len > 0, INVALID, "entry {index} is empty");
            let device = devices[self.starts.partition_point(|&start| start <= index) - 1];
            let pieces =
                copier.add(&space, Request { to, room: self.rooms[index], from, len, kind })?;
            let is_there =
                pieces.iter().all(|it| it.to.device().or(it.from.device()) == Some(device));
            require!(
                is_there,
                INVALID,
                "entry {index} is not on the device that its attribute names"
            );
        }
        drop(space);
        blame(usize::MAX)?;
        self.check_disjoint()?;
        copier.run()
    }

    /// Gives the batch's one direction, and each attribute's device.
    fn check_attributes(&self) -> Result<(aclrtMemcpyKind, Vec<Device>)> {
        const HOST: aclrtMemLocationType = aclrtMemLocationType::ACL_MEM_LOCATION_TYPE_HOST;
        const DEVICE: aclrtMemLocationType = aclrtMemLocationType::ACL_MEM_LOCATION_TYPE_DEVICE;

        let rises = self.starts[0] == 0 && self.starts.is_sorted_by(|a, b| a < b);
        let fits = self.starts.iter().all(|&start| start < self.lens.len());
        require!(rises && fits, INVALID, "attrsIndexes must start at 0, and rise within the batch");
        let (mut direction, mut devices) = (None, Vec::new());
        for aclrtMemcpyBatchAttr { dstLoc: to, srcLoc: from, rsv } in &self.attributes {
            require!(*rsv == [0; 16], INVALID, "an attribute's reserved bytes are not 0");
            let (kind, device) = match (from.r#type, to.r#type) {
                (HOST, DEVICE) => (aclrtMemcpyKind::ACL_MEMCPY_HOST_TO_DEVICE, to.id),
                (DEVICE, HOST) => (aclrtMemcpyKind::ACL_MEMCPY_DEVICE_TO_HOST, from.id),
                (from, to) => {
                    let message = format_args!("a batch cannot go from {from:?} to {to:?}");
                    return Err(Failure::mistake(INVALID, message));
                }
            };
            require!(*direction.get_or_insert(kind) == kind, INVALID, "the batch goes both ways");
            devices.push(physical(device)?);
        }
        Ok((direction.expect("there is an attribute"), devices))
    }

    fn check_disjoint(&self) -> Result {
        let mut ranges: Vec<_> = self.to.iter().map(|to| to.addr()).zip(&self.lens).collect();
        ranges.sort_unstable();
        let are_apart = ranges.is_sorted_by(|&(start, len), &(next, _)| start + len <= next);
        require!(are_apart, INVALID, "two destinations overlap, and a batch has no order");
        Ok(())
    }
}
