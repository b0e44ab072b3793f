use fsm_comm::{
    Access, CacheId, CacheSpec, ClusterId, Event, Fault, Key, LeaseEnd, LeaseTerms, LinkState,
    Options, Order, RegionRange, Remote, Role, View,
};
use xlane_tests::stand_in;

use crate::contents::Prompt;
use crate::workers::*;

everywhere!(
    pull_by_request_key,
    pull_a_prefix_twice,
    pull_blocks_of_other_layers,
    push_blocks_by_id,
    pull_and_push_slots,
    push_to_ranges,
    registered_regions_for_each_layer,
    copy_and_swap,
    switch_roles_and_link_again,
    reshard_two_ranks_to_one,
    reshard_one_rank_to_two,
);

fn pull_by_request_key(setting: Setting) {
    let prompt = Prompt::of(40);
    setting.pair(
        |prefill, partner| {
            let cache = prefill.cache(spec());
            Prompt::of(48).write(&cache, &[9, 2, 5]);
            let lease = prefill.offer(key(), cache.blocks([9, 2, 5]).tokens(0..40), LONG).unwrap();
            partner.meet();
            assert_eq!(lease.wait(LONG).unwrap().end, LeaseEnd::Released);
            prefill.assert_came_by(prefill.await_report().outcome.unwrap().path);
        },
        |decode, partner| {
            let cache = decode.cache(spec());
            partner.meet();
            decode.renew(PREFILL, &key(), LONG).unwrap();
            let pull =
                || decode.pull_blocks(Remote::key(PREFILL, key()), cache.blocks([1, 0, 7]), LONG);
            let receipt = pull().unwrap();
            assert_eq!(receipt.bytes, 40 * 4 * (512 + 128));
            decode.assert_came_by(receipt.path);
            assert_eq!(pull().unwrap_err().fault(), Some(Fault::Expired));
            prompt.assert_alone_in(&cache, &[1, 0, 7]);
        },
    );
}

fn pull_a_prefix_twice(setting: Setting) {
    let (prompt, prefix) = (Prompt::of(32), || Key::prefix(77, "model"));
    setting.pair(
        |prefill, partner| {
            let cache = prefill.cache(spec());
            prompt.write(&cache, &[3, 4]);
            let lease = prefill.offer(prefix(), cache.blocks([3, 4]), LONG).unwrap();
            partner.meet();
            partner.meet();
            assert_eq!(lease.withdraw().end, LeaseEnd::Withdrawn);
        },
        |decode, partner| {
            let cache = decode.cache(spec());
            partner.meet();
            for blocks in [[0, 1], [11, 6]] {
                decode
                    .pull_blocks(Remote::key(PREFILL, prefix()), cache.blocks(blocks), LONG)
                    .unwrap();
                prompt.assert_in(&cache, &blocks);
            }
            partner.meet();
        },
    );
}

fn pull_blocks_of_other_layers(setting: Setting) {
    setting.pair(
        |prefill, partner| {
            let cache = prefill.cache(spec());
            Prompt::of(32).write(&cache, &[8, 3]);
            cache.allow(Access::READ);
            partner.meet();
            partner.meet();
        },
        |decode, partner| {
            let cache = decode.cache(spec());
            partner.meet();
            let from = Remote::blocks(PREFILL, KV, [8, 3]).layers(2..4);
            decode.pull_blocks(from, cache.blocks([4, 5]).layers(1..3), LONG).unwrap();
            Prompt { layers: 1..3, first_layer: 2, ..Prompt::of(32) }
                .assert_alone_in(&cache, &[4, 5]);
            partner.meet();
        },
    );
}

fn push_blocks_by_id(setting: Setting) {
    setting.pair(
        |prefill, partner| {
            let cache = prefill.cache(spec());
            Prompt::of(32).write(&cache, &[8, 3]);
            partner.meet();
            let to = Remote::blocks(DECODE, KV, [10, 0]).layers(0..3);
            let receipt = prefill.push_blocks(cache.blocks([8, 3]).layers(1..4), to, LONG).unwrap();
            prefill.assert_came_by(receipt.path);
        },
        |decode, partner| {
            let cache = decode.cache(spec());
            cache.allow(Access::WRITE);
            partner.meet();
            let request = decode.await_event(|event| match event {
                Event::Accepted(request) => Some(request),
                Event::Link(_) => None,
                early => panic!("{early:?} came before the answer"),
            });
            assert_eq!(
                (request.cache, &*request.blocks, request.is_incoming()),
                (Some(KV), &[10, 0][..], true)
            );
            assert!(decode.await_report().outcome.is_ok());
            Prompt { layers: 0..3, first_layer: 1, ..Prompt::of(32) }
                .assert_alone_in(&cache, &[10, 0]);
        },
    );
}

fn pull_and_push_slots(setting: Setting) {
    let slots = |tokens| CacheSpec::slots(4, TENSORS, 3, tokens).order(Order::HeadMajor);
    let prompt = |tokens| Prompt { order: Order::HeadMajor, ..Prompt::of(tokens) };
    setting.pair(
        |prefill, partner| {
            let cache = prefill.cache(slots(64));
            prompt(64).write(&cache, &[2]);
            cache.allow(Access::READ);
            partner.meet();
            partner.meet();
            prefill
                .push_blocks(cache.slot(2).tokens(0..33), Remote::slot(DECODE, KV, 0), LONG)
                .unwrap();
            partner.meet();
        },
        |decode, partner| {
            let cache = decode.cache(slots(48));
            cache.allow(Access::WRITE);
            partner.meet();
            decode
                .pull_blocks(Remote::slot(PREFILL, KV, 2), cache.slot(1).tokens(0..20), LONG)
                .unwrap();
            prompt(20).assert_alone_in(&cache, &[1]);
            partner.meet();
            partner.meet();
            prompt(33).assert_in(&cache, &[0]);
        },
    );
}

fn push_to_ranges(setting: Setting) {
    // Two blocks of each tensor of one layer, in two regions.
    let ranges = || [RegionRange::new("keys", 100, 16384), RegionRange::new("values", 0, 5000)];
    setting.pair(
        |prefill, partner| {
            let cache = prefill.cache(spec());
            Prompt::of(32).write(&cache, &[8, 3]);
            partner.meet();
            prefill
                .push_blocks(
                    cache.blocks([8, 3]).layers(2..3),
                    Remote::ranges(DECODE, ranges()),
                    LONG,
                )
                .unwrap();
        },
        |decode, partner| {
            let alloc = |name| {
                decode.engine().alloc_on(&decode.device, name, 20_000, Access::empty()).unwrap()
            };
            let regions = ["keys", "values"].map(alloc);
            let _exposed =
                regions.each_ref().map(|region| decode.expose(region, Access::WRITE).unwrap());
            partner.meet();
            decode.await_report().outcome.unwrap();
            let shape = decode.cache(spec());
            for (tensor, (region, offset)) in regions.iter().zip([100, 0]).enumerate() {
                let blocks =
                    [0, 1].map(|position| Prompt::of(32).block(&shape, 2, tensor, Some(position)));
                let (mut expected, mut found) =
                    ([vec![0; offset], blocks.concat()].concat(), vec![1; 20_000]);
                expected.resize(20_000, 0);
                region.read_at(0, &mut found).unwrap();
                assert!(found == expected, "tensor {tensor} is wrong");
            }
        },
    );
}

fn registered_regions_for_each_layer(setting: Setting) {
    // In each layer's region, a block of values follows each block of keys.
    let register = |worker: &Worker| {
        let (keys, page) = (spec().block_bytes(0), spec().block_bytes(0) + spec().block_bytes(1));
        let alloc = |layer| {
            worker.engine().alloc_on(
                &worker.device,
                &format!("layer {layer}"),
                12 * page,
                Access::empty(),
            )
        };
        let regions = [0, 1, 2, 3].map(|layer| alloc(layer).unwrap());
        let views = regions.iter().flat_map(|region| {
            [0, keys].map(|offset| View::new(region, offset).block_stride(page))
        });
        (worker.register(KV, spec(), views).unwrap(), regions)
    };
    setting.pair(
        |prefill, partner| {
            let (cache, _regions) = register(prefill);
            Prompt::of(32).write(&cache, &[11, 0]);
            let lease = prefill.offer(key(), cache.blocks([11, 0]), LONG).unwrap();
            partner.meet();
            assert_eq!(lease.wait(LONG).unwrap().end, LeaseEnd::Released);
        },
        |decode, partner| {
            let (cache, _regions) = register(decode);
            partner.meet();
            decode.pull_blocks(Remote::key(PREFILL, key()), cache.blocks([6, 11]), LONG).unwrap();
            Prompt::of(32).assert_alone_in(&cache, &[6, 11]);
        },
    );
}

fn copy_and_swap(setting: Setting) {
    let prompt = Prompt::of(32);
    setting.pair(
        |prefill, partner| {
            let (cache, pinned) = (
                prefill.cache(spec()),
                prefill.alloc_pinned(&prefill.device, CacheId(1), spec()).unwrap(),
            );
            prompt.write(&cache, &[0, 1]);
            prefill.swap(&cache, &pinned, [(0, 9), (1, 4)], LONG).unwrap();
            Prompt::of(0).write(&cache, &[0, 1]);
            // Blocks that are swapped out can be offered from there.
            let lease = prefill.offer(key(), pinned.blocks([9, 4]), LONG).unwrap();
            partner.meet();
            lease.wait(LONG).unwrap();
            prefill.swap(&pinned, &cache, [(9, 6), (4, 7)], LONG).unwrap();
            prompt.assert_alone_in(&cache, &[6, 7]);
        },
        |decode, partner| {
            let (cache, host) = (
                decode.cache(spec()),
                decode.alloc(CacheId(1), CacheSpec::slots(4, TENSORS, 2, 50)).unwrap(),
            );
            partner.meet();
            decode.pull_blocks(Remote::key(PREFILL, key()), cache.blocks([2, 3]), LONG).unwrap();
            let beams = [cache.blocks([5, 4]), cache.blocks([0, 11]), host.slot(1)];
            decode.copy(cache.blocks([2, 3]), beams, LONG).unwrap();
            prompt.assert_in(&cache, &[5, 4]);
            prompt.assert_in(&cache, &[0, 11]);
            prompt.assert_alone_in(&host, &[1]);
        },
    );
}

fn switch_roles_and_link_again(setting: Setting) {
    setting.pair(
        |former_prefill, partner| {
            let cache = former_prefill.cache(spec());
            former_prefill.await_event(|event| {
                matches!(event, Event::Link(link) if link.state == LinkState::Destroyed)
                    .then_some(())
            });
            former_prefill.set_role(Role::Decoder);
            partner.meet();
            former_prefill.link(former_prefill.link_info(DECODE).unwrap().address, LONG).unwrap();
            former_prefill.check(DECODE, LONG).unwrap();
            former_prefill
                .pull_blocks(Remote::key(DECODE, key()), cache.blocks([1]), LONG)
                .unwrap();
            Prompt::of(16).assert_alone_in(&cache, &[1]);
        },
        |former_decode, partner| {
            let cache = former_decode.cache(spec());
            Prompt::of(16).write(&cache, &[5]);
            former_decode.unlink(PREFILL, LONG).unwrap();
            former_decode.set_role(Role::Mix);
            let lease = former_decode.offer(key(), cache.blocks([5]), LONG).unwrap();
            partner.meet();
            assert_eq!(lease.wait(LONG).unwrap().end, LeaseEnd::Released);
            assert_eq!(former_decode.link_info(PREFILL).unwrap().role, Some(Role::Decoder));
        },
    );
}

fn reshard_two_ranks_to_one(setting: Setting) {
    stand_in::isolated(|| {
        let ranks = [0, 1].map(|rank| {
            setting.spawn_worker(ClusterId(10 + u64::from(rank)), |prefill, partner| {
                let cache = prefill.cache(spec().shard(rank, 2));
                Prompt::of(40).write(&cache, &[rank, 7, 3]);
                partner.meet();
                let (from, to) = (cache.blocks([rank, 7, 3]), Remote::key(DECODE, key()));
                prefill.push_blocks(from, to, Options::new(LONG).reshard()).unwrap();
            })
        });
        let decode = setting.worker(DECODE, Role::Decoder);
        let partners = ranks.each_ref().map(|rank| decode.link_with(rank));
        let cache = decode.cache(CacheSpec::paged(4, TENSORS, 6, 24).order(Order::HeadMajor));
        let lease = decode.reserve(key(), cache.blocks([4, 1]).tokens(0..40), LONG).unwrap();
        partners[0].meet();
        decode.await_report().outcome.unwrap();
        assert!(!lease.has_ended(), "half of the heads are missing");
        partners[1].meet();
        assert_eq!(lease.wait(LONG).unwrap().end, LeaseEnd::Filled);
        Prompt { order: Order::HeadMajor, ..Prompt::of(40) }.assert_alone_in(&cache, &[4, 1]);
        partners.iter().for_each(Partner::meet);
        drop((lease, cache, decode));
        ranks.into_iter().for_each(|rank| rank.join());
    });
}

fn reshard_one_rank_to_two(setting: Setting) {
    stand_in::isolated(|| {
        let ranks = [0, 1].map(|rank| {
            setting.spawn_worker(ClusterId(10 + u64::from(rank)), |decode, partner| {
                decode.set_role(Role::Decoder);
                let cache = decode.cache(CacheSpec::paged(4, TENSORS, 9, 8).shard(rank, 2));
                partner.meet();
                let (from, into) = (Remote::key(PREFILL, key()), cache.blocks([8, rank, 4]));
                decode.pull_blocks(from, into, Options::new(LONG).reshard()).unwrap();
                Prompt::of(20).assert_alone_in(&cache, &[8, rank, 4]);
            })
        });
        let prefill = setting.worker(PREFILL, Role::Prompt);
        let partners = ranks.each_ref().map(|rank| prefill.link_with(rank));
        let cache = prefill.cache(spec());
        Prompt::of(32).write(&cache, &[6, 2]);
        let terms =
            LeaseTerms::new(LONG).readers(cache.spec().destinations(2).unwrap().len() as u32);
        let lease = prefill.offer(key(), cache.blocks([6, 2]).tokens(0..20), terms).unwrap();
        partners.iter().for_each(Partner::meet);
        assert_eq!(lease.wait(LONG).unwrap().end, LeaseEnd::Released);
        partners.iter().for_each(Partner::meet);
        drop((lease, cache, prefill));
        ranks.into_iter().for_each(|rank| rank.join());
    });
}
