//! Revoking a grant under a reader that its owner can neither see nor wait for.
//!
//! A word holds the grant's generation while it is live, and 0 after. The owner revokes and only
//! then reuses the memory; the reader copies and only then checks. So a reader that copied even
//! one reused byte finds the grant revoked.

use super::sync::{AtomicU64, Ordering, fence};

/// Ends the grant, and says whether this call was the one that did.
pub(crate) fn revoke(word: &AtomicU64, generation: u64) -> bool {
    let ended = word.compare_exchange(generation, 0, Ordering::Relaxed, Ordering::Relaxed);
    // Pairs with the fence in `guarded`. It is a full one to hold back streaming stores too.
    fence(Ordering::SeqCst);
    ended.is_ok()
}

/// Runs `copy` between two runs of `check`, which makes relaxed loads of the grants' words.
pub(crate) fn guarded<T, E>(
    check: impl Fn() -> Result<(), E>,
    copy: impl FnOnce() -> T,
) -> Result<T, E> {
    check()?;
    let copied = copy();
    fence(Ordering::Acquire);
    check().map(|()| copied)
}
