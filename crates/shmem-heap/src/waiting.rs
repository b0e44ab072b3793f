//! Waiting for this rank's own symmetric memory to change.

use std::fmt;
use std::time::Duration;

use xlane_core::{Rank, Result};

use crate::patience::Awaited;
use crate::{Heap, Slice, Word};

/// A condition on a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the operator of its name, with the value on its left")]
pub enum Compare<T> {
    Eq(T),
    Ne(T),
    Gt(T),
    Ge(T),
    Lt(T),
    Le(T),
}

impl<T: Ord + Copy> Compare<T> {
    /// Whether `value` meets the condition.
    #[inline]
    pub fn holds(self, value: T) -> bool {
        match self {
            Self::Eq(other) => value == other,
            Self::Ne(other) => value != other,
            Self::Gt(other) => value > other,
            Self::Ge(other) => value >= other,
            Self::Lt(other) => value < other,
            Self::Le(other) => value <= other,
        }
    }
}

/// The terms of a wait, from [`Heap::waiting`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Waiting<'a> {
    pub(crate) heap: &'a Heap,
    pub(crate) timeout: Duration,
    writers: Option<&'a [Rank]>,
}

impl Heap {
    /// A wait with the heap's timeout, which fails if any rank is gone. Both can be changed.
    #[inline]
    pub fn waiting(&self) -> Waiting<'_> {
        Waiting { heap: self, timeout: self.timeout, writers: None }
    }

    /// Waits until this rank's `element` meets `condition`, and gives the value that did.
    #[inline]
    pub fn wait_until<'a, T: Word>(
        &'a self,
        element: impl Into<Slice<'a, T>>,
        condition: Compare<T>,
    ) -> Result<T> {
        self.waiting().until(element, condition)
    }

    /// Waits until `poll`, which looks at this rank's symmetric memory, gives something.
    #[inline]
    pub fn wait<T>(&self, poll: impl FnMut() -> Option<T>) -> Result<T> {
        self.waiting().until_some(poll)
    }

    /// Whether this rank's `element` meets `condition` now.
    #[inline]
    pub fn test<'a, T: Word>(
        &'a self,
        element: impl Into<Slice<'a, T>>,
        condition: Compare<T>,
    ) -> Result<bool> {
        Ok(condition.holds(self.cell(element.into(), self.rank())?.load()))
    }
}

impl<'a> Waiting<'a> {
    /// Gives up after `timeout`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Names the ranks that are waited for, so that the loss of another does not end the wait.
    pub fn on(self, writers: &'a [Rank]) -> Self {
        Self { writers: Some(writers), ..self }
    }

    /// See [`Heap::wait_until`].
    #[inline]
    pub fn until<T: Word>(
        self,
        element: impl Into<Slice<'a, T>>,
        condition: Compare<T>,
    ) -> Result<T> {
        let word = self.heap.cell(element.into(), self.heap.rank())?;
        let poll = || Some(word.load()).filter(|&value| condition.holds(value));
        let what = fmt::from_fn(|f| write!(f, "{:?} to become {condition:?}", word.load()));
        let instance = &self.heap.instance;
        instance.wait(&instance.desk().data_bell.0, self.timeout, self.change(poll, &what)?)
    }

    /// See [`Heap::wait`].
    #[inline]
    pub fn until_some<T>(self, poll: impl FnMut() -> Option<T>) -> Result<T> {
        let (instance, change) =
            (&self.heap.instance, self.change(poll, &"symmetric memory to change")?);
        // The caller's `poll` may block, so this thread cannot undertake to read the network.
        instance.patience.wait(&instance.desk().data_bell.0, self.timeout, change)
    }

    #[inline]
    fn change<'w, P>(self, poll: P, what: &'w dyn fmt::Display) -> Result<Change<'w, P>>
    where
        'a: 'w,
    {
        let instance = &self.heap.instance;
        self.writers.into_iter().flatten().try_for_each(|&rank| instance.check_rank(rank))?;
        Ok(Change { terms: self, poll, what })
    }
}

struct Change<'a, P> {
    terms: Waiting<'a>,
    poll: P,
    what: &'a dyn fmt::Display,
}

impl<T, P: FnMut() -> Option<T>> Awaited for Change<'_, P> {
    type Output = T;

    #[inline]
    fn poll(&mut self) -> Option<T> {
        (self.poll)()
    }

    fn check(&mut self) -> Result<()> {
        match self.terms.writers {
            Some(writers) => self.terms.heap.instance.check_alive(writers.iter().copied()),
            None => self.terms.heap.check_ranks(),
        }
    }

    fn describe(&mut self) -> String {
        self.what.to_string()
    }
}
