//! The same programs with their PEs on two hosts: started by hand, by `mpirun` and by torchrun.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use shmem_heap::{Job, Rank, UniqueId};
use xlane_tests::hosts::{Host, Network};
use xlane_tests::skip;

use crate::harness::Ending;
use crate::{COLLECTIVES, ENDINGS, MEMORY, ONE_SIDED};

const SECRET: (&str, &str) = ("XLANE_SECRET", "two hosts");

/// A job that hangs fails its test, and is not left behind.
fn on(host: &Host, program: impl AsRef<Path>) -> Command {
    let mut command = host.command("timeout");
    command.arg("120").arg(program.as_ref()).env(SECRET.0, SECRET.1);
    command.env("SHMEM_SYMMETRIC_SIZE", "4m").stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn together(commands: impl Iterator<Item = Command>) -> Vec<Ending> {
    let running = Vec::from_iter(commands.map(|mut command| command.spawn().unwrap()));
    running.into_iter().map(|it| it.wait_with_output().unwrap().into()).collect()
}

/// Runs a PE on each of `places`.
fn by_hand(network: &Network, places: &[usize], program: &Path, arguments: &[&str]) -> Vec<Ending> {
    let address = format!("{}:7000", network[places[0]].address());
    let id = UniqueId::generate_at(address.parse().unwrap()).unwrap();
    together((0..).zip(places).map(|(pe, &host)| {
        let job = Job::new(id.clone(), Rank(pe), places.len() as u32).unwrap();
        let mut command = on(&network[host], program);
        command.args(arguments).envs(job.variables());
        command
    }))
}

fn is_installed(launcher: &str) -> bool {
    let found = Command::new("sh").args(["-c", "command -v \"$0\"", launcher]).output().unwrap();
    if !found.status.success() {
        skip(format_args!("there is no {launcher} on PATH"));
    }
    found.status.success()
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn every_routine_works_between_hosts() {
    let Some(network) = Network::of(2) else { return };
    for (program, places) in [
        (&ONE_SIDED, &[0, 1, 0][..]),
        (&COLLECTIVES, &[0, 1]),
        (&COLLECTIVES, &[0, 0, 1, 1]),
        (&MEMORY, &[1, 0]),
    ] {
        by_hand(&network, places, program.path(), &[]).iter().for_each(|pe| pe.assert_passed(1));
    }
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn a_job_ends_on_every_host_when_one_pe_ends_it() {
    let Some(network) = Network::of(2) else { return };
    for pe in by_hand(&network, &[0, 1, 0], ENDINGS.path(), &["global-exit"]) {
        assert!(pe.status == Some(7) && pe.stdout.contains("was here"), "{pe:?}");
    }
    let endings = by_hand(&network, &[0, 1, 0], ENDINGS.path(), &["killed"]);
    [0, 2].into_iter().for_each(|survivor| endings[survivor].assert_failed(1, &["rank 1"]));
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn mpirun_starts_a_job_on_two_hosts() {
    let Some(network) = Network::of(2).filter(|_| is_installed("mpirun")) else { return };
    let folder = tempfile::tempdir().unwrap();
    // In place of ssh. The hosts share their files, so each needs a temporary folder of its own.
    let (agent, wrapper) = (folder.path().join("agent"), network[1].neighbours_wrapper().join(" "));
    let script = format!(
        "#!/bin/sh\nshift\nTMPDIR=$TMPDIR/far\nmkdir $TMPDIR\nexec {wrapper} sh -c \"$*\"\n"
    );
    fs::write(&agent, script).unwrap();
    fs::set_permissions(&agent, Permissions::from_mode(0o700)).unwrap();

    let [first, second] = [0, 1].map(|host| network[host].address());
    let mut mpirun = on(&network[0], "mpirun");
    mpirun.args(["--allow-run-as-root", "--bind-to", "none", "-n", "4"]);
    mpirun.args(["--host", &format!("{first}:2,{second}:2"), "-x", SECRET.0]);
    mpirun.args(["-x", &format!("XLANE_RENDEZVOUS={first}:7000")]).arg(COLLECTIVES.path());
    // As Open MPI 4 names it, and as 5 does.
    mpirun.env("OMPI_MCA_plm_rsh_agent", &agent).env("PRTE_MCA_plm_ssh_agent", &agent);
    Ending::of(mpirun.env("TMPDIR", folder.path())).assert_passed(4);
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn torchrun_starts_a_job_on_two_hosts() {
    let Some(network) = Network::of(2).filter(|_| is_installed("torchrun")) else { return };
    let folder = tempfile::tempdir().unwrap();
    let nodes = together(network.iter().enumerate().map(|(node, host)| {
        let mut torchrun = on(host, "torchrun");
        torchrun.args(["--nnodes=2", "--nproc-per-node=2", &format!("--node-rank={node}")]);
        torchrun.args(["--master-addr", network[0].address(), "--no-python"]);
        torchrun.arg(COLLECTIVES.path()).env("TMPDIR", folder.path());
        torchrun
    }));
    for node in nodes {
        assert_eq!((node.status, node.stdout.matches("passed").count()), (Some(0), 2), "{node:?}");
    }
}
