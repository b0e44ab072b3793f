//! Which copies a device may make, and the pieces that its driver is given.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use xlane_core::{
    Command, CopyRange, Deadline, Device, Error, ErrorKind, Memory, Priority, Result,
};

use super::driver::Route;
use super::memory::DeviceMemory;
use super::{Accelerator, invalid};
use crate::host::{HostMemory, touch_memory};

/// How long a synchronous copy may take when it has to go by way of a stream.
const PATIENCE: Duration = Duration::from_secs(120);

/// Memory as what it is. Anyone can implement [`Memory`], so no other kind's address is trusted.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Host(&'a HostMemory),
    Device(&'a DeviceMemory),
}

impl<'a> Place<'a> {
    pub(super) fn of(memory: &'a dyn Memory) -> Result<Self> {
        let place = DeviceMemory::of(memory).map(Self::Device);
        place
            .or_else(|| HostMemory::of(memory).ok().map(Self::Host))
            .ok_or_else(|| invalid(format_args!("{memory:?} was not made by a device")))
    }
}

/// How `device` copies from `src` to `dst`, or `None` if both are on the host. This enables the
/// peer access that the copy needs.
pub(super) fn route(
    device: &Accelerator,
    src: &dyn Memory,
    dst: &dyn Memory,
) -> Result<Option<Route>> {
    let (from, to) = (Place::of(src)?, Place::of(dst)?);
    if let Place::Host(host) = to {
        host.destination()?;
    }
    let is_ours = |memory: &DeviceMemory| memory.device.is(device);
    let pinned = |host: &HostMemory| host.is_pinned_by(device.backend());
    Ok(Some(match (from, to) {
        (Place::Host(_), Place::Host(_)) => return Ok(None),
        (Place::Host(_), Place::Device(memory)) | (Place::Device(memory), Place::Host(_))
            if memory.is_remote() =>
        {
            let message = "memory that was imported from another device cannot be copied to or \
                           from the host; copy it by way of this device's own memory";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        (Place::Host(host), Place::Device(to)) if is_ours(to) => {
            Route::Upload { pinned: pinned(host) }
        }
        (Place::Device(from), Place::Host(host)) if is_ours(from) => {
            Route::Download { pinned: pinned(host) }
        }
        (Place::Device(from), Place::Device(to)) if is_ours(from) || is_ours(to) => {
            let is_near = |memory| is_ours(memory) && !memory.is_remote();
            if is_near(from) && is_near(to) {
                Route::Within
            } else {
                device.reach_memory(from)?;
                device.reach_memory(to)?;
                Route::Across
            }
        }
        _ => {
            let (id, from, to) = (device.id(), src.device(), dst.device());
            return Err(invalid(format_args!(
                "{id} cannot copy from {from} to {to}; use the device that has the memory"
            )));
        }
    }))
}

/// `ranges` as addresses, without the empty ones, and with neighbours joined.
pub(super) fn pieces(
    (src, dst): (u64, u64),
    ranges: &[CopyRange],
) -> impl Iterator<Item = CopyRange> {
    let mut ranges = ranges.iter().filter(|range| range.len > 0).peekable();
    iter::from_fn(move || {
        let mut run = *ranges.next()?;
        while let Some(next) =
            ranges.next_if(|next| (next.src, next.dst) == (run.src + run.len, run.dst + run.len))
        {
            run.len += next.len;
        }
        Some(CopyRange { src: src + run.src, dst: dst + run.dst, len: run.len })
    })
}

pub(super) fn now(
    device: &Accelerator,
    src: &Arc<dyn Memory>,
    dst: &Arc<dyn Memory>,
    ranges: &[CopyRange],
) -> Result<()> {
    let command = Command::copy(src.clone(), dst.clone(), ranges.to_vec())?;
    match route(device, &**src, &**dst)? {
        None => touch_memory(&command, || Ok(())),
        // Only an asynchronous copy is sure to reach another device's memory.
        Some(Route::Across) => {
            let (stream, deadline) =
                (device.create_stream(Priority::Urgent)?, Deadline::after(PATIENCE));
            let copied = stream.wait(stream.submit(command, deadline)?, deadline);
            copied.or_else(|error| stream.abort(Deadline::after(PATIENCE)).and(Err(error)))
        }
        Some(route) => {
            let mut pieces = pieces((src.address(), dst.address()), ranges);
            // SAFETY: the ranges are in bounds, of memory that suits the route and outlives the call.
            unsafe { device.driver()?.copy(None, route, &mut pieces) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_joined_only_where_both_sides_touch() {
        let ranges = |list: &[(u64, u64, u64)]| {
            Vec::from_iter(list.iter().map(|&(src, dst, len)| CopyRange { src, dst, len }))
        };
        let given = ranges(&[(0, 8, 2), (7, 7, 0), (2, 10, 3), (5, 14, 1), (7, 15, 1), (0, 0, 0)]);
        let joined = ranges(&[(100, 208, 5), (105, 214, 1), (107, 215, 1)]);
        assert_eq!(Vec::from_iter(pieces((100, 200), &given)), joined);
    }
}
