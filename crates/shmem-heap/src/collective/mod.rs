//! Blocking collectives on host memory.

mod algorithms;
mod exchange;
#[expect(unsafe_code)]
mod reduce;

use algorithms::Run;
use serde::{Deserialize, Serialize};
use xlane_core::{DType, Rank, Result};
use xlane_device::host::{View, ViewMut};

use crate::buffer::Buffer;
use crate::team::{ElementType, Turn};
use crate::{Element, Source, Target, Team};

/// How a reduction combines its members' elements: in the members' order, so every rank gets the
/// same bits, on every run. Integers wrap. `f16` and `bf16` are combined as `f32`, and rounded once.
// Operators are compared between ranks by position: append, never reorder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Op {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The least, or NaN if any is.
    Min,
    /// The greatest, or NaN if any is.
    Max,
    /// The sum over the number of members. For integers it is exact, and rounded towards zero.
    Average,
    /// The bits that all have, for integers.
    And,
    /// The bits that any has, for integers.
    Or,
    /// The bits that an odd number have, for integers.
    Xor,
}

/// A collective as a value, for [`Team::run`]. Each is the [`Team`] method of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the methods are documented")]
pub enum Collective {
    AllGather,
    AllGatherUneven,
    Broadcast { root: Rank },
    AllToAll,
    AllReduce(Op),
    Reduce { op: Op, root: Rank },
    ReduceScatter(Op),
}

/// Buffers may be ordinary or symmetric, whatever the other members' are, and may overlap in any
/// way. A symmetric source is read where it lies, and an ordinary one is staged. A `root` is a place
/// in the team. On return, the source may be reused.
impl Team {
    /// Fills `dst` with every member's `src`, in order. It is `ranks` times as long.
    #[inline]
    pub fn all_gather<'a, T: Element>(
        &self,
        src: impl Into<Source<'a, T>>,
        dst: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        self.typed(Collective::AllGather, src.into(), dst.into())
    }

    /// Like [`all_gather`](Self::all_gather), for sources of different lengths, which it gives.
    /// They are packed at the start of `dst`, which may be longer than they need.
    pub fn all_gather_uneven<'a, T: Element>(
        &self,
        src: impl Into<Source<'a, T>>,
        dst: impl Into<Target<'a, T>>,
    ) -> Result<Vec<usize>> {
        let lengths =
            self.prepare(type_of::<T>(), src.into().0, dst.into().0)?.all_gather_uneven()?;
        Ok(lengths.into_iter().map(|bytes| bytes as usize / size_of::<T>()).collect())
    }

    /// Copies the `src` of `root` to every member's `dst`, its own too. No other `src` is read.
    #[inline]
    pub fn broadcast<'a, T: Element>(
        &self,
        src: impl Into<Source<'a, T>>,
        dst: impl Into<Target<'a, T>>,
        root: Rank,
    ) -> Result<()> {
        self.typed(Collective::Broadcast { root }, src.into(), dst.into())
    }

    /// Cuts `src` and `dst` into a block for each member. Block `j` of member `i` becomes block `i`
    /// of member `j`.
    #[inline]
    pub fn all_to_all<'a, T: Element>(
        &self,
        src: impl Into<Source<'a, T>>,
        dst: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        self.typed(Collective::AllToAll, src.into(), dst.into())
    }

    /// Combines the members' `src`, element by element, into every member's `dst`.
    #[inline]
    pub fn all_reduce<'a, T: Element>(
        &self,
        src: impl Into<Source<'a, T>>,
        dst: impl Into<Target<'a, T>>,
        op: Op,
    ) -> Result<()> {
        self.typed(Collective::AllReduce(op), src.into(), dst.into())
    }

    /// Like [`all_reduce`](Self::all_reduce), for any element: `combine` is given what the earlier
    /// members come to, and the next member's.
    pub fn all_reduce_with<'a, T: Element>(
        &self,
        src: impl Into<Source<'a, T>>,
        dst: impl Into<Target<'a, T>>,
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let run = self.prepare(type_of::<T>(), src.into().0, dst.into().0)?;
        run.all_reduce(None, &|sources, dst| reduce::with(sources, dst, &combine))
    }

    /// Like [`all_reduce`](Self::all_reduce), into the `dst` of `root`. No other is written.
    #[inline]
    pub fn reduce<'a, T: Element>(
        &self,
        src: impl Into<Source<'a, T>>,
        dst: impl Into<Target<'a, T>>,
        op: Op,
        root: Rank,
    ) -> Result<()> {
        self.typed(Collective::Reduce { op, root }, src.into(), dst.into())
    }

    /// Cuts `src` into a block for each member, and combines everyone's block `i` into the `dst`
    /// of member `i`.
    #[inline]
    pub fn reduce_scatter<'a, T: Element>(
        &self,
        src: impl Into<Source<'a, T>>,
        dst: impl Into<Target<'a, T>>,
        op: Op,
    ) -> Result<()> {
        self.typed(Collective::ReduceScatter(op), src.into(), dst.into())
    }

    /// Runs `collective` on bytes that hold elements of `dtype`, which need not be aligned.
    #[inline]
    pub fn run<'a>(
        &self,
        collective: Collective,
        dtype: DType,
        src: impl Into<Source<'a, u8>>,
        dst: impl Into<Target<'a, u8>>,
    ) -> Result<()> {
        let element = ElementType { dtype: Some(dtype), size: dtype.size() };
        self.untyped(self.begin()?, collective, element, src.into().0, dst.into().0)
    }

    #[inline]
    fn typed<T: Element>(
        &self,
        call: Collective,
        src: Source<'_, T>,
        dst: Target<'_, T>,
    ) -> Result<()> {
        self.untyped(self.begin()?, call, type_of::<T>(), src.0, dst.0)
    }

    pub(crate) fn untyped(
        &self,
        turn: Turn<'_>,
        collective: Collective,
        element: ElementType,
        src: Buffer<View<'_>>,
        dst: Buffer<ViewMut<'_>>,
    ) -> Result<()> {
        let mut run = Run::begin(turn, &self.windows, element, src, dst)?;
        match collective {
            Collective::AllGather => run.all_gather(),
            Collective::AllGatherUneven => run.all_gather_uneven().map(drop),
            Collective::Broadcast { root } => run.broadcast(root),
            Collective::AllToAll => run.all_to_all(),
            Collective::AllReduce(op) => {
                let kernel = run.require(reduce::kernel(element.dtype, op))?;
                run.all_reduce(Some(op), &kernel)
            }
            Collective::Reduce { op, root } => {
                let kernel = run.require(reduce::kernel(element.dtype, op))?;
                run.reduce(op, root, &kernel)
            }
            Collective::ReduceScatter(op) => {
                let kernel = run.require(reduce::kernel(element.dtype, op))?;
                run.reduce_scatter(op, &kernel)
            }
        }
    }

    #[inline]
    fn prepare<'a>(
        &'a self,
        element: ElementType,
        src: Buffer<View<'a>>,
        dst: Buffer<ViewMut<'a>>,
    ) -> Result<Run<'a>> {
        Run::begin(self.begin()?, &self.windows, element, src, dst)
    }
}

fn type_of<T: Element>() -> ElementType {
    const { assert!(size_of::<T>() > 0, "an element must have a size") };
    ElementType { dtype: T::DTYPE, size: size_of::<T>() as u64 }
}
