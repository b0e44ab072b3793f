//! What Linux says about this process and its machine.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::KIB;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};
use rustix::time::{ClockId, clock_gettime};

/// Every peer and pool costs descriptors, and the usual soft limit is only 1,024.
pub(crate) fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    // The old limit stays if the kernel refuses, and `doctor` shows it.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

pub(crate) fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// The cores that this thread may run on, in ascending order.
pub(crate) fn allowed_cores() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None).context("cannot tell which cores may be used")?;
    Ok((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect())
}

pub(crate) fn peak_resident_bytes() -> Result<u64> {
    size_field("/proc/self/status", "VmHWM:")
}

/// How much of this process's memory, private or shared, is on huge pages.
pub(crate) fn huge_page_bytes() -> Result<u64> {
    let field = |label| size_field("/proc/self/smaps_rollup", label);
    Ok(field("AnonHugePages:")? + field("ShmemPmdMapped:")?)
}

/// The processor time that all of this process's threads have used.
pub(crate) fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

/// A clock that all processes share, as an `Instant` cannot be.
pub(crate) fn uptime() -> Result<Duration> {
    Ok(clock_gettime(ClockId::Monotonic).try_into()?)
}

fn size_field(path: &str, label: &str) -> Result<u64> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
    Ok(value.with_context(|| format!("{path} has no {label}"))?.trim().parse::<u64>()? * KIB)
}
