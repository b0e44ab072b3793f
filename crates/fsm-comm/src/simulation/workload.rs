//! The transfers that users set up between them.

use std::time::Duration;

use super::memory::{HEADS, LAYERS, Part, PlotId};
use super::tally::Case;
use super::users::Job;
use super::world::{NodeId, World, id};
use crate::machine::LeaseKind;
use crate::wire::Ask;
use crate::{Key, Operation, RequestId};

const MOST_TOKENS: u32 = 8;
/// The places of a node's caches: the one with all heads, and those with one each.
const WHOLE: usize = 0;
const HALVES: [usize; 2] = [1, 2];

/// One sequence's tokens, and what they hold.
#[derive(Clone, Copy)]
struct Story {
    number: u32,
    tokens: u32,
}

impl World {
    pub(super) fn link_everyone(&mut self) {
        let upwards = self.rng.bool();
        for (node, peer) in self.pairs() {
            // Either end may be the one to dial, and sometimes both are.
            if (node < peer) == upwards || self.one_in(3) {
                self.plan(node, Duration::ZERO, move |world| world.link(node, peer));
            }
        }
    }

    pub(super) fn plan_work(&mut self, period: Duration) {
        for _ in 0..self.rng.u32(20..60) {
            let (node, wait) = (self.any_node(), period.mul_f32(self.rng.f32()));
            self.plan(node, wait, move |world| {
                let peer = world.other_than(node);
                match world.rng.u32(..8) {
                    0 | 1 => world.offer_a_request(node, peer),
                    2 => world.offer_a_prefix(node),
                    3 | 4 => world.reserve(node, peer),
                    5 => world.move_by_id(Operation::Pull, node, peer),
                    _ => world.move_by_id(Operation::Push, node, peer),
                };
            });
        }
    }

    pub(super) fn transfer_every_way(&mut self, from: NodeId, to: NodeId) {
        type Work = fn(&mut World, NodeId, NodeId) -> Option<()>;
        let works: [(NodeId, Work); 4] = [
            (from, |world, from, to| world.offer_a_request(from, to)),
            (to, |world, from, to| world.reserve(to, from)),
            (to, |world, from, to| world.move_by_id(Operation::Pull, to, from)),
            (from, |world, from, to| world.move_by_id(Operation::Push, from, to)),
        ];
        for (node, work) in works {
            self.plan(node, Duration::ZERO, move |world| {
                require!(
                    work(world, from, to).is_some(),
                    Progress,
                    "node {node} has no free blocks"
                );
            });
        }
    }

    fn offer_a_request(&mut self, owner: NodeId, reader: NodeId) -> Option<()> {
        let (story, cache) = (self.story(), self.any_cache());
        let (key, plot) = (Key::request(story.number), self.compute(owner, cache, story)?);
        let mut readers = vec![reader];
        if !self.calm && self.one_in(3) {
            readers.push(self.other_than(owner));
        }
        self.lease(owner, &key, plot, story.number, LeaseKind::Offer(Some(readers.len() as u32)));
        for reader in readers {
            self.plan_a_pull(reader, owner, &key, plot, cache, story);
        }
        self.memory.release(plot);
        Some(())
    }

    /// Two leases share its blocks.
    fn offer_a_prefix(&mut self, owner: NodeId) -> Option<()> {
        let (story, cache) = (self.story(), self.any_cache());
        let plot = self.compute(owner, cache, story)?;
        for model in ["base", "tuned"] {
            let key = Key::prefix(story.number, model);
            self.lease(owner, &key, plot, story.number, LeaseKind::Offer(None));
            for _ in 0..self.rng.u32(..3) {
                let reader = self.other_than(owner);
                self.plan_a_pull(reader, owner, &key, plot, cache, story);
            }
        }
        self.memory.release(plot);
        Some(())
    }

    fn plan_a_pull(
        &mut self,
        reader: NodeId,
        owner: NodeId,
        key: &Key,
        offered: PlotId,
        cache: usize,
        story: Story,
    ) {
        let key = key.clone();
        self.plan_a_use(reader, owner, key.clone(), move |world| {
            let cache = world.cache_with_heads_of(cache);
            let local = world.allocate(reader, cache, story)?;
            let mut job = world.job(Operation::Pull, (reader, local), (owner, offered), story);
            job.key = Some(key);
            if world.one_in(4) {
                job.part.layers = world.rng.u32(..LAYERS)..LAYERS;
            }
            world.launch(job);
            Some(())
        });
    }

    /// One sender fills it, or two share the heads, the layers or the tokens, or both bring all.
    fn reserve(&mut self, owner: NodeId, first_sender: NodeId) -> Option<()> {
        let story = self.story();
        let (key, plot) = (Key::request(story.number), self.allocate(owner, WHOLE, story)?);
        self.lease(owner, &key, plot, story.number, LeaseKind::Reservation);
        self.memory.release(plot);

        let (all, split) = (self.memory.whole(plot), self.rng.u32(..=story.tokens));
        let layers = |layers| (WHOLE, Part { layers, ..all.clone() });
        let tokens = |tokens| (WHOLE, Part { tokens, ..all.clone() });
        let head =
            |head: u32| (HALVES[head as usize], Part { heads: head..head + 1, ..all.clone() });
        let (shares, overlaps) = match self.rng.u32(..if self.calm { 4 } else { 6 }) {
            0 | 1 => (vec![layers(0..LAYERS)], false),
            2 => ((0..HEADS).map(head).collect(), false),
            3 => (vec![layers(0..1), layers(1..LAYERS)], false),
            4 => (vec![tokens(0..split), tokens(split..story.tokens)], false),
            _ => (vec![layers(0..LAYERS); 2], true),
        };
        let senders = [first_sender, if self.calm { first_sender } else { self.other_than(owner) }];
        for ((cache, part), sender) in shares.into_iter().zip(senders) {
            let key = key.clone();
            self.plan_a_use(sender, owner, key.clone(), move |world| {
                let local = world.allocate(sender, cache, story)?;
                let job = world.job(Operation::Push, (sender, local), (owner, plot), story);
                world.launch(Job { key: Some(key), part, overlaps, ..job });
                Some(())
            });
        }
        Some(())
    }

    /// A `user` hears of a lease after a while. It may renew it, or release it and not use it.
    fn plan_a_use(
        &mut self,
        user: NodeId,
        owner: NodeId,
        key: Key,
        work: impl FnOnce(&mut Self) -> Option<()> + 'static,
    ) {
        let wait = self.up_to_millis(50);
        self.plan(user, wait, move |world| {
            let (name, ask) = match world.rng.u32(..10) {
                0 if !world.calm => ("release", Ask::Release(key)),
                1 if !world.calm => ("renew", Ask::Renew(key)),
                _ => ("check", Ask::Check),
            };
            let gives_up = matches!(ask, Ask::Release(_)) && world.rng.bool();
            if ask != Ask::Check || world.one_in(10) {
                world.call(user, name, owner, |node, time| node.machine.ask(id(owner), ask, time));
            }
            if !gives_up {
                work(world);
            }
        });
    }

    fn move_by_id(&mut self, operation: Operation, asker: NodeId, owner: NodeId) -> Option<()> {
        let (story, theirs) = (self.story(), self.any_cache());
        let ours = self.cache_with_heads_of(theirs);
        let remote = match operation {
            Operation::Pull => self.compute(owner, theirs, story)?,
            Operation::Push => self.allocate(owner, theirs, story)?,
        };
        let started = self.allocate(asker, ours, story).map(|local| {
            let job = self.job(operation, (asker, local), (owner, remote), story);
            self.launch(job);
        });
        self.memory.release(remote);
        started
    }

    /// Follows a failed push with other contents, if the owner still keeps the blocks.
    pub(super) fn push_again(&mut self, failed: &Job) {
        let &Job { operation, asker, owner, remote, attempt, .. } = failed;
        if operation != Operation::Push || attempt >= 2 || self.memory.plots[remote].claims == 0 {
            return;
        }
        let story = Story { tokens: self.memory.plots[remote].tokens, ..self.story() };
        if let Some(local) = self.allocate(asker, WHOLE, story) {
            self.tally.count(Case::PushedAgain);
            let job = self.job(operation, (asker, local), (owner, remote), story);
            self.launch(Job { attempt: attempt + 1, ..job });
        }
    }

    /// Starts a job and computes what it pushes. Only the request claims its blocks after that.
    fn launch(&mut self, job: Job) {
        let Job { operation, asker, local, story, layered, .. } = job;
        if operation == Operation::Push && !layered {
            self.memory.write(local, story, 0..LAYERS);
        }
        if let Some(request) = self.start(job).filter(|_| layered) {
            let mut layers: Vec<_> = (0..LAYERS).collect();
            self.rng.shuffle(&mut layers);
            self.compute_layers(asker, request, local, story, layers);
        }
        self.memory.release(local);
    }

    fn compute_layers(
        &mut self,
        node: NodeId,
        request: RequestId,
        plot: PlotId,
        story: u32,
        mut layers: Vec<u32>,
    ) {
        let wait = self.up_to_millis(10);
        self.later(node, wait, move |world| {
            let gives_up = !world.calm && world.one_in(20);
            let Some(layer) = layers.pop().filter(|_| !gives_up) else {
                return world.machine(node).stop_computing(request);
            };
            trace!(world, node, "computes layer {layer} of {request:?}");
            if world.nodes[node].books.requests.contains_key(&request) {
                world.memory.write(plot, story, layer..layer + 1);
            }
            world.machine(node).computed(request, layer);
            world.compute_layers(node, request, plot, story, layers);
        });
    }

    /// All that two plots have in common, by id.
    fn job(
        &mut self,
        operation: Operation,
        (asker, local): (NodeId, PlotId),
        (owner, remote): (NodeId, PlotId),
        story: Story,
    ) -> Job {
        let (ours, theirs) = (self.memory.whole(local), self.memory.whole(remote).heads);
        let heads = ours.heads.start.max(theirs.start)..ours.heads.end.min(theirs.end);
        Job {
            operation,
            asker,
            owner,
            local,
            remote,
            key: None,
            story: story.number,
            part: Part { heads, ..ours },
            layered: operation == Operation::Push && self.rng.bool(),
            attempt: 0,
            overlaps: false,
        }
    }

    fn story(&mut self) -> Story {
        Story { number: self.number() as u32, tokens: self.rng.u32(1..=MOST_TOKENS) }
    }

    fn any_cache(&mut self) -> usize {
        if self.rng.bool() { WHOLE } else { HALVES[self.rng.usize(..HALVES.len())] }
    }

    fn cache_with_heads_of(&mut self, cache: usize) -> usize {
        match cache {
            WHOLE => self.any_cache(),
            _ if self.rng.bool() => WHOLE,
            half => half,
        }
    }

    fn allocate(&mut self, node: NodeId, cache: usize, story: Story) -> Option<PlotId> {
        self.memory.allocate(self.nodes[node].pools[cache], story.tokens)
    }

    fn compute(&mut self, node: NodeId, cache: usize, story: Story) -> Option<PlotId> {
        let plot = self.allocate(node, cache, story)?;
        self.memory.write(plot, story.number, 0..LAYERS);
        Some(plot)
    }
}
