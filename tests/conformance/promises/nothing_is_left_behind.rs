//! Even after `kill -9` there is no file in `/dev/shm`, and no growth in descriptors or mappings.
//! An idle engine costs under 0.5% of a core.

use std::{fs, thread};

use crate::support::*;

/// What a process holds, as the kernel sees it.
#[derive(Debug)]
struct Footprint {
    descriptors: Vec<String>,
    mappings: Vec<String>,
    threads: usize,
}

impl Footprint {
    /// The allocator maps and unmaps a little as it likes. Any leak in a cycle adds up to more.
    const SPARE_MAPPINGS: usize = 8;
    const CYCLES: usize = 3 * Self::SPARE_MAPPINGS;

    /// A device keeps a stream for each thread that has used it at once, and buffers likewise. In
    /// the stand-in a stream is a thread, with four mappings. Any leak still adds up to more.
    const SPARE_STREAMS: usize = 2;
    const SPARE_BUFFERS: usize = 6;

    fn of(node: &Node) -> Self {
        let at = |name| format!("/proc/{}/{name}", node.pid());
        let entries = |name| fs::read_dir(at(name)).unwrap().flatten();
        let opened = entries("fd").filter_map(|entry| fs::read_link(entry.path()).ok());
        Self {
            descriptors: opened.map(|file| file.display().to_string()).collect(),
            mappings: fs::read_to_string(at("maps")).unwrap().lines().map(Into::into).collect(),
            threads: entries("task").count(),
        }
    }

    /// A new thread maps its signal stack only once it has run, so this waits for all to sleep.
    fn at_rest(node: &Node) -> Self {
        let is_asleep = |task: fs::DirEntry| {
            fs::read_to_string(task.path().join("stat")).is_ok_and(|stat| stat.contains(") S "))
        };
        let tasks = || fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap().flatten();
        eventually("every thread sleeps", || tasks().all(is_asleep));
        Self::of(node)
    }

    fn shared_mappings(&self) -> usize {
        self.mappings.iter().filter(|mapping| mapping.contains("/memfd:")).count()
    }

    fn is_within(&self, before: &Self, route: Route) -> bool {
        let (streams, buffers) =
            if route.is_on_device() { (Self::SPARE_STREAMS, Self::SPARE_BUFFERS) } else { (0, 0) };
        let spare_mappings = Self::SPARE_MAPPINGS + 4 * streams + buffers;
        self.descriptors.len() <= before.descriptors.len()
            && self.threads <= before.threads + streams
            && self.shared_mappings() <= before.shared_mappings()
            && self.mappings.len() <= before.mappings.len() + spare_mappings
    }

    /// Asserts that `node` comes back to this footprint.
    #[track_caller]
    fn assert_regained_by(&self, node: &Node, route: Route) {
        let started = Instant::now();
        eventually("it is regained", || {
            let now = Self::of(node);
            let is_regained = now.is_within(self, route);
            assert!(is_regained || started.elapsed() < PATIENCE / 4, "{self:#?} grew to {now:#?}");
            is_regained
        });
    }
}

/// A node that has done what its device does only once, such as exporting its region.
fn settled_node(route: Route) -> Node {
    if !route.is_on_device() {
        return node(route);
    }
    let lending = Pair::new(route, Op::Write);
    lending.assert_works();
    let Pair { source: settled, destination: other, .. } = lending;
    let borrowing = Pair::of(route, Op::Read, other, settled);
    borrowing.assert_works();
    let Pair { source: other, destination: settled, .. } = borrowing;
    drop(other);
    eventually("the links are down", || settled.peers().is_empty());
    settled
}

#[apply(on_every_path)]
fn links_that_are_closed_or_dropped_leave_nothing(route: Route) {
    let nodes = [settled_node(route), settled_node(route)];
    let before = nodes.each_ref().map(Footprint::at_rest);
    let [source, destination] = nodes;

    let mut pair = Pair::of(route, Op::Read, source, destination);
    for cycle in 0..2 * Footprint::CYCLES {
        let runs = [Run::over(0..MIB)];
        pair.assert_done(pair.run(pair.announced(&runs)), Sent, &runs);
        pair.target().notifications(Duration::ZERO);
        // A disconnect keeps its handles, which must pin nothing.
        if cycle < Footprint::CYCLES {
            pair.initiator().drop_handles();
        } else {
            pair.initiator().disconnect(pair.peer, PATIENCE).unwrap();
        }
        pair = pair.turned();
    }
    pair.initiator().disconnect(pair.peer, PATIENCE).unwrap();
    before[0].assert_regained_by(&pair.source, route);
    before[1].assert_regained_by(&pair.destination, route);
}

#[apply(on_every_path)]
fn peers_that_are_killed_in_flight_leave_nothing(route: Route) {
    for doomed in Side::BOTH {
        let mut survivor = settled_node(route);
        let before = Footprint::at_rest(&survivor);
        for op in [Op::Read, Op::Write].into_iter().cycle().take(Footprint::CYCLES) {
            let mut pair = match doomed {
                Side::Source => Pair::of(route, op, node(route), survivor),
                Side::Destination => Pair::of(route, op, survivor, node(route)),
            };
            pair.launch(pair.transfer(&layout::endless()));
            pair.node_mut(doomed).kill();
            survivor = if doomed == Side::Source { pair.destination } else { pair.source };
            eventually("the link is down", || survivor.peers().is_empty());
        }
        before.assert_regained_by(&survivor, route);
    }
}

#[apply(on_every_path)]
fn regions_that_are_closed_leave_nothing_at_either_end(route: Route) {
    for mut pair in Pair::both_ways(route) {
        pair.assert_works();
        let before = Side::BOTH.map(|side| Footprint::at_rest(pair.node(side)));
        for _ in 0..Footprint::CYCLES {
            pair.source.recycle();
            pair.destination.recycle();
            pair.remote = pair.look_up(KV);
            assert_eq!(pair.run(pair.transfer(&layout::small())).unwrap().path, pair.path);
        }
        before[0].assert_regained_by(&pair.source, route);
        before[1].assert_regained_by(&pair.destination, route);
    }
}

/// Other programs use `/dev/shm` too, so this looks at what the nodes hold, and then at names.
#[apply(on_every_path)]
fn no_file_is_ever_in_dev_shm(route: Route) {
    if matches!(route, Route::UcxShm | Route::UcxCma) {
        return skip("UCX's own segments are outside this promise");
    }
    for mut pair in Pair::both_ways(route) {
        pair.launch(pair.transfer(&layout::endless()));
        for side in Side::BOTH {
            let Footprint { descriptors, mappings, .. } = Footprint::of(pair.node(side));
            let named = descriptors.iter().chain(&mappings).find(|it| it.contains("/dev/shm/"));
            assert_eq!(named, None);
        }
        pair.source.kill();
        pair.destination.kill();
    }
    let mut files = fs::read_dir("/dev/shm").into_iter().flatten().flatten();
    let ours = files.find(|file| file.file_name().to_string_lossy().contains("xlane"));
    assert!(ours.is_none(), "{ours:?} was left");
}

#[apply(on_every_path)]
fn an_idle_engine_costs_under_half_a_percent_of_a_core(route: Route) {
    /// Long enough for a heartbeat at the default rate.
    const WINDOW: Duration = Duration::from_secs(3);
    let usual =
        || node_with(route, &Settings { peer_timeout: None, threads: None, ..settings(route) });
    let pair = Pair::of(route, Op::Read, usual(), usual());
    pair.assert_works();
    let pair = pair.turned();
    pair.assert_works();
    linger();

    let cpu_times = || Side::BOTH.map(|side| pair.node(side).cpu_time());
    let before = cpu_times();
    thread::sleep(WINDOW);
    for (after, before) in cpu_times().into_iter().zip(before) {
        assert!(after - before < WINDOW / 200, "{:?} of CPU in {WINDOW:?}", after - before);
    }
    pair.assert_works();
}
