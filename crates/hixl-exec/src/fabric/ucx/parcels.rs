//! Gets over UCX's TCP layer, which has none of its own. UCX can emulate them, but that aborts the
//! source's process if an answer cannot be sent (1.13 and 1.22 both), as when a reader is killed.
//!
//! So there a client asks in an active message, and the [server](super::server) answers in others.
//! Each answer is a *parcel*: consecutive gets, end to end, that fit in one of UCX's segments.
//!
//! The two first greet each other, in messages too short to need UCX's own introductions. Version
//! 1.13 aborts if an endpoint ends while its introduction waits for the connection to be made, and
//! 1.22 crashes on one whose sender has gone. So they do that on every software layer.

use std::ops::Range;
use std::ptr::NonNull;

use xlane_core::CopyRange;
use xlane_device::host::{Stores, View, ViewMut, scatter};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned, little_endian as le};

use super::context::pointer;

/// A client sends an empty one, which goes once it is connected, and then its worker's address. The
/// server connects to that, and sends an empty one back.
pub(super) const GREETING: u32 = 0;
/// A message of [`Row`]s.
pub(super) const ASK: u32 = 1;
/// A message with a parcel's number as its header.
pub(super) const ANSWER: u32 = 2;
/// Just under the default that [`settings`](super::settings) gives a segment. UCX would put a longer
/// message together in a buffer first.
const PARCEL_BYTES: u64 = 256 << 10;

/// The `len` bytes at `address` are the next in `parcel`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Row {
    pub(super) address: le::U64,
    pub(super) len: le::U32,
    pub(super) parcel: le::U32,
}

/// What a client has asked for in this round.
#[derive(Default)]
pub(super) struct Parcels {
    /// Our addresses.
    destinations: Vec<Range<u64>>,
    /// Each one's share of the destinations, until it has come.
    awaited: Vec<Option<Parcel>>,
    missing: usize,
    bytes: u64,
    /// Always empty; kept for its room.
    parts: Vec<ViewMut<'static>>,
}

struct Parcel {
    destinations: Range<usize>,
    bytes: u64,
}

impl Parcels {
    /// Notes `gets`, and gives the message that asks for them.
    pub(super) fn ask(&mut self, gets: &[CopyRange]) -> Box<[Row]> {
        if self.is_complete() {
            self.forget();
        }
        let (mut rows, mut room) = (Vec::with_capacity(gets.len()), 0);
        for &CopyRange { mut src, mut dst, len: mut left } in gets {
            self.bytes += left;
            while left > 0 {
                if room == 0 {
                    let next = self.destinations.len();
                    self.awaited.push(Some(Parcel { destinations: next..next, bytes: 0 }));
                    (self.missing, room) = (self.missing + 1, PARCEL_BYTES);
                }
                let (len, number) = (left.min(room), self.awaited.len() - 1);
                let parcel = self.awaited[number].as_mut().expect("it has not been asked for yet");
                (parcel.destinations.end, parcel.bytes) =
                    (parcel.destinations.end + 1, parcel.bytes + len);
                self.destinations.push(dst..dst + len);
                let (address, parcel) = (src.into(), (number as u32).into());
                rows.push(Row { address, len: (len as u32).into(), parcel });
                (src, dst, left, room) = (src.wrapping_add(len), dst + len, left - len, room - len);
            }
        }
        rows.into()
    }

    /// Puts an answer in its place. `false` if it is not one that is awaited.
    ///
    /// # Safety
    ///
    /// The destinations of what was asked for, and not forgotten, are still valid.
    pub(super) unsafe fn deliver(&mut self, header: &[u8], bytes: &[u8]) -> bool {
        let number = le::U32::read_from_bytes(header).ok();
        let awaited = number.and_then(|number| self.awaited.get_mut(number.get() as usize));
        let is_whole = |parcel: &mut Parcel| parcel.bytes == bytes.len() as u64;
        let Some(parcel) = awaited.and_then(|it| it.take_if(is_whole)) else { return false };
        self.parts.extend(self.destinations[parcel.destinations].iter().filter_map(|at| {
            let (start, len) = (NonNull::new(pointer(at.start))?, at.end - at.start);
            // SAFETY: the caller answers for the memory, and the view goes before this returns.
            Some(unsafe { ViewMut::new(View::new(start.cast(), len as usize)) })
        }));
        scatter(bytes.into(), &self.parts, 0, Stores::for_size(self.bytes));
        self.parts.clear();
        self.missing -= 1;
        true
    }

    pub(super) fn is_complete(&self) -> bool {
        self.missing == 0
    }

    /// No answer lands after this.
    pub(super) fn forget(&mut self) {
        self.destinations.clear();
        self.awaited.clear();
        (self.missing, self.bytes) = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_of_an_awaited_parcel_lands() {
        let mut memory = vec![0u8; PARCEL_BYTES as usize + 8];
        let start = memory.as_mut_ptr().expose_provenance() as u64;
        let long = CopyRange { src: 100, dst: start + 4, len: PARCEL_BYTES + 1 };
        let mut parcels = Parcels::default();
        let rows = parcels.ask(&[CopyRange { src: 7, dst: start, len: 2 }, long]);
        let rows = rows.iter().map(|it| (it.address.get(), it.len.get().into(), it.parcel.get()));
        let cut = PARCEL_BYTES - 2;
        assert_eq!(rows.collect::<Vec<_>>(), [(7, 2, 0), (100, cut, 0), (100 + cut, 3, 1)]);

        // SAFETY: `memory` is not touched until the last of these.
        let mut deliver =
            |number: u32, bytes: &[u8]| unsafe { parcels.deliver(number.as_bytes(), bytes) };
        assert!(!deliver(2, b"abc") && !deliver(1, b"abcd") && !deliver(0, b"abc"));
        assert!(deliver(1, b"abc") && !deliver(1, b"xyz"));
        assert!(!parcels.is_complete());
        assert_eq!(memory[PARCEL_BYTES as usize + 1..], *b"\0abc\0\0\0");
    }
}
