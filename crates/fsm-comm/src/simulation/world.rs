//! The nodes of one run, and its course: a storm of faults, and then a calm.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::agenda::Agenda;
use super::bugs::Bug;
use super::engine::{Engine, Grant};
use super::memory::{Memory, PoolId, RegionId, SHARDS};
use super::network::Network;
use super::tally::Tally;
use super::users::{Books, Jobs};
use crate::machine::Machine;
use crate::wire::Card;
use crate::{ClusterId, Role};

const STORM: Duration = Duration::from_millis(300);
/// Hundreds of times what a run takes.
const MOST_STEPS: u32 = 1_000_000;

/// A node's place in the world, which is also its id and its address in every life.
pub(super) type NodeId = usize;

/// One life of a worker.
pub(super) struct Node {
    pub(super) machine: Machine<RegionId>,
    pub(super) life: u64,
    /// It does nothing before this, though its memory can still be read.
    pub(super) thaw: Instant,
    /// A cache for each of the [`SHARDS`].
    pub(super) pools: Vec<PoolId>,
    pub(super) engine: Engine,
    pub(super) books: Books,
}

pub(super) struct Task {
    node: NodeId,
    /// The life that it dies with, if any.
    life: Option<u64>,
    work: Box<dyn FnOnce(&mut World)>,
}

pub(super) struct World {
    pub(super) rng: Rng,
    pub(super) agenda: Agenda<Task>,
    pub(super) nodes: Vec<Node>,
    pub(super) network: Network,
    pub(super) memory: Memory,
    pub(super) grants: Vec<Grant>,
    pub(super) jobs: Jobs,
    /// Once faults have stopped, nothing may fail.
    pub(super) calm: bool,
    pub(super) tally: Tally,
    pub(super) bug: Option<Bug>,
    pub(super) tracing: bool,
    last_number: u64,
}

impl World {
    pub(super) fn new(seed: u64, bug: Option<Bug>, tracing: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = Self {
            network: Network::new(&mut rng),
            rng,
            agenda: Agenda::new(),
            nodes: Vec::new(),
            memory: Memory::default(),
            grants: Vec::new(),
            jobs: Jobs::default(),
            calm: false,
            tally: Tally::default(),
            bug,
            tracing,
            last_number: 0,
        };
        for node in 0..world.rng.usize(3..=4) {
            let born = world.new_life(node);
            world.nodes.push(born);
        }
        world
    }

    pub(super) fn run(mut self) -> Tally {
        self.link_everyone();
        self.plan_work(STORM);
        self.plan_faults(STORM);
        self.settle();

        // What succeeds in the calm would hide a storm in which nothing did.
        let tally = std::mem::take(&mut self.tally);
        self.calm = true;
        self.link_everyone();
        self.settle();
        for (from, to) in self.pairs() {
            self.transfer_every_way(from, to);
            self.settle();
        }
        tally
    }

    pub(super) fn new_life(&mut self, node: NodeId) -> Node {
        let (life, now) = (self.number(), self.agenda.now());
        let card = Card { id: id(node), role: Role::Mix, life, address: node.to_string().into() };
        let mut machine = Machine::new(card, self.up_to_millis(20), now);
        let open = |shard| self.memory.open(&mut machine, shard, &mut self.rng).unwrap();
        let pools = SHARDS.map(open).into();
        Node { machine, life, thaw: now, pools, engine: <_>::default(), books: <_>::default() }
    }

    /// Runs until nothing more will happen, and audits what is left.
    fn settle(&mut self) {
        for step in 0.. {
            require!(step < MOST_STEPS, Progress, "the nodes never come to rest");
            self.set_alarm();
            let Some(task) = self.agenda.pop() else { break };
            self.step(task);
        }
        self.audit_at_rest();
    }

    /// Wakes the machine with the first deadline, if that comes before any task.
    fn set_alarm(&mut self) {
        let alarms = self.nodes.iter().enumerate().filter_map(|(index, node)| {
            node.machine.next_deadline().map(|deadline| (deadline.max(node.thaw), index))
        });
        if let Some((due, node)) = alarms.min()
            && self.agenda.next_due().is_none_or(|next| due < next)
        {
            self.agenda.add(due, Task { node, life: None, work: Box::new(|_| {}) });
        }
    }

    fn step(&mut self, task: Task) {
        let (index, now) = (task.node, self.agenda.now());
        let node = &mut self.nodes[index];
        if task.life.is_some_and(|life| life != node.life) {
            return;
        }
        if now < node.thaw {
            return self.agenda.add(node.thaw, task);
        }
        node.machine.at(now);
        (task.work)(self);
        self.perform(index);
        if self.nodes[index].machine.has_ended() {
            self.audit_node(index);
            self.restart(index);
        }
    }

    /// Has `node` do some `work` after a `wait`, unless it restarts first.
    pub(super) fn later(
        &mut self,
        node: NodeId,
        wait: Duration,
        work: impl FnOnce(&mut Self) + 'static,
    ) {
        let life = Some(self.nodes[node].life);
        self.agenda.add(self.agenda.now() + wait, Task { node, life, work: Box::new(work) });
    }

    /// As [`later`](Self::later), in whichever life the node then has.
    pub(super) fn plan(
        &mut self,
        node: NodeId,
        wait: Duration,
        work: impl FnOnce(&mut Self) + 'static,
    ) {
        self.agenda.add(self.agenda.now() + wait, Task { node, life: None, work: Box::new(work) });
    }

    pub(super) fn machine(&mut self, node: NodeId) -> &mut Machine<RegionId> {
        &mut self.nodes[node].machine
    }

    /// Every node with every other, both ways round.
    pub(super) fn pairs(&self) -> Vec<(NodeId, NodeId)> {
        let nodes = || 0..self.nodes.len();
        nodes().flat_map(|a| nodes().map(move |b| (a, b))).filter(|(a, b)| a != b).collect()
    }

    /// A number that nothing else has.
    pub(super) fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

/// Chance.
impl World {
    pub(super) fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    pub(super) fn any_node(&mut self) -> NodeId {
        self.rng.usize(..self.nodes.len())
    }

    pub(super) fn other_than(&mut self, node: NodeId) -> NodeId {
        (node + self.rng.usize(1..self.nodes.len())) % self.nodes.len()
    }

    /// Often far less than `most`, so that races of every scale are run.
    pub(super) fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.rng.u64(..=most.as_micros() as u64) >> self.rng.u32(..6))
    }

    pub(super) fn up_to_millis(&mut self, most: u64) -> Duration {
        self.up_to(Duration::from_millis(most))
    }

    /// How long a user will wait, or keep a lease.
    pub(super) fn patience(&mut self) -> Duration {
        if self.calm || self.one_in(4) { Duration::from_secs(30) } else { self.up_to_millis(400) }
    }
}

pub(super) fn id(node: NodeId) -> ClusterId {
    ClusterId(node as u64)
}
