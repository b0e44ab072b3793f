//! Once a transfer has ended for its destination's owner, nothing more lands there. A source that
//! has been reused is never delivered as good data.

mod closing;
mod ending;
mod later_writes;

use crate::support::*;

/// Has the destination's owner reuse its memory, lets `stragglers` loose, and asserts that the
/// memory stays as it was left.
#[track_caller]
fn assert_nothing_lands(pair: &Pair, stragglers: impl FnOnce()) {
    pair.destination.fill(Reused);
    stragglers();
    linger();
    assert!(!pair.destination.contains(Sent), "bytes landed late");
    pair.destination.assert_has(Reused, &layout::whole());
}
