//! The order in which the chunks of direct copies are taken.

use std::collections::VecDeque;
use std::sync::Arc;

use xlane_core::Priority;

use super::{Backlog, Turns};
use crate::engine::engine_closed;
use crate::plan::Chunk;
use crate::transfer::DirectJob;
use crate::wire::LinkId;

#[derive(Default)]
pub(crate) struct Copies {
    urgent: Rotation,
    bulk: Rotation,
    turns: Turns,
    closed: bool,
}

impl Copies {
    /// Gives `work` back if the queue has closed.
    #[must_use]
    pub(crate) fn push(&mut self, link: Option<LinkId>, work: DirectJob) -> Option<DirectJob> {
        if self.closed {
            return Some(work);
        }
        let is_bulk = work.job.priority == Priority::Bulk;
        if is_bulk { &mut self.bulk } else { &mut self.urgent }.push(link, Arc::new(work));
        None
    }

    pub(crate) fn claim(&mut self) -> Option<(Arc<DirectJob>, Chunk)> {
        self.turns.take(|| self.urgent.claim(), || self.bulk.claim())
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    /// Gives what was waiting, to be [abandoned](Self::abandon) with no lock held.
    #[must_use]
    pub(crate) fn close(&mut self) -> Self {
        std::mem::replace(self, Self { closed: true, ..Self::default() })
    }

    pub(crate) fn abandon(self) {
        let backlogs = self.urgent.0.into_iter().chain(self.bulk.0);
        for work in backlogs.flat_map(|(_, backlog)| backlog.into_jobs()) {
            work.job.end(Err(engine_closed()));
        }
    }
}

/// Links take turns, so that one peer's long transfer does not hold up another's.
#[derive(Default)]
struct Rotation(VecDeque<(Option<LinkId>, Backlog<DirectJob>)>);

impl Rotation {
    fn push(&mut self, link: Option<LinkId>, job: Arc<DirectJob>) {
        let index = self.0.iter().position(|(id, _)| *id == link).unwrap_or_else(|| {
            self.0.push_back((link, Backlog::default()));
            self.0.len() - 1
        });
        self.0[index].1.push(job);
    }

    fn claim(&mut self) -> Option<(Arc<DirectJob>, Chunk)> {
        loop {
            let (link, mut backlog) = self.0.pop_front()?;
            let claimed = backlog.claim(|work| work.chunk_bytes);
            if !backlog.is_empty() {
                self.0.push_back((link, backlog));
            }
            if claimed.is_some() {
                return claimed;
            }
        }
    }
}
