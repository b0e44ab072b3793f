//! How much memory this process can still take. Faulting in more would not fail: it would get some
//! process killed.

use std::fs;
use std::path::Path;

/// The bytes that the host, and every control group that this process is in, have to spare.
pub fn available_memory() -> Option<u64> {
    available_under(Path::new("/"))
}

/// Where one version of control groups keeps its limit, and which of its statistics cannot be
/// reclaimed.
struct Hierarchy {
    controller: &'static str,
    limit: &'static str,
    held: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy { controller: "", limit: "memory.max", held: ["anon", "shmem"] },
    Hierarchy {
        controller: "memory",
        limit: "memory.limit_in_bytes",
        held: ["total_rss", "total_shmem"],
    },
];

fn available_under(root: &Path) -> Option<u64> {
    let read = |path: &str| fs::read_to_string(root.join(path)).unwrap_or_default();
    let host = field(&read("proc/meminfo"), "MemAvailable:").map(|kib| kib * 1024);
    let memberships = read("proc/self/cgroup");
    let groups = HIERARCHIES.iter().flat_map(|hierarchy| {
        let mount = root.join("sys/fs/cgroup").join(hierarchy.controller);
        let groups = hierarchy.group(&memberships).into_iter().flat_map(Path::ancestors);
        groups.filter_map(move |group| hierarchy.spare(&mount.join(group)))
    });
    groups.chain(host).min()
}

impl Hierarchy {
    fn group<'a>(&self, memberships: &'a str) -> Option<&'a Path> {
        memberships.lines().find_map(|line| {
            let (controller, group) = line.split_once(':')?.1.split_once(":/")?;
            (controller == self.controller).then_some(Path::new(group))
        })
    }

    fn spare(&self, group: &Path) -> Option<u64> {
        let limit: u64 = fs::read_to_string(group.join(self.limit)).ok()?.trim().parse().ok()?;
        let statistics = fs::read_to_string(group.join("memory.stat")).unwrap_or_default();
        Some(
            limit
                .saturating_sub(self.held.iter().filter_map(|name| field(&statistics, name)).sum()),
        )
    }
}

fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [&[("proc/meminfo", "MemAvailable:  8 kB\n")], files].concat() {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        available_under(root.path())
    }

    #[test]
    fn the_tightest_limit_counts_less_what_cannot_be_reclaimed() {
        assert_eq!(available(&[]), Some(8192));
        let version_2 = [
            ("proc/self/cgroup", "0::/pod/task\n"),
            ("sys/fs/cgroup/pod/task/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "5000\n"),
            ("sys/fs/cgroup/pod/memory.stat", "anon 1000\nfile 3000\nanon_thp 7\nshmem 500\n"),
        ];
        assert_eq!(available(&version_2), Some(3500));
        let version_1 = [
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/1f\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 100\n"),
        ];
        assert_eq!(available(&version_1), Some(3900));
    }
}
