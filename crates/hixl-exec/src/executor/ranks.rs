//! The way to each rank's pool.

use std::sync::Arc;

use parking_lot::Mutex;
use xlane_core::{Error, ErrorKind, Rank, Result, limits};
use xlane_net::Address;

use super::Task;
use crate::memory::{Bounds, Node};
use crate::pending::TimeLimit;
use crate::plan::check_range;
use crate::transfer::{self, Call, Op};
use crate::wire::Offer;
use crate::{Engine, Options, Peer, Receipt, Region, RemoteRegion};

/// Where a rank keeps its keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankInfo {
    address: String,
    pool: String,
    size: u64,
}

impl RankInfo {
    /// The engine at `address`, a `HOST:PORT`, has a region called `pool` of at least `size` bytes.
    pub fn new(address: impl ToString, pool: impl Into<String>, size: u64) -> Self {
        Self { address: address.to_string(), pool: pool.into(), size }
    }
}

pub(super) struct Ranks {
    engine: Engine,
    ranks: Vec<Member>,
    copies_locally: Option<Rank>,
    options: Options,
}

struct Member {
    info: RankInfo,
    bounds: Bounds,
    /// What was found there first. Only the link in it is ever replaced.
    route: Mutex<Option<Route>>,
}

#[derive(Clone)]
enum Route {
    Local(Arc<Node>),
    Remote(Peer, RemoteRegion),
}

impl Ranks {
    pub(super) fn new(
        engine: Engine,
        ranks: Vec<RankInfo>,
        copies_locally: Option<Rank>,
        options: Options,
    ) -> Result<Self> {
        limits::PEERS.check(ranks.len() as u64)?;
        let member = |(rank, info): (usize, RankInfo)| {
            let valid = info.address.parse::<Address>().and(limits::REGION_BYTES.check(info.size));
            valid.map_err(|why| why.context(format_args!("rank {rank}")))?;
            let bounds = Bounds::whole(format!("pool {:?}", info.pool), info.size);
            Ok(Member { info, bounds, route: Mutex::default() })
        };
        let ranks = ranks.into_iter().enumerate().map(member).collect::<Result<_>>()?;
        Ok(Self { engine, ranks, copies_locally, options })
    }

    pub(super) fn address(&self, rank: Rank) -> Option<String> {
        self.member(rank).ok().map(|member| member.info.address.clone())
    }

    pub(super) fn refresh(&self, rank: Rank) -> Result<()> {
        self.member(rank).map(|member| *member.route.lock() = None)
    }

    /// Every check that needs no peer.
    pub(super) fn check(&self, local: &Region, task: &Task) -> Result<()> {
        self.engine.core().check_owns(&local.node)?;
        limits::PIECES.check(task.pieces.len() as u64)?;
        let pool = &self.member(task.rank)?.bounds;
        task.pieces.iter().enumerate().try_for_each(|(index, piece)| {
            check_range(index, "local region", &local.node.bounds, piece.local, piece.len)?;
            check_range(index, "rank's pool", pool, piece.remote, piece.len)
        })
    }

    pub(super) fn transfer(&self, op: Op, local: &Arc<Node>, task: &Task) -> Result<Receipt> {
        let limit = TimeLimit::start(task.timeout.unwrap_or(self.options.timeout));
        let (route, pieces) = (self.route(task.rank, limit)?, &task.pieces[..]);
        let (priority, notification) = (self.options.priority, None);
        match route {
            Route::Remote(peer, pool) => {
                let call = Call { op, local, remote: &pool, pieces, priority, notification, limit };
                transfer::run(&peer.link, call)
            }
            Route::Local(pool) => {
                let (src, dst) = op.source_first(local, &pool);
                let ranges = op.ranges(pieces);
                transfer::copy(self.engine.core(), src, dst, ranges, priority, limit)
            }
        }
    }

    fn route(&self, rank: Rank, limit: TimeLimit) -> Result<Route> {
        let member = self.member(rank)?;
        let mut route =
            member.route.try_lock_until(limit.deadline.instant()).ok_or_else(|| limit.error())?;
        let first = match &*route {
            Some(Route::Remote(peer, pool)) if peer.check().is_err() => Some(&*pool.offer),
            Some(known) => return Ok(known.clone()),
            None => None,
        };
        let RankInfo { address, pool, .. } = &member.info;
        let found = if self.copies_locally == Some(rank) {
            let pool = self.engine.core().registry.named(pool)?;
            member.check_pool(&pool.offer(), first).map(|()| Route::Local(pool))?
        } else {
            let peer = self.engine.connect(address, limit.deadline.remaining())?;
            let pool = peer.region(pool, limit.deadline.remaining())?;
            member.check_pool(&pool.offer, first).map(|()| Route::Remote(peer, pool))?
        };
        Ok(route.insert(found).clone())
    }

    fn member(&self, rank: Rank) -> Result<&Member> {
        self.ranks.get(rank.index()).ok_or_else(|| {
            let message = format_args!("there is no rank {rank} among {}", self.ranks.len());
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }
}

impl Member {
    fn check_pool(&self, found: &Offer, first: Option<&Offer>) -> Result<()> {
        let (label, size) = (&self.bounds.label, self.info.size);
        if first.is_some_and(|first| (first.life, first.key) != (found.life, found.key)) {
            let message =
                format!("{label} has been replaced, so its keys are gone; call `refresh`");
            return Err(Error::new(ErrorKind::Stale, message));
        }
        if found.bounds.size < size {
            let message =
                format!("{label} was said to have {size} bytes, but has {}", found.bounds.size);
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(())
    }
}
