//! The order in which chunks are taken.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::plan::{Chunk, Cursor};
use crate::transfer::Job;

/// Jobs that have chunks left to hand out, first come, first served.
pub(crate) struct Backlog<T>(VecDeque<(Arc<T>, Cursor)>);

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: AsRef<Job>> Backlog<T> {
    pub(crate) fn push(&mut self, work: Arc<T>) {
        self.0.push_back((work, Cursor::default()));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next chunk, of up to `max_bytes`, of the oldest job that has not ended.
    pub(crate) fn claim(&mut self, max_bytes: impl Fn(&T) -> u64) -> Option<(Arc<T>, Chunk)> {
        while let Some((work, cursor)) = self.0.front_mut() {
            let job = T::as_ref(work);
            if job.has_ended() {
                self.0.pop_front();
                continue;
            }
            let chunk = job.plan.advance(cursor, max_bytes(work));
            let is_last = cursor.piece == job.plan.ranges().len();
            return Some((if is_last { self.0.pop_front()?.0 } else { work.clone() }, chunk));
        }
        None
    }

    pub(crate) fn into_jobs(self) -> impl Iterator<Item = Arc<T>> {
        self.0.into_iter().map(|(work, _)| work)
    }
}

/// Shares turns between the priorities, so that urgent work goes first and bulk never starves.
#[derive(Default)]
pub(crate) struct Turns {
    urgent_in_a_row: u8,
}

impl Turns {
    const MOST_IN_A_ROW: u8 = 8;

    /// Gives one turn to `urgent`, or to `bulk` if that is due or `urgent` has nothing to do.
    pub(crate) fn take<T>(
        &mut self,
        urgent: impl FnOnce() -> Option<T>,
        mut bulk: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let early = self.bulk_is_due().then(&mut bulk).flatten();
        if early.is_none()
            && let Some(taken) = urgent()
        {
            self.urgent_went();
            return Some(taken);
        }
        early.or_else(bulk).inspect(|_| self.bulk_went())
    }

    pub(crate) fn bulk_is_due(&self) -> bool {
        self.urgent_in_a_row >= Self::MOST_IN_A_ROW
    }

    pub(crate) fn urgent_went(&mut self) {
        self.urgent_in_a_row = self.urgent_in_a_row.saturating_add(1);
    }

    pub(crate) fn bulk_went(&mut self) {
        self.urgent_in_a_row = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bulk_keeps_one_turn_in_nine() {
        let mut turns = Turns::default();
        let taken: String =
            (0..19).filter_map(|_| turns.take(|| Some('u'), || Some('b'))).collect();
        assert_eq!(taken, "uuuuuuuubuuuuuuuubu");
    }

    #[test]
    fn no_turn_is_wasted() {
        let mut turns = Turns::default();
        assert!((0..20).all(|_| turns.take(|| Some('u'), || None) == Some('u')));
        assert!((0..20).all(|_| turns.take(|| None, || Some('b')) == Some('b')));
    }
}
