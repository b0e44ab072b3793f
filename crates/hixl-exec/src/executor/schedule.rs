//! Which task a free worker takes next.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};
use xlane_core::Rank;

use super::batch::Batch;

/// A task's turn, and then its batch's number. A new batch's turns count on from the turn being
/// served, so that it interleaves with the batches before it.
type Ticket = (u64, u64);

pub(super) struct Schedule {
    state: Mutex<State>,
    changed: Condvar,
    most_per_rank: usize,
}

#[derive(Default)]
struct State {
    ranks: HashMap<Rank, Line>,
    turn: u64,
    batches: u64,
    closed: bool,
}

/// The tasks for one rank.
#[derive(Default)]
struct Line {
    waiting: BTreeMap<Ticket, (Arc<Batch>, usize)>,
    running: usize,
}

impl Schedule {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            state: Mutex::default(),
            changed: Condvar::new(),
            most_per_rank: (workers - 1).max(1),
        }
    }

    pub(super) fn submit(&self, batch: &Arc<Batch>) {
        let state = &mut *self.state.lock();
        state.batches += 1;
        for (index, task) in batch.tasks.iter().enumerate() {
            let ticket = (state.turn + index as u64, state.batches);
            state
                .ranks
                .entry(task.rank)
                .or_default()
                .waiting
                .insert(ticket, (batch.clone(), index));
        }
        self.changed.notify_all();
    }

    /// Withdraws the waiting tasks of `batch`, and says how many there were.
    pub(super) fn cancel(&self, batch: &Arc<Batch>) -> usize {
        let withdraw = |line: &mut Line| {
            line.waiting.extract_if(.., |_, (of, _)| Arc::ptr_eq(of, batch)).count()
        };
        self.state.lock().ranks.values_mut().map(withdraw).sum()
    }

    /// Calls `run` on one task after another, until the schedule is closed.
    pub(super) fn serve(&self, run: impl Fn(&Batch, usize) + Copy) {
        let mut state = self.state.lock();
        while !state.closed {
            let Some((batch, index)) = self.take(&mut state) else {
                self.changed.wait(&mut state);
                continue;
            };
            let rank = batch.tasks[index].rank;
            MutexGuard::unlocked(&mut state, move || run(&batch, index));
            let line = state.ranks.entry(rank).or_default();
            line.running -= 1;
            if line.waiting.is_empty() && line.running == 0 {
                state.ranks.remove(&rank);
            } else {
                // This worker may go to another rank, and leave the place it has freed.
                self.changed.notify_one();
            }
        }
    }

    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_all();
    }

    fn take(&self, state: &mut State) -> Option<(Arc<Batch>, usize)> {
        let open = state.ranks.values_mut().filter(|line| line.running < self.most_per_rank);
        let waiting = open.filter_map(|line| Some((*line.waiting.first_key_value()?.0, line)));
        let ((turn, _), line) = waiting.min_by_key(|&(ticket, _)| ticket)?;
        state.turn = state.turn.max(turn);
        line.running += 1;
        line.waiting.pop_first().map(|(_, task)| task)
    }
}
