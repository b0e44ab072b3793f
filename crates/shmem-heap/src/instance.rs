//! What a heap and its teams share, from the moment that the ranks have met.

use std::process;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use xlane_core::{Error, ErrorKind, Rank, Result};

use crate::Reach;
use crate::control::{Bell, Control, Desk, Fate, Roll};
use crate::hosts::Hosts;
use crate::network::{Network, Remote};
use crate::patience::{Awaited, Patience};
use crate::table::StateTable;
use crate::team::Seats;

#[derive(Debug)]
pub(crate) struct Instance {
    /// Tells this instance's handles from those of the others in the process.
    pub(crate) id: u32,
    pub(crate) rank: Rank,
    pub(crate) ranks: u32,
    pub(crate) control: Arc<Control>,
    pub(crate) hosts: Hosts,
    /// Present if the ranks are on several hosts.
    pub(crate) network: Option<Box<Network>>,
    pub(crate) patience: Patience,
    pub(crate) seats: Mutex<Seats>,
    /// Present from publication until removal.
    pub(crate) table: Mutex<Option<StateTable>>,
    process: u32,
}

impl Instance {
    pub(crate) fn new(
        (rank, ranks): (Rank, u32),
        control: Arc<Control>,
        (hosts, network): (Hosts, Option<Network>),
        patience: Patience,
    ) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let (id, process) = (NEXT.fetch_add(1, Ordering::Relaxed), process::id());
        let (seats, table) = Default::default();
        let network = network.map(Box::new);
        Self { id, rank, ranks, control, hosts, network, patience, seats, table, process }
    }

    #[inline]
    pub(crate) fn desk(&self) -> &Desk {
        self.control.desk(self.rank)
    }

    pub(crate) fn everyone(&self) -> impl Iterator<Item = Rank> + Clone + use<> {
        (0..self.ranks).map(Rank)
    }

    /// This rank's place among those of its host.
    pub(crate) fn place(&self) -> usize {
        self.hosts.place(self.rank).expect("a rank is on its own host")
    }

    /// Whether this is a forked child's copy, which must not speak for the parent.
    pub(crate) fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    #[inline]
    pub(crate) fn check_rank(&self, rank: Rank) -> Result<()> {
        if rank.0 < self.ranks { Ok(()) } else { Err(no_such_rank(rank, self.ranks)) }
    }

    /// The network, if that is the way to `rank`.
    #[inline]
    fn network_to(&self, rank: Rank) -> Option<&Network> {
        self.network.as_deref().filter(|_| self.hosts.is_far(rank))
    }

    /// `rank`, if it is on another host.
    #[inline]
    pub(crate) fn remote(&self, rank: Rank, timeout: Duration) -> Option<Remote<'_>> {
        self.network_to(rank).map(|network| network.to(rank, timeout))
    }

    #[inline]
    pub(crate) fn roll(&self, rank: Rank) -> &Roll {
        self.network_to(rank).map_or_else(|| &self.control.desk(rank).roll, |it| it.roll(rank))
    }

    pub(crate) fn host_reach(&self, rank: Rank) -> Reach {
        match rank == self.rank {
            true => Reach::Own,
            false if self.hosts.is_far(rank) => Reach::Network,
            false => Reach::Mapped,
        }
    }

    pub(crate) fn fate(&self, rank: Rank) -> Option<Fate> {
        match self.network_to(rank) {
            Some(network) => network.fate(rank),
            None => self.control.desk(rank).lifeline.0.fate(),
        }
    }

    /// Waits for something that `bell` announces, wherever it comes from. Polling for it must
    /// never block, since this thread reads the network meanwhile.
    #[inline]
    pub(crate) fn wait<A: Awaited>(
        &self,
        bell: &Bell,
        timeout: Duration,
        awaited: A,
    ) -> Result<A::Output> {
        match &self.network {
            None => self.patience.wait(bell, timeout, awaited),
            Some(network) => self.patience.attend(network.attention(), bell, timeout, awaited),
        }
    }

    /// Fails if one of `ranks` is gone. A death is named first, as others may have left over it.
    pub(crate) fn check_alive(&self, ranks: impl Iterator<Item = Rank> + Clone) -> Result<()> {
        if ranks.clone().all(|rank| self.fate(rank).is_none()) {
            return Ok(());
        }
        self.note_change();
        if let Some(dead) = ranks.clone().find(|&rank| self.fate(rank) == Some(Fate::Died)) {
            self.desk().roll.mourn(dead);
        }
        let with = |fate| {
            let ranks = Vec::from_iter(self.everyone().filter(|&it| self.fate(it) == Some(fate)));
            (!ranks.is_empty()).then(|| Rank::list(ranks))
        };
        let died = with(Fate::Died).map(|ranks| format!("{ranks} died"));
        let any_left = ranks.clone().any(|rank| self.fate(rank) == Some(Fate::Left));
        let left = with(Fate::Left).filter(|_| any_left).map(|it| format!("{it} left the job"));
        Err(self.disconnected(Vec::from_iter(died.into_iter().chain(left)).join(", and ")))
    }

    /// The error for ranks that have gone. Each rank learns of a far one's death over its own link,
    /// so they may have gone over a loss that this one has not seen yet, which is then named too.
    pub(crate) fn disconnected(&self, mut message: String) -> Error {
        let others = self.everyone().filter(|&rank| rank != self.rank);
        let mut mourned = others.filter_map(|rank| self.roll(rank).mourned());
        let is_news = |&rank: &Rank| rank.0 < self.ranks && self.fate(rank) != Some(Fate::Died);
        if let Some(lost) = mourned.find(is_news) {
            self.desk().roll.mourn(lost);
            message += &format!(", after rank {lost} was lost");
        }
        Error::new(ErrorKind::Disconnected, message)
    }

    /// Brings the state table up to date. If the device refuses, whoever next asks for it retries.
    pub(crate) fn note_change(&self) {
        if let Some(table) = &mut *self.table.lock()
            && let Err(error) = table.refresh(self)
        {
            tracing::debug!("the state table is out of date: {error}");
        }
    }
}

#[cold]
pub(crate) fn no_such_rank(rank: Rank, ranks: u32) -> Error {
    crate::invalid(format_args!("there is no rank {rank} among {ranks}"))
}
