use std::fs;

use super::*;

/// What a process holds, as the kernel sees it.
#[derive(Debug)]
pub(crate) struct Footprint {
    pub(crate) descriptors: Vec<String>,
    pub(crate) mappings: Vec<String>,
    pub(crate) threads: usize,
}

impl Footprint {
    /// The allocator maps and unmaps a little as it likes. Any leak in a cycle adds up to more.
    pub(crate) const SPARE_MAPPINGS: usize = 8;
    pub(crate) const CYCLES: usize = 3 * Self::SPARE_MAPPINGS;

    /// A device keeps a stream for each thread that has used it at once, and buffers likewise. In
    /// the stand-in a stream is a thread, with four mappings. Any leak still adds up to more.
    const SPARE_STREAMS: usize = 2;
    const SPARE_BUFFERS: usize = 6;

    pub(crate) fn of(node: &Node) -> Self {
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
    pub(crate) fn at_rest(node: &Node) -> Self {
        let is_asleep = |task: fs::DirEntry| {
            fs::read_to_string(task.path().join("stat")).is_ok_and(|stat| stat.contains(") S "))
        };
        let tasks = || fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap().flatten();
        eventually("every thread sleeps", || tasks().all(is_asleep));
        Self::of(node)
    }

    pub(crate) fn shared_mappings(&self) -> usize {
        self.mappings.iter().filter(|mapping| mapping.contains("/memfd:")).count()
    }

    /// A file in `/dev/shm` that it has open or mapped.
    pub(crate) fn file_in_dev_shm(&self) -> Option<&String> {
        self.descriptors.iter().chain(&self.mappings).find(|it| it.contains("/dev/shm/"))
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
    pub(crate) fn assert_regained_by(&self, node: &Node, route: Route) {
        let started = Instant::now();
        eventually("it is regained", || {
            let now = Self::of(node);
            let is_regained = now.is_within(self, route);
            assert!(is_regained || started.elapsed() < PATIENCE / 4, "{self:#?} grew to {now:#?}");
            is_regained
        });
    }
}

/// Other programs use `/dev/shm` too, so this goes by names.
#[track_caller]
pub(crate) fn assert_nothing_left_in_dev_shm() {
    let mut files = fs::read_dir("/dev/shm").into_iter().flatten().flatten();
    let ours = files.find(|file| file.file_name().to_string_lossy().contains("xlane"));
    assert!(ours.is_none(), "{ours:?} was left");
}
