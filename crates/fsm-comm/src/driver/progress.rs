//! What a user's handle waits on.

use std::ops::Range;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// The layers that have arrived, and then an ending.
#[derive(Debug)]
pub(crate) struct Progress<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

#[derive(Debug)]
struct State<T> {
    layers: Vec<bool>,
    /// Layers wake only those who wait for them.
    layer_waiters: usize,
    ending: Option<T>,
    waker: Option<Waker>,
}

/// What became of a wait for a layer.
pub(crate) struct Sighting<T> {
    pub(crate) arrived: bool,
    pub(crate) ending: Option<T>,
}

impl<T> Default for Progress<T> {
    fn default() -> Self {
        let state = State { layers: Vec::new(), layer_waiters: 0, ending: None, waker: None };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }
}

impl<T: Clone> Progress<T> {
    pub(super) fn arrive(&self, layers: Range<u32>) {
        let (mut state, layers) = (self.state.lock(), layers.start as usize..layers.end as usize);
        if state.layers.len() < layers.end {
            state.layers.resize(layers.end, false);
        }
        state.layers[layers].fill(true);
        if state.layer_waiters > 0 {
            self.changed.notify_all();
        }
    }

    /// Returns the task to wake, which the caller does with no lock held.
    pub(super) fn end(&self, ending: T) -> Option<Waker> {
        let mut state = self.state.lock();
        state.ending = Some(ending);
        self.changed.notify_all();
        state.waker.take()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state.lock().ending.is_some()
    }

    /// For what the machine ends by a deadline of its own.
    pub(crate) fn wait(&self) -> T {
        self.wait_for(Duration::MAX).expect("a wait with no end to its time")
    }

    pub(crate) fn wait_for(&self, timeout: Duration) -> Option<T> {
        self.wait_until(None, timeout).ending
    }

    pub(crate) fn wait_for_layer(&self, layer: u32, timeout: Duration) -> Sighting<T> {
        self.wait_until(Some(layer), timeout)
    }

    fn wait_until(&self, layer: Option<u32>, timeout: Duration) -> Sighting<T> {
        let arrived = |state: &State<T>| {
            layer.is_some_and(|layer| state.layers.get(layer as usize) == Some(&true))
        };
        let waiting = |state: &mut State<T>| state.ending.is_none() && !arrived(state);
        let mut state = self.state.lock();
        state.layer_waiters += usize::from(layer.is_some());
        match Instant::now().checked_add(timeout) {
            Some(deadline) => drop(self.changed.wait_while_until(&mut state, waiting, deadline)),
            None => self.changed.wait_while(&mut state, waiting),
        }
        state.layer_waiters -= usize::from(layer.is_some());
        Sighting { arrived: arrived(&state), ending: state.ending.clone() }
    }

    pub(crate) fn poll(&self, context: &Context<'_>) -> Poll<T> {
        let mut state = self.state.lock();
        if state.ending.is_none() {
            state.waker = Some(context.waker().clone());
        }
        state.ending.clone().map_or(Poll::Pending, Poll::Ready)
    }
}
