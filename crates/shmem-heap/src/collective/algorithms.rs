//! Each collective, as what it checks and what it reads in an [`exchange`].

use xlane_core::{Rank, Result};
use xlane_device::host::{Stores, View, ViewMut};

use super::Op;
use super::exchange::{Cut, Offer, Round, exchange};
use crate::buffer::Buffer;
use crate::control::STAGE_BYTES;
use crate::instance::no_such_rank;
use crate::invalid;
use crate::network::Pulls;
use crate::team::{Call, ElementType, Signature, Turn};
use crate::windows::Windows;

/// From here on, it pays for three or more members to reduce a share each and swap the results.
const SHARED_REDUCTION: u64 = 32 << 10;
/// Up to here, a source goes to the other hosts along with its post. Past it, readers pull.
const POSTED_BYTES: u64 = 64 << 10;
/// How a gather of several rounds begins. The later ones are the faster, since a member then stages
/// its source and copies it to its own destination in one pass.
const SHORT_ROUND: u64 = 4 << 10;

/// Combines equally long sources into a destination, which may be one of them.
type Kernel<'k> = &'k dyn Fn(&[View<'_>], ViewMut<'_>);

/// One call of a collective, with its buffers resolved.
pub(super) struct Run<'a> {
    turn: Turn<'a>,
    windows: &'a Windows,
    element: ElementType,
    src: View<'a>,
    dst: ViewMut<'a>,
}

impl<'a> Run<'a> {
    #[inline]
    pub(super) fn begin(
        mut turn: Turn<'a>,
        windows: &'a Windows,
        element: ElementType,
        src: Buffer<View<'a>>,
        dst: Buffer<ViewMut<'a>>,
    ) -> Result<Self> {
        let me = turn.rank_of(turn.me());
        let resolve = || {
            let src = match src {
                Buffer::Ordinary(view) => view,
                Buffer::Symmetric(extent) => windows.view(extent, me)?.view(),
            };
            let dst = match dst {
                Buffer::Ordinary(view) => view,
                Buffer::Symmetric(extent) => windows.view(extent, me)?,
            };
            let size = element.size;
            if let Some(bytes) =
                [src, dst.view()].map(View::len).into_iter().find(|it| it % size != 0)
            {
                return Err(invalid(format_args!(
                    "{bytes} bytes are not whole elements of {size}"
                )));
            }
            if size * turn.size() as u64 > STAGE_BYTES {
                return Err(invalid(format_args!(
                    "an element of {size} bytes is too large to stage"
                )));
            }
            Ok((src, dst))
        };
        let (src, dst) = resolve().map_err(|error| turn.fail(error))?;
        Ok(Self { turn, windows, element, src, dst })
    }

    /// Gives every member the error, if `checked` is one.
    #[inline]
    pub(super) fn require<T>(&mut self, checked: Result<T>) -> Result<T> {
        checked.map_err(|error| self.turn.fail(error))
    }

    pub(super) fn all_gather(mut self) -> Result<()> {
        let len = self.src.len();
        self.expect("destination", self.dst.view(), len * self.members())?;
        let signature = self.signature(Call::AllGather, len, None, None);
        self.gather(signature, len, |member| (member as u64 * len, len))
    }

    /// Gives the bytes that each member brought.
    pub(super) fn all_gather_uneven(mut self) -> Result<Vec<u64>> {
        let signature = self.signature(Call::AllGatherUneven, 0, None, None);
        self.turn.step_with(signature, 0, [self.src.len(), 0, 0, 0])?;
        let lengths = Vec::from_iter((0..self.turn.size()).map(|member| self.turn.word(member)));
        let mut total = 0u64;
        let starts = lengths.iter().map(|&len| {
            let start = total;
            total = total.saturating_add(len);
            start
        });
        let starts = Vec::from_iter(starts);
        if total > self.dst.view().len() {
            self.expect("destination", self.dst.view(), total)?;
        }
        let longest = lengths.iter().copied().max().unwrap_or(0);
        self.gather(signature, longest, |member| (starts[member], lengths[member]))?;
        Ok(lengths)
    }

    pub(super) fn broadcast(mut self, root: Rank) -> Result<()> {
        let len = self.dst.view().len();
        match self.is_root(root)? {
            true => self.expect("source", self.src, len)?,
            false => self.src = self.src.slice(0, 0),
        }
        let signature = self.signature(Call::Broadcast, len, None, Some(root));
        self.gather(signature, len, |member| (0, if member == root.index() { len } else { 0 }))
    }

    pub(super) fn all_to_all(mut self) -> Result<()> {
        let (total, members) = (self.src.len(), self.members());
        let len = total / self.element.size / members * self.element.size;
        if len * members != total {
            let count = total / self.element.size;
            self.require(Err(invalid(format_args!(
                "{count} elements do not make {members} blocks"
            ))))?;
        }
        self.expect("destination", self.dst.view(), total)?;
        let (signature, me) = (self.signature(Call::AllToAll, total, None, None), self.turn.me());
        let (dst, size, stores) = (self.dst, self.turn.size(), Stores::for_size(total));
        if self.is_pulled(total) {
            return self.pull(signature, (dst, None), |pulls| pulls.all_to_all(len));
        }
        self.exchange(signature, self.cut(size, len), (dst, None), None, |round| {
            (me..size).chain(0..me).try_for_each(|member| {
                let target = dst.slice(member as u64 * len, len);
                round.deliver(round.part(member, me, len)?, target, stores);
                Ok(())
            })
        })
    }

    pub(super) fn all_reduce(mut self, op: Option<Op>, kernel: Kernel<'_>) -> Result<()> {
        let (total, members) = (self.src.len(), self.members());
        self.expect("destination", self.dst.view(), total)?;
        let signature = self.signature(Call::AllReduce, total, op, None);
        if (members < 3 && !self.is_pulled(total)) || total < SHARED_REDUCTION {
            return self.combine(signature, self.cut(1, total), 0, self.dst, kernel);
        }
        let stride = total.div_ceil(members).next_multiple_of(self.element.size * 64);
        let share = |member: usize| {
            let start = (member as u64 * stride).min(total);
            (start, stride.min(total - start))
        };
        let (me, cut) = (self.turn.me(), self.cut(self.turn.size(), stride));
        let own = self.dst.slice(share(me).0, share(me).1);
        self.combine(signature, cut, me, own, kernel)?;
        self.src = own.view();
        self.gather(signature, stride, share)
    }

    pub(super) fn reduce(mut self, op: Op, root: Rank, kernel: Kernel<'_>) -> Result<()> {
        let len = self.src.len();
        match self.is_root(root)? {
            true => self.expect("destination", self.dst.view(), len)?,
            false => self.dst = self.dst.slice(0, 0),
        }
        let signature = self.signature(Call::Reduce, len, Some(op), Some(root));
        self.combine(signature, self.cut(1, len), 0, self.dst, kernel)
    }

    pub(super) fn reduce_scatter(mut self, op: Op, kernel: Kernel<'_>) -> Result<()> {
        let len = self.dst.view().len();
        self.expect("source", self.src, len * self.members())?;
        let signature = self.signature(Call::ReduceScatter, self.src.len(), Some(op), None);
        self.combine(signature, self.cut(self.turn.size(), len), self.turn.me(), self.dst, kernel)
    }

    /// Copies each member's source to the offset and length that `place` gives for it.
    #[inline]
    fn gather(
        &mut self,
        signature: Signature,
        longest: u64,
        place: impl Fn(usize) -> (u64, u64),
    ) -> Result<()> {
        let (me, size, dst) = (self.turn.me(), self.turn.size(), self.dst);
        let target = |member| {
            let (at, len) = place(member);
            dst.slice(at, len)
        };
        let is_in_place = target(me).view().as_ptr() == self.src.as_ptr();
        let (stores, nothing) = (Stores::for_size(dst.view().len()), dst.slice(0, 0));
        // Members' places need not be a whole number of blocks apart.
        let written = if is_in_place { (nothing, None) } else { (dst, Some(Overlap::Unruly)) };
        if self.is_pulled(longest) {
            let known = is_in_place.then_some(Overlap::None);
            return self.pull(signature, (dst, known), |pulls| pulls.gather(&place));
        }
        let echo = (!is_in_place).then(|| (target(me), stores));
        let opening = if longest > STAGE_BYTES { SHORT_ROUND } else { longest };
        self.exchange(signature, Cut { opening, ..self.cut(1, longest) }, written, echo, |round| {
            (me + 1..size).chain(0..me).try_for_each(|member| {
                let target = target(member);
                round.deliver(round.part(member, 0, target.view().len())?, target, stores);
                Ok(())
            })
        })
    }

    /// Reduces every member's `block` into `dst`, which is as long as that block, or empty.
    #[inline]
    fn combine(
        &mut self,
        signature: Signature,
        cut: Cut,
        block: usize,
        dst: ViewMut<'a>,
        kernel: Kernel<'_>,
    ) -> Result<()> {
        let len = dst.view().len();
        // Nobody else reads a member's own block, so that can be reduced where it lies.
        let own = self.src.as_ptr().wrapping_add(block * cut.stride as usize);
        let is_private = cut.blocks > 1 && dst.view().as_ptr() == own;
        let written = (dst, is_private.then_some(Overlap::None));
        if self.is_pulled(cut.blocks as u64 * cut.stride) {
            let from = (block as u64 * cut.stride, cut.element);
            return self.pull(signature, written, |pulls| pulls.combine(from, kernel));
        }
        self.exchange(signature, cut, written, None, |round| {
            let (at, part) = round.clip(len);
            kernel(&round.parts(block, len)?, dst.slice(at, part));
            Ok(())
        })
    }

    /// An [`exchange`] in which `read` writes to `written`, whose overlap with the source is worked
    /// out from their addresses unless the caller knows better.
    #[inline]
    fn exchange(
        &mut self,
        signature: Signature,
        cut: Cut,
        (written, known): (ViewMut<'_>, Option<Overlap>),
        echo: Option<(ViewMut<'_>, Stores)>,
        read: impl FnMut(&Round<'_, '_>) -> Result<()>,
    ) -> Result<()> {
        let overlap = match Overlap::of(self.src, written.view(), cut.stride) {
            Overlap::None => Overlap::None,
            found => known.unwrap_or(found),
        };
        let spare = (overlap == Overlap::Unruly).then(|| self.src.to_vec());
        let src = spare.as_deref().map_or(self.src, View::from);
        let offer = Offer { src, is_overwritten: overlap == Overlap::InStep, echo };
        exchange(&mut self.turn, self.windows, signature, (offer, cut), read)
    }

    /// Whether sources of up to `longest` bytes are left to [`pull`](Self::pull).
    #[inline]
    fn is_pulled(&self, longest: u64) -> bool {
        longest > POSTED_BYTES && self.turn.far().is_some()
    }

    /// What [`exchange`](Self::exchange) does, for much data and members on several hosts.
    #[inline(never)]
    fn pull(
        &mut self,
        signature: Signature,
        (written, known): (ViewMut<'_>, Option<Overlap>),
        read: impl FnOnce(Pulls<'_, '_>) -> Result<()>,
    ) -> Result<()> {
        let (network, route) = self.turn.far().expect("only such a team pulls");
        let overlap = known.unwrap_or_else(|| Overlap::of(self.src, written.view(), 1));
        let spare = (overlap != Overlap::None).then(|| self.src.to_vec());
        let buffers = (spare.as_deref().map_or(self.src, View::from), written);
        read(Pulls::open(&mut self.turn, (network, route, self.windows), signature, buffers)?)
    }

    #[inline]
    fn members(&self) -> u64 {
        self.turn.size() as u64
    }

    #[inline]
    fn cut(&self, blocks: usize, stride: u64) -> Cut {
        Cut { blocks, stride, element: self.element.size, opening: stride }
    }

    #[inline]
    fn signature(&self, call: Call, bytes: u64, op: Option<Op>, root: Option<Rank>) -> Signature {
        Signature::collective(call, self.element, bytes, op, root)
    }

    #[inline]
    fn is_root(&mut self, root: Rank) -> Result<bool> {
        let members = self.turn.size() as u32;
        self.require(if root.0 < members { Ok(()) } else { Err(no_such_rank(root, members)) })?;
        Ok(root.index() == self.turn.me())
    }

    #[inline]
    fn expect(&mut self, name: &str, buffer: View<'_>, bytes: u64) -> Result<()> {
        if buffer.len() == bytes {
            return Ok(());
        }
        let [has, needs] = [buffer.len(), bytes].map(|bytes| bytes / self.element.size);
        self.require(Err(invalid(format_args!("the {name} has {has} elements, and needs {needs}"))))
    }
}

/// How what an exchange writes bears on the source.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Overlap {
    None,
    /// Each round writes only over what that round has staged.
    InStep,
    /// Anything else. The source is copied aside first.
    Unruly,
}

impl Overlap {
    #[inline]
    fn of(src: View<'_>, written: View<'_>, stride: u64) -> Self {
        let [from, to] = [src, written].map(|view| view.as_ptr().addr() as u64);
        if from.max(to) >= (from + src.len()).min(to + written.len()) {
            Self::None
        } else if from.abs_diff(to).is_multiple_of(stride) {
            Self::InStep
        } else {
            Self::Unruly
        }
    }
}
