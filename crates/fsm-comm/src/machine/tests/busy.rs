//! A machine for any bytes to be said to. It must not panic, must read only into its own memory, and
//! must end all that it starts.

use super::*;
use crate::layout::Batch;
use crate::wire::Ask;
use crate::{ErrorKind, RegionRange};

pub(crate) struct Busy(Script);

impl Busy {
    pub(crate) fn new() -> Self {
        Self(busy().0)
    }

    /// Returns how many routes the message has had it follow.
    pub(crate) fn hear(&mut self, message: &[u8]) -> usize {
        let (Self(script), size) = (self, layout().1);
        script.say_bytes(message);
        let fetches = std::mem::take(&mut script.seen.fetches);
        let routes = fetches.len();
        for (request, layers, mut route) in fetches {
            let mut batch = Batch::default();
            while route.next_batch(&mut batch) {
                assert_eq!(batch.destination_region, 0);
                for piece in &batch.pieces {
                    assert!(piece.local + piece.len <= size, "{piece:?}");
                    assert!(piece.remote.checked_add(piece.len).is_some(), "{piece:?}");
                }
            }
            script.call(|machine| machine.fetched(request, layers, None));
        }
        routes
    }

    pub(crate) fn close(mut self) {
        self.0.call(Machine::close);
        assert_eq!((self.0.machine.leftovers(), self.0.seen.leases.len()), (vec![], 2));
    }
}

/// What a [`Busy`] expects to hear, in order.
pub(crate) fn sound_messages() -> Vec<Vec<u8>> {
    busy().1
}

/// A machine that is in the middle of every kind of request, and sound messages for it.
fn busy() -> (Script, Vec<Vec<u8>>) {
    let mut script = Script::linked();
    script.machine.expose("pool", (), layout().1, Access::READ | Access::WRITE).unwrap();
    let [offered, reserved] = [Key::prefix("system", "model"), Key::request("chat")];
    script.lease(&offered, [2, 3], LeaseKind::Offer(None), MINUTE);
    script.lease(&reserved, [4, 5], LeaseKind::Reservation, MINUTE);
    let pull = script.start(Operation::Pull, [6, 7], false);
    let push = script.start(Operation::Push, [8, 9], false);

    let ranges = (0..4).map(|index| RegionRange::new("pool", index * 256, 256));
    let ranges = Target::Ranges(ranges.collect());
    let asks = |operation, target| {
        let mut request = request(operation, target);
        request.terms.reshard = true;
        request.window = Window { tokens: Some(0..8), layers: Some(0..2) };
        Body::Request(request)
    };
    let mut messages = vec![
        (pull, Body::Source(source(true))),
        (push, Body::Accept(span().extent)),
        (push, Body::End(Ok(None))),
        (Exchange::Ours(1), asks(Operation::Pull, BY_ID)),
        (Exchange::Ours(2), asks(Operation::Pull, Target::Key(offered.clone()))),
        (Exchange::Ours(3), asks(Operation::Pull, ranges.clone())),
        (Exchange::Ours(3), Body::End(Err(Error::new(ErrorKind::Cancelled, "no more")))),
    ];
    for (number, target) in (4..).zip([BY_ID, Target::Key(reserved.clone()), ranges]) {
        let steps = [asks(Operation::Push, target), Body::Source(source(false)), Body::Ready(0..2)];
        messages.extend(steps.map(|body| (Exchange::Ours(number), body)));
    }
    messages.extend([
        (Exchange::Ours(7), Body::Ask(Ask::Renew(offered))),
        (Exchange::Ours(8), Body::Ask(Ask::Release(reserved))),
        (Exchange::LINK, Body::Role(Role::Decoder)),
        (Exchange::LINK, Body::Hello(peers_card(1))),
        (Exchange::LINK, Body::Ask(Ask::Unlink { force: false })),
    ]);
    let encode = |(exchange, body)| wire::encode(exchange, &body, &[0, 1]);
    (script, messages.into_iter().map(encode).collect())
}
