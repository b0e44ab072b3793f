//! In place of the network, in a build without it. None can be made, so none of this is called.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use xlane_core::{CopyRange, Error, ErrorKind, Rank, Result};
use xlane_device::host::{View, ViewMut};
use xlane_net::Secret;
use xlane_net::rendezvous::Rendezvous;

use crate::Signal;
use crate::atomic::Update;
use crate::control::{Control, Fate, Roll};
use crate::device::DeviceHeap;
use crate::hosts::Hosts;
use crate::instance::Instance;
use crate::rma::End;
use crate::symmetric::Extent;
use crate::team::{Entry, Letter, Route, Signature, Turn};
use crate::windows::Windows;

#[derive(Default)]
pub(crate) struct Settings {}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Network {}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Remote<'a>(Network, PhantomData<&'a ()>);
pub(crate) struct Attention<'a>(Network, PhantomData<&'a ()>);
pub(crate) struct Pulls<'t, 'a>(Network, PhantomData<&'t mut Turn<'a>>);

/// Declares methods of a type whose `$never` shows that there is no such value.
macro_rules! uncallable {
    ($type:ty, |$this:ident| $never:expr; $(fn $name:ident($($takes:ty),*) $(-> $gives:ty)?;)*) => {
        impl $type {$(
            pub(crate) fn $name(&self, $(_: $takes),*) $(-> $gives)? {
                let $this = self;
                match $never {}
            }
        )*}
    };
}

impl Network {
    pub(crate) fn connect(
        _: &mut Rendezvous,
        _: (&Hosts, &Arc<Control>),
        _: (&Settings, Secret),
        _: Duration,
    ) -> Result<Self> {
        let message = "the ranks are on several hosts, which needs shmem-heap's feature `network`";
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}

impl Pulls<'_, '_> {
    pub(crate) fn open(
        _: &mut Turn<'_>,
        (network, ..): (&Network, &Route, &Windows),
        _: Signature,
        _: (View<'_>, ViewMut<'_>),
    ) -> Result<Self> {
        match *network {}
    }
}

uncallable! { Network, |this| *this;
    fn fate(Rank) -> Option<Fate>;
    fn roll(Rank) -> &Roll;
    fn announce(&[Rank], Entry);
    fn attention() -> Attention<'_>;
    fn to(Rank, Duration) -> Remote<'_>;
    fn complete() -> Result<()>;
    fn expose(&Instance, &Windows, Option<&DeviceHeap>) -> Result<()>;
    fn conceal();
    fn leave();
}

uncallable! { Remote<'_>, |this| this.0;
    fn put(Extent, End<View<'_>>, Option<(Extent, Signal)>) -> Result<()>;
    fn get(End<ViewMut<'_>>, Extent) -> Result<()>;
    fn update(Extent, Update<u64>) -> Result<u64>;
    fn start_put(Extent, End<View<'_>>, bool) -> Result<()>;
    fn start_get(End<ViewMut<'_>>, Extent) -> Result<()>;
    fn put_ranges(Extent, End<View<'_>>, impl Iterator<Item = CopyRange>) -> Result<()>;
    fn get_ranges(End<ViewMut<'_>>, Extent, impl Iterator<Item = CopyRange>) -> Result<()>;
}

impl Attention<'_> {
    pub(crate) fn poll(&mut self) -> bool {
        match self.0 {}
    }

    pub(crate) fn rest(&mut self) {}

    pub(crate) fn send_post(
        &mut self,
        _: (Rank, usize),
        _: Letter,
        _: View<'_>,
        _: Duration,
    ) -> Result<()> {
        match self.0 {}
    }
}

uncallable! { Pulls<'_, '_>, |this| this.0;
    fn gather(&dyn Fn(usize) -> (u64, u64)) -> Result<()>;
    fn all_to_all(u64) -> Result<()>;
    fn combine((u64, u64), &dyn Fn(&[View<'_>], ViewMut<'_>)) -> Result<()>;
}
