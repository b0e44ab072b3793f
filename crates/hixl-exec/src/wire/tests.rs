//! Seeded property tests of the decoders, and of an engine whose peer is honest but not correct.

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;
use crate::{Engine, Piece, Secret};

const LONG: Duration = Duration::from_secs(60);

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(7), ..Default::default() }
}

/// Small numbers meet the checks' edges, and the others overflow.
fn number() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 0..40u64, 1 => (0..40u64).prop_map(|n| u64::MAX - n), 1 => any::<u64>()]
}

/// An encoded frame of any kind. Requests mostly name `key`, so that they get past admission.
fn frame(key: Key) -> impl Strategy<Value = Vec<u8>> {
    let ranges = prop::collection::vec([number(), number(), number()], 0..3);
    let bytes = prop::collection::vec(any::<u8>(), 0..40);
    (0..29u8, 0..6u64, [number(), number(), number()], ranges, bytes, any::<[bool; 3]>()).prop_map(
        move |(kind, id, [a, b, c], ranges, bytes, [x, y, z])| {
            let (pieces, ranges, bytes) = (ranges.len() as u32, ranges.as_bytes(), &bytes[..]);
            let pieces = if x && y { a as u32 } else { pieces };
            let priority = if z { Priority::Urgent } else { Priority::Bulk };
            let head = Head { id: id * 2, priority, key, pieces, ranges };
            let other = Key { slot: b as u32, generation: c };
            let home = [Home::Caller, Home::Pool(b), Home::Device(other)][id as usize % 3];
            let place = Place { address: a, offset: c, home };
            let source = Source { place, size: b, region: other, write: other };
            let refusal = || Error::new(ErrorKind::Io, "no");
            let frame = match kind {
                0 => Frame::Lookup { id, name: "kv" },
                1 => Frame::Redeem { id, key: other },
                2 => Frame::Found { id, offer: Err(refusal()) },
                3 => Frame::More { id, ranges: if x { ranges } else { bytes } },
                4 => Frame::Go { id },
                5 => Frame::Data { id, bytes },
                6 => Frame::Notify { id, payload: x.then_some(bytes) },
                7 => Frame::Answer { id, verdict: x.then_some(Path::Tcp).ok_or_else(refusal) },
                8 => Frame::Abort { id: id * 2 },
                9 => Frame::Fence { link: a.into(), id: x.then_some(id) },
                10 => Frame::Message { tag: a as u8, payload: bytes },
                11 => Frame::Credit { queue: Queue::Channel(a as u8), bytes: b },
                12 => Frame::Unshare { pool: a },
                13 => {
                    let (backend, importer) = ("ascend", Importer(a));
                    Frame::Borrow(Borrow { region: key, pledge: other, backend, importer })
                }
                14 => {
                    let export = x.then(|| bytes.to_vec()).ok_or_else(refusal);
                    Frame::Lent { region: other, pledge: other, export }
                }
                15 => Frame::Recall { region: other },
                16 => Frame::Serving { epoch: a, server: x.then_some(bytes) },
                17 => Frame::Lost { epoch: a },
                18 => Frame::Expose { id, address: a, key: bytes },
                19 => Frame::Taken { id },
                20 => Frame::Vouch { id, verdict: x.then_some(()).ok_or_else(refusal) },
                21 => Frame::Sample { id },
                22..25 => Frame::Read { head, inline: x },
                _ => Frame::Write {
                    head,
                    source,
                    inline: x.then_some(bytes),
                    notification: z.then_some(bytes),
                },
            };
            let mut encoded = Vec::new();
            frame.encode(&mut encoded);
            assert_eq!(
                (Frame::needed(&encoded), Frame::decode(&encoded)),
                (Ok(encoded.len()), Ok(frame))
            );
            encoded
        },
    )
}

const ANY_KEY: Key = Key { slot: 1, generation: 2 };

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn a_frame_that_is_cut_short_is_an_error(frame in frame(ANY_KEY), cut: prop::sample::Index) {
        let kept = &frame[..cut.index(frame.len())];
        prop_assert!(Frame::needed(kept)? > kept.len());
        prop_assert_eq!(Frame::decode(kept).map_err(|why| why.kind()), Err(ErrorKind::Protocol));
    }

    #[test]
    fn a_damaged_frame_is_an_error_or_another_frame(
        mut frame in frame(ANY_KEY), at: prop::sample::Index, byte: u8,
    ) {
        *at.get_mut(&mut frame) = byte;
        prop_assert!(Frame::needed(&frame).unwrap_or(0) as u64 <= 4 + FRAME_BYTES.max());
        if let Ok(decoded) = Frame::decode(&frame) {
            let mut again = Vec::new();
            decoded.encode(&mut again);
            prop_assert_eq!(Frame::decode(&again), Ok(decoded));
        }
    }

    #[test]
    fn a_ticket_survives_whole_and_is_refused_in_part(
        life: u128, [address, size, from, to] in [number(), number(), number(), number()],
        cut: prop::sample::Index,
    ) {
        let granted = Some([from..to, 50..60].into_iter().collect());
        let bounds = Bounds { label: "a grant".into(), size, granted };
        let place = Place { address, offset: from, home: Home::Device(ANY_KEY) };
        let offer = Offer { life, key: ANY_KEY, access: Access::READ, place, bounds };
        let ticket = offer.to_ticket();
        prop_assert!(Offer::from_ticket(&ticket[..cut.index(ticket.len())]).is_err());
        prop_assert_eq!(Offer::from_ticket(&ticket), Ok(offer));
    }
}

#[test]
fn nonsense_from_a_peer_stays_inside_its_grant_and_harms_no_other_link() {
    for transport in [Transport::Shm, Transport::Tcp] {
        let settings = Engine::builder().secret(Secret::new("wire").unwrap()).transport(transport);
        let (ours, theirs) = (settings.clone().build().unwrap(), settings.build().unwrap());
        let memory = theirs.register("memory", [9u8; 96], Access::READ).unwrap();
        let open = memory.view("kv", 32..64, Access::READ_WRITE).unwrap();
        let seen = ours.register("seen", [0u8; 64], Access::empty()).unwrap();
        let witness = ours.connect(theirs.address(), LONG).unwrap();
        let remote = witness.region("memory", LONG).unwrap();

        let frames = prop::collection::vec(frame(open.node.key()), 1..12);
        let outcome = TestRunner::new(config(150)).run(&frames, |frames| {
            let faulty = ours.connect(theirs.address(), LONG)?;
            frames.iter().for_each(|frame| faulty.link.send(&Frame::decode(frame).unwrap()));
            faulty.disconnect(LONG)?;

            let around = [0, 1].map(|side| Piece { local: 32 * side, remote: 64 * side, len: 32 });
            witness.read(&seen, &remote, &around, LONG)?;
            witness.region("kv", LONG)?;
            let mut bytes = [0; 64];
            seen.read_at(0, &mut bytes)?;
            prop_assert_eq!(bytes, [9; 64]);
            Ok(())
        });
        outcome.unwrap();
    }
}
