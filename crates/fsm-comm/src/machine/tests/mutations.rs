//! A [`Busy`] machine hears sound messages that have been damaged at random.

use std::panic::catch_unwind;

use fastrand::Rng;

use super::busy::{Busy, sound_messages};

const SEEDS: u64 = 2000;
const HEADER_BYTES: usize = 20;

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
    let (mut rng, mut busy, mut messages) = (Rng::with_seed(seed), Busy::new(), sound_messages());
    let (count, mut routes) = (messages.len(), 0);
    messages.swap(rng.usize(..count), rng.usize(..count));
    for mut bytes in messages {
        let mutations = rng.u32(..6).saturating_sub(2);
        (0..mutations).for_each(|_| mutate(&mut bytes, &mut rng));
        routes += busy.hear(&bytes) * usize::from(mutations > 0);
    }
    busy.close();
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
