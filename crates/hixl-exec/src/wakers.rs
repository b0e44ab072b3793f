//! Wakers are foreign code, and may call back into the engine or drop it. So one that falls due
//! while this thread holds a link's locks is kept until they are released.

use std::cell::RefCell;
use std::task::Waker;

thread_local! {
    /// `Some` inside `holding_back`.
    static HELD_BACK: RefCell<Option<Vec<Waker>>> = const { RefCell::new(None) };
}

pub(crate) fn wake(waker: Waker) {
    let mut waker = Some(waker);
    // This fails only while the thread exits, and then nothing is held back.
    let _ =
        HELD_BACK.try_with(|held| held.borrow_mut().as_mut().map(|held| held.extend(waker.take())));
    waker.into_iter().for_each(Waker::wake);
}

/// Runs `action`, and only then the wakers that fell due in it.
pub(crate) fn holding_back<T>(action: impl FnOnce() -> T) -> T {
    let outer = HELD_BACK.try_with(|held| held.replace(Some(Vec::new()))).ok().flatten();
    let result = action();
    let due = HELD_BACK.try_with(|held| held.replace(outer)).ok().flatten();
    due.into_iter().flatten().for_each(wake);
    result
}
