//! The dimensions of the comparison, and the jobs that they combine into.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::faults::Fault;
use super::heap::{Program, Ranks};
use super::ucx::{Contestant, Layer};

/// A part of the comparison, with peers of its own.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Suite {
    /// The transfer engine, beside NIXL, Mooncake and the limits of this host
    Transfers,
    /// The symmetric heap and its collectives, beside Open MPI
    Heap,
    /// The UCX transport, beside NIXL and `ucx_perftest` on the same layer
    Ucx,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Workload {
    R1,
    Small,
    Tiny,
    Big,
    Ping,
    Connect,
    Idle,
    Wake,
    Urgent,
    Submit,
    Scale,
}

impl Workload {
    pub(super) const BULK: [Self; 4] = [Self::R1, Self::Small, Self::Tiny, Self::Big];

    pub(super) fn is_bulk(self) -> bool {
        Self::BULK.contains(&self)
    }

    /// Whether `kv_peers.py` has it, and not only `xlane bench transfer`.
    pub(super) fn has_peers(self) -> bool {
        !matches!(self, Self::Wake | Self::Urgent | Self::Submit | Self::Scale)
    }

    /// The figures that any engine must report, headline first.
    pub(super) fn figures(self) -> &'static [&'static str] {
        match self {
            Self::R1 | Self::Small | Self::Tiny | Self::Big => &["gbps"],
            Self::Ping | Self::Wake => &["us", "p99_us"],
            Self::Connect | Self::Submit => &["us"],
            Self::Idle => &["target_cpu_percent", "initiator_cpu_percent"],
            Self::Urgent => &["percent", "us", "bulk_us"],
            Self::Scale => &["time_ratio", "pieces", "overhead_bytes", "budget_bytes"],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Op {
    Read,
    Write,
}

impl Op {
    pub(super) const ALL: [Self; 2] = [Self::Read, Self::Write];
}

/// A kind of path through xlane.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Path {
    Pooled,
    Caller,
    Tcp,
}

impl Path {
    pub(super) const ALL: [Self; 3] = [Self::Pooled, Self::Caller, Self::Tcp];

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Pooled => "Pooled",
            Self::Caller => "Caller-owned",
            Self::Tcp => "TCP",
        }
    }

    pub(super) fn peers(self) -> [Peer; 2] {
        match self {
            Self::Pooled | Self::Caller => [Peer::NixlShm, Peer::NixlCma],
            Self::Tcp => [Peer::NixlTcp, Peer::Mooncake],
        }
    }

    /// What xlane may name as its `path` when asked for this one.
    pub(super) fn mechanisms(self) -> &'static [&'static str] {
        match self {
            Self::Pooled => &["pooled"],
            Self::Caller => &["cma", "ring"],
            Self::Tcp => &["tcp"],
        }
    }

    /// How the names of the comparable mechanisms in `limits.c` begin.
    pub(super) fn limit_family(self) -> &'static str {
        match self {
            Self::Pooled => "streaming-shared-",
            Self::Caller => "cma-",
            Self::Tcp => "tcp-",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Peer {
    NixlShm,
    NixlCma,
    NixlTcp,
    Mooncake,
}

impl Peer {
    pub(super) const ALL: [Self; 4] = [Self::NixlShm, Self::NixlCma, Self::NixlTcp, Self::Mooncake];
}

/// One run of one program.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Job {
    /// xlane, in the same harness as its peers.
    Python(Path, Workload, Op),
    /// `xlane bench transfer`.
    Rust(Path, Workload, Op),
    Peer(Peer, Workload, Op),
    Limits(Workload),
    /// An accident that xlane must come through.
    Promise(Path, Fault),
    /// An accident that a peer is only watched in.
    Fault(Peer, Fault),
    Heap(Program, Ranks),
    Ucx(Layer, Contestant),
}

impl Job {
    pub(super) fn is_xlane(self) -> bool {
        self.path().is_some()
            || matches!(self, Self::Heap(program, _) if program.is_xlane())
            || matches!(self, Self::Ucx(_, Contestant::Xlane(..)))
    }

    pub(super) fn suite(self) -> Suite {
        match self {
            Self::Heap(..) => Suite::Heap,
            Self::Ucx(..) => Suite::Ucx,
            _ => Suite::Transfers,
        }
    }

    /// The path that xlane is asked to take.
    pub(super) fn path(self) -> Option<Path> {
        match self {
            Self::Python(path, ..) | Self::Rust(path, ..) | Self::Promise(path, _) => Some(path),
            Self::Peer(..) | Self::Limits(_) | Self::Fault(..) | Self::Heap(..) | Self::Ucx(..) => {
                None
            }
        }
    }

    /// The workload that an engine is timed on.
    pub(super) fn workload(self) -> Option<Workload> {
        match self {
            Self::Python(_, it, _) | Self::Rust(_, it, _) | Self::Peer(_, it, _) => Some(it),
            Self::Limits(_)
            | Self::Promise(..)
            | Self::Fault(..)
            | Self::Heap(..)
            | Self::Ucx(..) => None,
        }
    }
}

pub(super) fn write_value(value: &impl ValueEnum, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.write_str(value.to_possible_value().ok_or(fmt::Error)?.get_name())
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_value(self, f)
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_value(self, f)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_value(self, f)
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NixlShm => "NIXL shm",
            Self::NixlCma => "NIXL cma",
            Self::NixlTcp => "NIXL tcp",
            Self::Mooncake => "Mooncake",
        })
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Python(path, workload, op) => write!(f, "xlane {path} {workload} {op}"),
            Self::Rust(path, workload, op) => write!(f, "xlane in Rust {path} {workload} {op}"),
            Self::Peer(peer, workload, op) => write!(f, "{peer} {workload} {op}"),
            Self::Limits(workload) => write!(f, "limits {workload}"),
            Self::Promise(path, fault) => write!(f, "xlane {path} {fault}"),
            Self::Fault(peer, fault) => write!(f, "{peer} {fault}"),
            Self::Heap(program, ranks) => write!(f, "{program}, {ranks} ranks"),
            Self::Ucx(layer, contestant) => write!(f, "{contestant} on UCX's {layer}"),
        }
    }
}
