//! Peers that die, freeze, restart and take their blocks back.

use std::time::Duration;

use fsm_comm::{CacheSpec, ErrorKind, Event, Fault, Key, LeaseEnd, LinkState, Remote, Role};
use xlane_tests::stand_in;

use crate::contents::Prompt;
use crate::workers::*;

everywhere!(
    a_killed_sender_fails_its_reservation_and_can_come_back,
    a_frozen_reader_does_not_keep_blocks,
    a_withdrawn_offer_is_never_mixed_with_new_contents,
);

fn a_killed_sender_fails_its_reservation_and_can_come_back(setting: Setting) {
    let prompt = Prompt::of(16);
    stand_in::isolated(|| {
        let [first, second] = [("first life", 2), ("second life", 4)].map(|(name, computed)| {
            setting.spawn(name, PREFILL, |prefill, partner| {
                let cache = prefill.cache(spec());
                prompt.write(&cache, &[3]);
                partner.meet();
                let (push, layers) = prefill
                    .push_layers(cache.blocks([3]), Remote::key(DECODE, key()), LONG)
                    .unwrap();
                (0..computed).for_each(|layer| layers.computed(layer).unwrap());
                push.wait().unwrap();
            })
        });
        let decode = setting.worker(DECODE, Role::Decoder);
        let cache = decode.cache(spec());
        let lease = decode.reserve(key(), cache.blocks([9]), LONG).unwrap();
        decode.link_with(&first).meet();
        (0..2).for_each(|layer| lease.wait_layer(layer, LONG).unwrap());
        first.kill();

        let report = lease.wait(LONG).unwrap();
        assert!(
            matches!(&report.end, LeaseEnd::Failed(error) if error.kind() == ErrorKind::Disconnected),
            "{report:?}"
        );
        assert_eq!(report.untrusted_blocks(), [9]);
        decode.await_event(|event| {
            matches!(event, Event::Link(link) if link.state == LinkState::Error).then_some(())
        });
        assert_eq!(decode.check(PREFILL, LONG).unwrap_err().kind(), ErrorKind::Disconnected);

        let lease = decode.reserve(key(), cache.blocks([9]), LONG).unwrap();
        let partner = decode.link_with(&second);
        partner.meet();
        assert_eq!(lease.wait(LONG).unwrap().end, LeaseEnd::Filled);
        prompt.assert_alone_in(&cache, &[9]);
        partner.meet();
        second.join();
        assert_eq!(decode.force_unlink(PREFILL), Ok(()));
        assert_eq!(decode.link_info(PREFILL).unwrap().state, LinkState::Destroyed);
    });
}

fn a_frozen_reader_does_not_keep_blocks(setting: Setting) {
    stand_in::isolated(|| {
        let reader = setting.spawn_worker(DECODE, |decode, partner| {
            decode.set_role(Role::Decoder);
            let cache = decode.cache(spec());
            let lease = decode.reserve(key(), cache.blocks([9]), LONG).unwrap();
            partner.meet();
            let report = lease.wait(LONG).unwrap();
            assert_eq!(report.untrusted_blocks(), [9], "{report:?}");
        });
        let prefill = setting.worker(PREFILL, Role::Prompt);
        let (partner, cache) = (prefill.link_with(&reader), prefill.cache(spec()));
        partner.meet();
        let (push, layers) =
            prefill.push_layers(cache.blocks([3]), Remote::key(DECODE, key()), LONG).unwrap();
        // Answers come in order, so the push has been accepted by then.
        prefill.check(DECODE, LONG).unwrap();
        reader.freeze();
        assert_eq!(
            prefill.check(DECODE, Duration::from_millis(20)).unwrap_err().kind(),
            ErrorKind::Timeout
        );
        (0..4).for_each(|layer| layers.computed(layer).unwrap());
        push.cancel();
        assert!(push.is_finished());
        assert_eq!(push.wait().unwrap_err().kind(), ErrorKind::Unconfirmed);

        // The reader wakes to find every layer announced, and other contents in the block.
        Prompt::of(16).write(&cache, &[3]);
        reader.resume();
        partner.meet();
        drop((layers, cache, prefill));
        reader.join();
    });
}

/// The owner takes its blocks back and overwrites them as soon as a pull is accepted, or a little
/// later. Whichever wins, a pull that succeeds has only the first contents.
fn a_withdrawn_offer_is_never_mixed_with_new_contents(setting: Setting) {
    const ROUNDS: u64 = 12;
    let spec = || CacheSpec::paged(4, TENSORS, 2, 512);
    let prompt = |seed| Prompt { seed, ..Prompt::of(1024) };
    setting.pair(
        |prefill, partner| {
            let cache = prefill.cache(spec());
            let spoil = vec![0xFF; cache.spec().block_bytes(1) as usize];
            for round in 0..ROUNDS {
                prompt(round).write(&cache, &[0, 1]);
                let lease = prefill.offer(Key::request(round), cache.blocks([0, 1]), LONG).unwrap();
                partner.meet();
                prefill.await_event(|event| matches!(event, Event::Accepted(_)).then_some(()));
                let _ = lease.wait(Duration::from_micros(round * round * 20));
                lease.withdraw();
                cache.write_block(3, 1, 1, &spoil).unwrap();
            }
        },
        |decode, partner| {
            let cache = decode.cache(spec());
            for round in 0..ROUNDS {
                partner.meet();
                let report = decode
                    .pull(Remote::key(PREFILL, Key::request(round)), cache.blocks([1, 0]), LONG)
                    .unwrap()
                    .report();
                match &report.outcome {
                    Ok(_) => prompt(round).assert_in(&cache, &[1, 0]),
                    Err(error) => {
                        assert!(
                            error.fault() == Some(Fault::Expired)
                                || error.kind() == ErrorKind::Revoked,
                            "{error}"
                        );
                        assert_eq!(report.untrusted_blocks(), [1, 0]);
                    }
                }
            }
        },
    );
}
