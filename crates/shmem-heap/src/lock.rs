//! A fair lock in one symmetric word, which a rank can die in or give up on at any point.
//!
//! Rank 0's copy of the word names the holder, and that alone excludes. Fairness is apart from it:
//! a waiter shows a ticket in its own copy, and does not try while a live rank shows an earlier
//! one. So there is no chain of waiters for a death or a timeout to break.

use std::sync::atomic::{Ordering, fence};

use xlane_core::{Error, ErrorKind, Rank, Result};

use crate::patience::Awaited;
use crate::{Atomic, Heap, Slice, Waiting, invalid};

const HOME: Rank = Rank(0);

/// Some bits of the word.
#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

/// At home: the holder's rank plus one, or 0.
const HOLDER: Field = Field { shift: 0, bits: 13 };
/// At home: how many ranks show a ticket. It spares a free lock the search for them.
const WAITERS: Field = Field { shift: 13, bits: 13 };
/// At home: the next ticket, which wraps.
const NEXT: Field = Field { shift: 26, bits: 18 };
/// On each rank: its ticket plus one, or 0.
const TICKET: Field = Field { shift: 44, bits: 19 };

impl Field {
    fn of(self, word: u64) -> u64 {
        (word >> self.shift) % (1 << self.bits)
    }

    fn set(self, word: u64, value: u64) -> u64 {
        word ^ ((self.of(word) ^ (value % (1 << self.bits))) << self.shift)
    }

    fn add(self, word: u64, amount: i64) -> u64 {
        self.set(word, self.of(word).wrapping_add_signed(amount))
    }
}

/// Applies `change` until it sticks, and gives the word before; or gives up when `change` does.
fn update(word: &Atomic<'_, u64>, change: impl Fn(u64) -> Option<u64>) -> Result<Option<u64>> {
    let mut seen = word.load()?;
    while let Some(changed) = change(seen) {
        match word.compare_swap(seen, changed)? {
            found if found == seen => return Ok(Some(seen)),
            found => seen = found,
        }
    }
    Ok(None)
}

struct Lock<'a> {
    heap: &'a Heap,
    word: Slice<'a, u64>,
    home: Atomic<'a, u64>,
    ticket: Option<u64>,
}

impl<'a> Lock<'a> {
    fn new(heap: &'a Heap, word: Slice<'a, u64>) -> Result<Self> {
        Ok(Self { heap, word, home: heap.atomic(word, HOME)?, ticket: None })
    }

    fn copy_on(&self, rank: Rank) -> Atomic<'a, u64> {
        self.heap.atomic(self.word, rank).expect("every rank has the word that rank 0 has")
    }

    fn holder(&self) -> Result<Option<Rank>> {
        Ok(HOLDER.of(self.home.load()?).checked_sub(1).map(|rank| Rank(rank as u32)))
    }

    fn hand_over(&self, from: Option<Rank>, to: Option<Rank>) -> Result<bool> {
        let [from, to] = [from, to].map(|rank| rank.map_or(0, |rank| u64::from(rank.0) + 1));
        let change = |word| (HOLDER.of(word) == from).then(|| HOLDER.set(word, to));
        Ok(update(&self.home, change)?.is_some())
    }

    /// The live ranks that show a ticket, with it. One that cannot be asked is passed by.
    fn waiters(&self) -> Result<impl Iterator<Item = (Rank, u64)>> {
        let instance = &self.heap.instance;
        let any = WAITERS.of(self.home.load()?) > 0;
        let ticket =
            |rank| Some((rank, TICKET.of(self.copy_on(rank).load().ok()?).checked_sub(1)?));
        let shown = instance.everyone().take_while(move |_| any).filter_map(ticket);
        Ok(shown.filter(|&(rank, _)| instance.fate(rank).is_none()))
    }

    fn try_acquire(&self) -> Result<bool> {
        let tickets = 1 << NEXT.bits;
        let is_ahead = |(rank, theirs): (Rank, u64)| match self.ticket {
            // Ties, which only a wrap can make, go to the lower rank.
            Some(ours) if ours == theirs => rank < self.heap.rank(),
            Some(ours) => ours.wrapping_sub(theirs) % tickets < tickets / 2,
            None => true,
        };
        Ok(self.holder()?.is_none()
            && !self.waiters()?.any(is_ahead)
            && self.hand_over(None, Some(self.heap.rank()))?)
    }

    /// Joins the queue, unless another thread of this rank is in it.
    fn queue(&mut self) -> Result<()> {
        let own = self.copy_on(self.heap.rank());
        if TICKET.of(own.load()?) != 0 {
            return Ok(());
        }
        let drawn = update(&self.home, |word| Some(WAITERS.add(NEXT.add(word, 1), 1)))?;
        let ticket = drawn.map_or(0, |word| NEXT.of(word));
        match update(&own, |word| (TICKET.of(word) == 0).then(|| TICKET.set(word, ticket + 1)))? {
            Some(_) => self.ticket = Some(ticket),
            None => drop(update(&self.home, |word| Some(WAITERS.add(word, -1)))?),
        }
        Ok(())
    }

    fn leave_queue(&self) -> Result<()> {
        update(&self.copy_on(self.heap.rank()), |word| Some(TICKET.set(word, 0)))?;
        update(&self.home, |word| Some(WAITERS.add(word, -1)))?;
        if self.holder()?.is_none() { self.wake_waiters() } else { Ok(()) }
    }

    fn wake_waiters(&self) -> Result<()> {
        fence(Ordering::SeqCst);
        // Any update rings a rank's bell, wherever it is. One that cannot be woken is gone.
        self.waiters()?.for_each(|(rank, _)| drop(self.copy_on(rank).fetch_or(0)));
        Ok(())
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // This fails only if the home is gone, and the lock with it.
        let _ = self.ticket.map(|_| self.leave_queue());
    }
}

impl Awaited for Lock<'_> {
    type Output = Result<()>;

    fn poll(&mut self) -> Option<Result<()>> {
        match self.try_acquire() {
            Ok(false) if self.ticket.is_some() => None,
            Ok(false) => self.queue().err().map(Err),
            outcome => Some(outcome.map(drop)),
        }
    }

    fn check(&mut self) -> Result<()> {
        let Some(holder) = self.holder()? else { return Ok(()) };
        let instance = &self.heap.instance;
        if holder.0 >= instance.ranks {
            return Err(invalid("this word is not a lock: it must start as 0 on every rank"));
        }
        match instance.check_alive([holder].into_iter()) {
            // It may have let go just before it went.
            Err(lost) if self.holder()? == Some(holder) => {
                Err(lost.context(format_args!("rank {holder} holds the lock")))
            }
            _ => Ok(()),
        }
    }

    fn describe(&mut self) -> String {
        let holder = self.holder().ok().flatten();
        holder.map_or("a lock".into(), |rank| format!("a lock that rank {rank} holds"))
    }
}

impl<'a> Waiting<'a> {
    /// See [`Heap::lock`]. Only the holder is waited for.
    pub fn lock(self, word: impl Into<Slice<'a, u64>>) -> Result<()> {
        let (instance, lock) = (&self.heap.instance, Lock::new(self.heap, word.into())?);
        instance.patience.wait(&instance.desk().data_bell.0, self.timeout, lock)?
    }
}

impl Heap {
    /// Takes the lock in `word`, which starts as 0 on every rank and is used for nothing else.
    /// Ranks get it in the order in which they asked.
    ///
    /// If its holder is gone, the error names it, and the lock stays held: see
    /// [`recover_lock`](Self::recover_lock).
    pub fn lock<'a>(&'a self, word: impl Into<Slice<'a, u64>>) -> Result<()> {
        self.waiting().lock(word)
    }

    /// Takes the lock if that needs no waiting, and says whether it did.
    pub fn try_lock<'a>(&'a self, word: impl Into<Slice<'a, u64>>) -> Result<bool> {
        let mut lock = Lock::new(self, word.into())?;
        if lock.try_acquire()? { Ok(true) } else { lock.check().map(|()| false) }
    }

    /// [Completes](Self::quiet) this thread's operations, and lets go of the lock.
    pub fn unlock<'a>(&'a self, word: impl Into<Slice<'a, u64>>) -> Result<()> {
        let lock = Lock::new(self, word.into())?;
        self.quiet()?;
        if !lock.hand_over(Some(self.rank()), None)? {
            let message = format_args!("rank {} does not hold this lock", self.rank());
            return Err(Error::new(ErrorKind::PermissionDenied, message));
        }
        lock.wake_waiters()
    }

    /// Takes the lock over if its holder is gone, and says whether it did. Of several ranks that
    /// try, one does. What the lock guards may be half changed.
    pub fn recover_lock<'a>(&'a self, word: impl Into<Slice<'a, u64>>) -> Result<bool> {
        let lock = Lock::new(self, word.into())?;
        let is_gone = |&rank: &Rank| rank.0 < self.ranks() && self.instance.fate(rank).is_some();
        let lost = lock.holder()?.filter(is_gone);
        Ok(lost.is_some() && lock.hand_over(lost, Some(self.rank()))?)
    }
}
