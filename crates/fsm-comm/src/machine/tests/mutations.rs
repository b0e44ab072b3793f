//! Whatever a peer sends, the machine does not panic, reads only into its own memory, and ends all
//! that it starts.

use std::panic::catch_unwind;

use fastrand::Rng;

use super::*;
use crate::layout::Batch;
use crate::wire::Ask;
use crate::{ErrorKind, RegionRange};

const SEEDS: u64 = 2000;
const HEADER_BYTES: usize = 20;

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

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..bytes.len());
    match rng.u32(..8) {
        0 => bytes.truncate(at + 1),
        1 => *bytes = (0..rng.usize(1..100)).map(|_| rng.u8(..)).collect(),
        2 => bytes[at] ^= 1 << rng.u32(..8),
        3 | 4 => bytes[at] = rng.u8(..5),
        // A number of the body becomes an extreme one, in a message that is still well formed.
        _ if (HEADER_BYTES..bytes.len().saturating_sub(8)).contains(&at) => {
            let extreme = (u64::MAX >> rng.u32(..64)).wrapping_add(rng.u64(..2));
            bytes.splice(at..=at, postcard::to_stdvec(&extreme).unwrap());
            let body_bytes = (bytes.len() - HEADER_BYTES - 8) as u32;
            bytes[12..16].copy_from_slice(&body_bytes.to_le_bytes());
        }
        _ => bytes[at] = u8::MAX,
    }
}

/// Returns how many routes were followed after a mutation.
fn run(seed: u64) -> usize {
    let (mut rng, (mut script, mut messages)) = (Rng::with_seed(seed), busy());
    let (size, count, mut routes) = (layout().1, messages.len(), 0);
    messages.swap(rng.usize(..count), rng.usize(..count));
    for mut bytes in messages {
        let mutations = rng.u32(..6).saturating_sub(2);
        (0..mutations).for_each(|_| mutate(&mut bytes, &mut rng));
        script.say_bytes(&bytes);
        for (request, layers, mut route) in std::mem::take(&mut script.seen.fetches) {
            let mut batch = Batch::default();
            while route.next_batch(&mut batch) {
                assert_eq!(batch.destination_region, 0);
                for piece in &batch.pieces {
                    assert!(piece.local + piece.len <= size, "{piece:?}");
                    assert!(piece.remote.checked_add(piece.len).is_some(), "{piece:?}");
                }
            }
            script.call(|machine| machine.fetched(request, layers, None));
            routes += usize::from(mutations > 0);
        }
    }
    script.call(Machine::close);
    assert_eq!((script.machine.leftovers(), script.seen.leases.len()), (vec![], 2));
    routes
}

#[test]
fn no_message_panics_the_machine_or_its_routes() {
    let seeds = crate::simulation::setting("XLANE_TEST_SEEDS").unwrap_or(SEEDS);
    let routes = (0..seeds)
        .map(|seed| catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("in seed {seed}")));
    let routes: usize = routes.sum();
    assert!(routes as u64 >= seeds / 50, "only {routes} mutated messages led to a read");
}
