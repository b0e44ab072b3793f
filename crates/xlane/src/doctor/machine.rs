//! What works on this machine, and the settings that are in force.

use std::fs;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::{ByteSize, KIB, MIB};
use hixl_exec::{Access, CopyRange, HostMemory, Path, Piece, Secret, checkup};
use xlane_core::settings;
use xlane_device::DeviceInfo;

use super::{Finding, Kind};
use crate::blocks::Blocks;
use crate::child::Family;
use crate::content::Content;
use crate::flags::{CallerPath, DevicePath, Encryption, Link, Op, Transport};
use crate::output::{say_json, say_table};
use crate::pair::{PATIENCE, Pair, Plan};
use crate::storage::{Device, Memory, Storage};
use crate::{paths, system};

pub(super) fn examine(json: bool) -> Result<()> {
    let mut findings = trials();
    findings.extend(variables()?);
    if json { findings.iter().try_for_each(say_json) } else { tabulate(&findings) }?;
    let any_works = |kind| findings.iter().any(|found| found.kind == kind && found.works);
    ensure!(
        any_works(Kind::Backend) && any_works(Kind::Transport),
        "no transfer works on this machine; the findings say why"
    );
    Ok(())
}

fn trials() -> Vec<Finding> {
    let (mut findings, mut accelerators) = (Vec::new(), Vec::new());
    for survey in xlane_device::survey() {
        for info in survey.devices {
            let device = info.as_ref().ok().map(|info| Device(info.id));
            let name = device.map_or_else(|| survey.backend.to_owned(), String::from);
            let outcome = info.map_err(Into::into).and_then(try_device);
            accelerators.extend(device.filter(|it| outcome.is_ok() && !it.is_host()));
            findings.push(Finding::new(Kind::Backend, &name, outcome));
        }
    }
    let on_host = |path| try_path(path, Device::default());
    let accelerator = accelerators.first().copied();
    let on_accelerator = |path| try_path(path, accelerator.context("no accelerator works here")?);
    let trials = [
        (Kind::Transport, "pooled", on_host(Path::Pooled)),
        (Kind::Transport, "cma", on_host(Path::CrossMemory)),
        (Kind::Transport, "ring", on_host(Path::Ring)),
        (Kind::Transport, "tcp", on_host(Path::Tcp)),
        (Kind::Transport, "tls", try_tls()),
        (Kind::Transport, "ipc", on_accelerator(Path::Ipc)),
        (Kind::Transport, "staged", on_accelerator(Path::Tcp)),
        (Kind::Transport, "ucx", on_host(Path::Ucx)),
        (Kind::Transport, "hixl", try_hixl(&accelerators)),
        (Kind::Setting, "secret", secret_source()),
        (Kind::Setting, "streaming-stores", streaming_stores()),
        (Kind::Setting, "huge-pages-pooled", huge_pages(HostMemory::shared)),
        (Kind::Setting, "huge-pages-caller", huge_pages(HostMemory::private)),
        (Kind::Setting, "descriptors", descriptors()),
    ];
    findings.extend(trials.map(|(kind, name, outcome)| Finding::new(kind, name, outcome)));
    findings
}

/// Those that are set, the engine's even if they are not, and those that are unknown.
fn variables() -> Result<Vec<Finding>> {
    let tuning = checkup::tuning()?;
    let known = settings::ALL.iter().filter_map(|variable| {
        let usual = tuning.iter().find(|(name, _)| *name == variable.name);
        let detail = variable.shown().or(usual.map(|(_, value)| format!("not set, so {value}")))?;
        Some(Finding::new(Kind::Variable, variable.name, Ok(detail)))
    });
    let unknown = settings::claim_strays().into_iter();
    let unknown = unknown.map(|it| Finding::new(Kind::Variable, &it.name, Err(anyhow!("{it}"))));
    Ok(known.chain(unknown).collect())
}

fn tabulate(findings: &[Finding]) -> Result<()> {
    say_table(findings.iter().map(|found| {
        let kind = match found.kind {
            Kind::Backend => "back end",
            Kind::Transport => "transport",
            Kind::Setting => "setting",
            Kind::Variable => "variable",
            Kind::Peer => "peer",
        };
        [kind, &found.name, found.verdict(), &found.detail]
    }))
}

fn try_device(info: DeviceInfo) -> Result<String> {
    let device = Device(info.id).open()?;
    let engine = Link::default().engine().secret(Family::new()?.secret()?).build()?;
    let (len, content) = (MIB, Content::Pattern { seed: 0 });
    let source = engine.alloc_on(&device, "source", len, Access::empty())?;
    let copy = engine.alloc_on(&device, "copy", len, Access::empty())?;
    content.fill(&source)?;
    engine.copy(&source, &copy, &[CopyRange { src: 0, dst: 0, len }], PATIENCE)?;
    ensure!(content.is_in(&copy, &[Piece { local: 0, remote: 0, len }])?, "a copy came out wrong");
    Ok(format!("{} with {}; {}", info.name, ByteSize(info.memory), info.runtime))
}

/// Tries both directions, since the kernel may let a parent read its child and not the reverse.
fn try_path(path: Path, device: Device) -> Result<String> {
    let (transport, memory, caller_path) = match path {
        Path::CrossMemory => (Transport::Shm, Memory::Caller, CallerPath::Cma),
        Path::Ring => (Transport::Shm, Memory::Caller, CallerPath::Ring),
        Path::Tcp => (Transport::Tcp, Memory::Caller, CallerPath::Auto),
        Path::Hixl => (Transport::Hixl, Memory::Pooled, CallerPath::Auto),
        Path::Ucx => (Transport::Ucx, Memory::Caller, CallerPath::Auto),
        _ => (Transport::Shm, Memory::Pooled, CallerPath::Auto),
    };
    let link = Link { transport, caller_path, device_path: DevicePath::Ipc, ..Link::default() };
    for op in [Op::Read, Op::Write] {
        let (payload, storage) = (Blocks::new(8, &[128 * KIB]), Storage { memory, device });
        let mut pair = Pair::connect(Plan { payload, op, link, storage, threads: None })?;
        let taken = pair.transfer_all()?.0.path;
        ensure!(pair.arrived()?, "the bytes that arrived differ from those sent");
        if taken != path && path == Path::CrossMemory {
            bail!("{}; the {taken} path is taken instead", why_no_cross_memory());
        }
        ensure!(taken == path, "the engine took the {taken} path instead");
    }
    Ok(paths::explain(path, device).to_owned())
}

fn try_hixl(accelerators: &[Device]) -> Result<String> {
    let npu = accelerators.iter().find(|it| it.0.backend == "ascend");
    let npu = *npu.context("no Ascend NPU works here")?;
    let library = xlane_device::hixl::load()?;
    Ok(format!("{} ({})", try_path(Path::Hixl, npu)?, library.display()))
}

fn try_tls() -> Result<String> {
    let encryption = Encryption { tls: true };
    let link = Link { transport: Transport::Tcp, encryption, ..Link::default() };
    let (payload, storage) = (
        Blocks::new(8, &[128 * KIB]),
        Storage { memory: Memory::Caller, device: Device::default() },
    );
    let mut pair = Pair::connect(Plan { payload, op: Op::Read, link, storage, threads: None })?;
    pair.transfer_all()?;
    ensure!(pair.arrived()?, "the bytes that arrived differ from those sent");
    ensure!(pair.peer.is_encrypted(), "the link was not encrypted");
    Ok(match Family::new()?.secret()?.wants_tls() {
        true => "on, by XLANE_TLS: TCP links are encrypted".to_owned(),
        false => "off: TCP links are encrypted only with --tls or XLANE_TLS=1".to_owned(),
    })
}

pub(super) fn why_no_cross_memory() -> String {
    match fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").as_deref().map(str::trim) {
        Ok("0") | Err(_) => "process_vm_readv is forbidden: the process is another user's, or a \
                             seccomp filter or security module stands between"
            .into(),
        Ok(scope) => format!("kernel.yama.ptrace_scope is {scope}, which limits process_vm_readv"),
    }
}

pub(super) fn secret_source() -> Result<String> {
    Secret::load()?;
    Ok(match settings::SECRET.get()? {
        Some(_) => format!("from {}", settings::SECRET.name),
        None => format!("from {}", Secret::default_file()?.display()),
    })
}

fn streaming_stores() -> Result<String> {
    match xlane_device::host::copy_instructions() {
        "portable" => bail!("none for this processor, so large copies go through its caches"),
        instructions => Ok(instructions.to_owned()),
    }
}

fn huge_pages(allocate: fn(u64) -> hixl_exec::Result<HostMemory>) -> Result<String> {
    let asked = ByteSize::mib(16);
    let before = system::huge_page_bytes()?;
    let _memory = allocate(asked.0)?;
    let given = ByteSize(system::huge_page_bytes()?.saturating_sub(before));
    ensure!(given.0 > 0, "none given, which slows copies; see /sys/kernel/mm/transparent_hugepage");
    Ok(format!("{given} of a trial {asked}"))
}

fn descriptors() -> Result<String> {
    const USUAL_LIMIT: u64 = 1024;
    let limit = system::descriptor_limit();
    ensure!(limit > USUAL_LIMIT, "{limit} is too few for hundreds of peers; raise `ulimit -Hn`");
    Ok(format!("up to {limit}"))
}
