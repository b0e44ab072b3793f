//! How members get at each other's sources. Every collective is one or two of these exchanges, and
//! differs only in what it does with the bytes.
//!
//! Each member offers its source in the way that suits it, and says which in its post: inside the
//! post, where it lies in symmetric memory, or through its staging buffers, a round at a time.
//! Readers pull, so each byte crosses between cores once.

use std::ops::Range;

use smallvec::SmallVec;
use xlane_core::{CopyRange, Error, ErrorKind, Result};
use xlane_device::host::{Stores, View, ViewMut, copy_ranges, copy_twice};
use zerocopy::IntoBytes;

use crate::atomic::copy_whole_words;
use crate::control::{INLINE_BYTES, STAGE_BYTES};
use crate::symmetric::Segment;
use crate::team::{Call, Payload, Signature, Turn};
use crate::windows::Windows;

/// Up to here, staging a source costs less than the extra step that tells its owner it was read.
const ALWAYS_STAGED: u64 = 512;

/// One view for each member. Only large teams allocate.
pub(super) type Views<'a> = SmallVec<[View<'a>; 16]>;

/// How every member's source is cut into blocks, which are read side by side.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub(super) blocks: usize,
    /// The length of a block, and so the distance between them. A source may end early.
    pub(super) stride: u64,
    pub(super) element: u64,
    /// The most of a block that the first round may take.
    pub(super) opening: u64,
}

/// Where the others find a member's source.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Via {
    Inline,
    Staged,
    /// At the offset that the post's payload holds.
    Direct(Segment),
}

impl Via {
    fn to_note(self) -> u16 {
        match self {
            Self::Inline => 0,
            Self::Staged => 1,
            Self::Direct(Segment(segment)) => 2 + u16::from(segment),
        }
    }

    fn from_note(note: u16) -> Self {
        match note {
            0 => Self::Inline,
            1 => Self::Staged,
            _ => Self::Direct(Segment((note - 2) as u8)),
        }
    }
}

/// What this member brings to an exchange.
pub(super) struct Offer<'a> {
    pub(super) src: View<'a>,
    /// Whether this member will write over the source while the exchange lasts, though never ahead
    /// of the round that it is in.
    pub(super) is_overwritten: bool,
    /// Where this member wants a copy of its source, which is then a single block, apart from it.
    pub(super) echo: Option<(ViewMut<'a>, Stores)>,
}

/// The same stretch of every block of every source.
pub(super) struct Round<'r, 'a> {
    turn: &'r Turn<'a>,
    offer: &'r Offer<'r>,
    /// The whole sources of the members that do not stage theirs.
    whole: &'r [Option<View<'a>>],
    cut: Cut,
    range: Range<u64>,
    /// The distance between blocks in a staging buffer.
    slot: u64,
}

impl<'r> Round<'r, '_> {
    /// The offset and length of this round's part of a block of `len` bytes.
    #[inline]
    pub(super) fn clip(&self, len: u64) -> (u64, u64) {
        let start = self.range.start.min(len);
        (start, self.range.end.min(len) - start)
    }

    /// This round's part of `block` in the source of `member`, where it has `len` bytes.
    #[inline]
    pub(super) fn part(&self, member: usize, block: usize, len: u64) -> Result<View<'r>> {
        let (start, len) = self.clip(len);
        let is_intact = member == self.turn.me() && !self.offer.is_overwritten;
        let (view, at) = match if is_intact { Some(self.offer.src) } else { self.whole[member] } {
            _ if len == 0 => return Ok(View::from(&[][..])),
            Some(whole) => (whole, block as u64 * self.cut.stride + start),
            None => (self.turn.stage(member), block as u64 * self.slot),
        };
        if at + len > view.len() {
            return Err(bad_offer(self.turn, member));
        }
        Ok(view.slice(at, len))
    }

    /// Every member's [`part`](Self::part), in order.
    #[inline]
    pub(super) fn parts(&self, block: usize, len: u64) -> Result<Views<'r>> {
        let mut parts = Views::new();
        for member in 0..self.whole.len() {
            parts.push(self.part(member, block, len)?);
        }
        Ok(parts)
    }

    /// Copies this round's `part` of a block to its place in `target`.
    #[inline]
    pub(super) fn deliver(&self, part: View<'_>, target: ViewMut<'_>, stores: Stores) {
        let (at, len) = self.clip(target.view().len());
        copy(part, target.slice(at, len), stores);
    }
}

/// Has the members agree on `signature`, and shows `read` all their sources, round by round.
#[inline]
pub(super) fn exchange<'a>(
    turn: &mut Turn<'a>,
    windows: &'a Windows,
    signature: Signature,
    (offer, cut): (Offer<'_>, Cut),
    mut read: impl FnMut(&Round<'_, 'a>) -> Result<()>,
) -> Result<()> {
    let slot = cut.slot();
    let (via, payload) = present(windows, &offer, turn.far().is_none());
    let opening = slot.min(cut.opening);
    if via == Via::Staged {
        // With no echo, since nothing of the caller's may change until the members agree.
        cut.stage(offer.src, 0..opening, None, turn);
    }
    turn.step_with(signature, via.to_note(), payload)?;

    let (mut whole, mut any_direct) = (SmallVec::<[_; 16]>::new(), false);
    for member in 0..turn.size() {
        whole.push(match Via::from_note(turn.note(member)) {
            Via::Staged => None,
            Via::Inline => Some(turn.payload(member)),
            Via::Direct(segment) => {
                any_direct = true;
                let offered = windows.offered(segment, turn.rank_of(member), turn.word(member));
                Some(offered.ok_or_else(|| bad_offer(turn, member)).map_err(|e| turn.give_up(e))?)
            }
        });
    }
    let is_staged = whole.iter().any(Option::is_none);
    // A stream's call goes in rounds even if nothing is staged, so as to give way between them.
    let mut range = 0..if is_staged || turn.is_yielding() { opening } else { cut.stride };
    let mut echo = offer.echo;
    loop {
        let start = range.end;
        let round = Round { turn, offer: &offer, whole: &whole, cut, range, slot };
        if let Some((target, stores)) = echo {
            let (at, len) = round.clip(offer.src.len());
            round.deliver(offer.src.slice(at, len), target, stores);
        }
        read(&round).map_err(|error| turn.give_up(error))?;
        if start >= cut.stride {
            break;
        }
        range = start..cut.stride.min(start + slot);
        if !is_staged {
            turn.give_way()?;
            continue;
        }
        if via == Via::Staged {
            // From here on, staging makes the echo as it goes.
            echo = None;
            cut.stage(offer.src, range.clone(), offer.echo, turn);
        }
        turn.step(Ok(Signature::of(Call::Done)))?;
    }
    if any_direct {
        // Its owner may change a source only once everyone has read it.
        turn.confirm_reads()?;
        turn.step(Ok(Signature::of(Call::Done)))?;
    }
    Ok(())
}

/// Chooses how to offer the source, and what the post is to carry for that.
#[inline]
fn present(windows: &Windows, offer: &Offer<'_>, all_are_near: bool) -> (Via, Payload) {
    let (&Offer { src, is_overwritten, .. }, mut payload) = (offer, Payload::default());
    if src.len() <= INLINE_BYTES {
        copy_whole_words(src, ViewMut::from(payload.as_mut_bytes()).slice(0, src.len()));
        return (Via::Inline, payload);
    }
    let may_be_direct = src.len() > ALWAYS_STAGED && !is_overwritten && all_are_near;
    match may_be_direct.then(|| windows.locate(src.as_ptr().addr(), src.len())).flatten() {
        Some(extent) => (Via::Direct(extent.segment), [extent.offset, 0, 0, 0]),
        None => (Via::Staged, payload),
    }
}

impl Cut {
    /// How much of each block fits in a staging buffer: whole elements, in whole lines.
    #[inline]
    pub(super) fn slot(self) -> u64 {
        let (room, unit) = (STAGE_BYTES / self.blocks as u64, self.element * 64);
        match room {
            _ if self.stride <= room => self.stride,
            _ if unit <= room => room - room % unit,
            _ => room - room % self.element,
        }
    }

    /// Copies `range` of each block of `src` to the next staging buffer, and to `echo`.
    fn stage(
        self,
        src: View<'_>,
        range: Range<u64>,
        echo: Option<(ViewMut<'_>, Stores)>,
        turn: &mut Turn<'_>,
    ) {
        let (slot, most) = (self.slot(), range.end - range.start);
        let stage = turn.next_stage((self.blocks as u64 - 1) * slot + most);
        let stores = turn.stores_for(stage);
        for block in 0..self.blocks as u64 {
            let from = (block * self.stride + range.start).min(src.len());
            let len = most.min(src.len() - from);
            let (part, place) = (src.slice(from, len), stage.slice(block * slot, len));
            match echo {
                Some((echo, its_stores)) => {
                    copy_twice(part, [(place, stores), (echo.slice(from, len), its_stores)]);
                }
                None => copy(part, place, stores),
            }
        }
    }
}

#[inline]
fn copy(src: View<'_>, dst: ViewMut<'_>, stores: Stores) {
    let all = CopyRange { src: 0, dst: 0, len: src.len() };
    match stores {
        Stores::Cached => copy_whole_words(src, dst),
        _ => copy_ranges(src, dst, [all].into_iter(), stores),
    }
}

#[cold]
fn bad_offer(turn: &Turn<'_>, member: usize) -> Error {
    let message = format_args!("rank {} offers memory that it does not have", turn.rank_of(member));
    Error::new(ErrorKind::Protocol, message)
}
