//! Layers that move while later ones are still to be computed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fsm_comm::{ErrorKind, LeaseEnd, Options, Priority, Remote};
use xlane_core::{Command, Deadline};

use crate::contents::Prompt;
use crate::workers::*;

everywhere!(each_layer_leaves_when_it_is_computed, a_pull_is_waited_for_by_layer);

fn each_layer_leaves_when_it_is_computed(setting: Setting) {
    // By a call, an event, a callback and a call again; and not in order.
    const TURNS: [u32; 4] = [1, 0, 3, 2];
    let prompt = Prompt::of(32);
    setting.pair(
        |prefill, partner| {
            let cache = prefill.cache(spec());
            let (stream, event) = (
                prefill.device.create_stream(Priority::Bulk).unwrap(),
                prefill.device.create_event().unwrap(),
            );
            let flag = Arc::new(AtomicBool::new(false));
            partner.meet();
            let (push, layers) = prefill
                .push_layers(cache.blocks([8, 3]), Remote::key(DECODE, key()), LONG)
                .unwrap();
            layers.after(0, event.clone()).unwrap();
            let seen = flag.clone();
            layers.when(3, move || Ok(seen.load(Ordering::Acquire))).unwrap();
            for layer in TURNS {
                partner.meet();
                prompt.layer(layer).write(&cache, &[8, 3]);
                match layer {
                    0 => drop(
                        stream
                            .submit(Command::record(event.clone()), Deadline::after(LONG))
                            .unwrap(),
                    ),
                    3 => flag.store(true, Ordering::Release),
                    _ => layers.computed(layer).unwrap(),
                }
            }
            prefill.assert_came_by(push.wait().unwrap().path);
        },
        |decode, partner| {
            let cache = decode.cache(spec());
            let lease = decode.reserve(key(), cache.blocks([0, 5]), LONG).unwrap();
            partner.meet();
            for layer in TURNS {
                let early = lease.wait_layer(layer, Duration::from_millis(2));
                assert_eq!(early.unwrap_err().kind(), ErrorKind::Timeout);
                partner.meet();
                lease.wait_layer(layer, LONG).unwrap();
                prompt.layer(layer).assert_in(&cache, &[0, 5]);
            }
            assert_eq!(lease.wait(LONG).unwrap().end, LeaseEnd::Filled);
            prompt.assert_alone_in(&cache, &[0, 5]);
        },
    );
}

fn a_pull_is_waited_for_by_layer(setting: Setting) {
    let prompt = Prompt::of(160);
    let blocks: Vec<u32> = (1..11).collect();
    setting.pair(
        |prefill, partner| {
            let cache = prefill.cache(spec());
            prompt.write(&cache, &blocks);
            let lease = prefill.offer(key(), cache.blocks(1..11), LONG).unwrap();
            partner.meet();
            assert_eq!(lease.wait(LONG).unwrap().end, LeaseEnd::Released);
        },
        |decode, partner| {
            let cache = decode.cache(spec());
            partner.meet();
            let options = Options::new(LONG).by_layer().priority(Priority::Urgent);
            let pull =
                decode.pull(Remote::key(PREFILL, key()), cache.blocks(1..11), options).unwrap();
            for layer in 0..4 {
                pull.wait_layer(layer, LONG).unwrap();
                prompt.layer(layer).assert_in(&cache, &blocks);
            }
            pull.wait().unwrap();
            let arrivals = decode
                .events
                .drain()
                .filter(|event| matches!(event, fsm_comm::Event::Layers { .. }));
            assert_eq!(arrivals.count(), 4);
        },
    );
}
