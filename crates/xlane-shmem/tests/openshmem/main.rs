//! C programs, built with `oshcc` and run with `oshrun`. Cargo cannot link the library, so these
//! run from `cargo xtask ci` and `cargo xtask shmem --test`, which install it first.

mod harness;
mod hosts;

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use harness::{Ending, Program, installed};

static ONE_SIDED: LazyLock<Program> =
    LazyLock::new(|| Program::build("one_sided.c", &["-std=c11"]));
static COLLECTIVES: LazyLock<Program> =
    LazyLock::new(|| Program::build("collectives.c", &["-std=c11", "-Wpedantic"]));
static MEMORY: LazyLock<Program> = LazyLock::new(|| Program::build("memory.c", &["-pthread"]));
static ENDINGS: LazyLock<Program> = LazyLock::new(|| Program::build("endings.c", &[]));
static PROFILED: LazyLock<Program> = LazyLock::new(|| Program::build("profiled.cpp", &[]));

fn ending(case: &str) -> Ending {
    Ending::of(ENDINGS.oshrun(2).arg(case))
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn one_sided_routines_work_on_every_type() {
    Ending::of(&mut ONE_SIDED.alone()).assert_passed(1);
    Ending::of(&mut ONE_SIDED.oshrun(3)).assert_passed(3);
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn collectives_work_on_teams_and_active_sets() {
    for pes in 2..=4 {
        Ending::of(&mut COLLECTIVES.oshrun(pes)).assert_passed(pes);
    }
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn the_heap_globals_threads_and_fork_work_however_the_program_is_linked() {
    for flags in [["-fPIE", "-pie", "-Wl,-z,now"], ["-fno-PIE", "-no-pie", "-Wl,-z,norelro"]] {
        let program = Program::build("memory.c", &[&flags[..], &["-pthread"]].concat());
        Ending::of(program.oshrun(2).env("SHMEM_SYMMETRIC_SIZE", "4m")).assert_passed(2);
    }
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn a_profiled_program_in_cpp_is_finalised_at_exit() {
    Ending::of(&mut PROFILED.oshrun(3)).assert_passed(3);
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn variables_are_read_under_both_prefixes() {
    let run =
        |variables: &[(&str, &str)]| Ending::of(PROFILED.oshrun(2).envs(variables.iter().copied()));
    let told =
        run(&[("SMA_INFO", ""), ("SMA_SYMMETRIC_SIZE", "x"), ("SHMEM_SYMMETRIC_SIZE", "1.5m")]);
    told.assert_passed(2);
    assert_eq!(told.stdout.matches("(now 1572864)").count(), 1, "{told:?}");
    assert_eq!(run(&[("SHMEM_VERSION", "1")]).stdout.matches("OpenSHMEM 1.5").count(), 1);
    run(&[("SMA_SYMMETRIC_SIZE", "x")])
        .assert_failed(1, &["start_pes: SMA_SYMMETRIC_SIZE is \"x\""]);
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn misuse_ends_the_job_with_the_call_and_the_cause() {
    for (case, call, cause) in [
        ("before-init", "shmem_long_p:", "call shmem_init first"),
        ("after-finalize", "shmem_barrier_all:", "after shmem_finalize"),
        ("child", "PE 1: shmem_quiet:", "child of a PE"),
        ("private", "PE 1: shmem_long_put:", "not symmetric"),
        ("overrun", "PE 1: shmem_getmem:", "1073741824 bytes"),
        ("overflow", "PE 1: shmem_long_put:", "more than memory can hold"),
        ("null", "PE 1: shmem_putmem:", "NULL"),
        ("pe", "PE 1: shmem_long_atomic_inc:", "no PE 2"),
        ("team-pe", "PE 1: shmem_ctx_long_g:", "no PE -1"),
        ("context", "PE 1: shmem_ctx_long_g:", "SHMEM_CTX_INVALID"),
        ("old-team", "shmem_team_sync:", "destroyed"),
        ("old-context", "shmem_ctx_long_p:", "destroyed"),
        ("unaligned", "PE 1: shmem_long_atomic_inc:", "aligned"),
        ("stride", "PE 1: shmem_long_iput:", "stride"),
        ("comparison", "PE 1: shmem_long_wait_until:", "99"),
        ("free", "PE 1: shmem_free:", "not a block"),
        ("root", "PE 1: shmem_long_broadcast:", "no PE 7"),
        ("outsider", "PE 1: shmem_barrier:", "not in the active set"),
        ("sizes", "shmem_malloc:", "101"),
        ("counts", "shmem_long_sum_reduce:", "rank 1"),
        ("early-return", "PE ", "rank 1"),
    ] {
        ending(case).assert_failed(1, &[call, cause]);
    }
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn a_wait_ends_at_the_timeout_if_one_is_set() {
    let stuck = Ending::of(ENDINGS.oshrun(2).arg("stuck").env("XLANE_HEAP_TIMEOUT", "1s"));
    stuck.assert_failed(1, &["PE 0: shmem_barrier_all:", "rank 1"]);
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn a_mistyped_variable_is_reported_with_a_launcher_or_without() {
    let (mut launched, mut alone) = (ENDINGS.oshrun(3), ENDINGS.alone());
    for job in [&mut launched, &mut alone] {
        let warned = Ending::of(job.arg("global-success").env("XLANE_HEAP_TIMOUT", "1s"));
        let warnings = warned.stderr.matches("did you mean XLANE_HEAP_TIMEOUT?").count();
        assert_eq!(warnings, 1, "{warned:?}");
        Ending::of(job.env("XLANE_THREADS", "all")).assert_failed(1, &[r#"THREADS is "all""#]);
    }
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn a_global_exit_flushes_every_pe_and_gives_its_status() {
    for (case, status) in [("global-exit", 7), ("global-success", 0)] {
        let job = Ending::of(ENDINGS.oshrun(3).arg(case));
        assert_eq!(
            (job.status, job.stdout.matches("was here").count()),
            (Some(status), 3),
            "{job:?}"
        );
        for (pe, _) in ENDINGS.unsupervised(3, case, 1) {
            assert_eq!((pe.status, &*pe.stderr), (Some(status), ""), "{pe:?}");
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn a_dead_pe_ends_the_others_by_name_whatever_they_do() {
    for case in ["killed", "killed-unwatched", "lock", "failure"] {
        let endings = ENDINGS.unsupervised(3, case, 1);
        for (survivor, at) in [&endings[0], &endings[2]] {
            survivor.assert_failed(1, &["rank 1"]);
            assert!(survivor.stdout.contains("was here"), "{survivor:?}");
            assert!(*at - endings[1].1 < Duration::from_secs(1), "{case} took too long");
        }
    }
    ending("failure").assert_failed(5, &["rank 1"]);
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn the_library_exports_each_routine_twice_and_nothing_else() {
    let listed = Ending::of(
        Command::new("nm").args(["-D", "--defined-only"]).arg(installed("lib/libshmem.so")),
    );
    let symbols =
        || listed.stdout.lines().filter_map(|line| line.split_once(' ')?.1.split_once(' '));
    let mut shifted: Vec<_> =
        symbols().filter(|&(kind, _)| kind != "W").map(|(_, name)| name).collect();
    let mut weak: Vec<_> =
        symbols().filter(|&(kind, _)| kind == "W").map(|(_, name)| format!("p{name}")).collect();
    shifted.sort();
    weak.sort();
    assert_eq!(shifted, weak);
    assert!(shifted.contains(&"pshmem_ctx_ptrdiff_put_signal_nbi"));
}

#[test]
#[ignore = "needs `cargo xtask shmem --test`"]
fn oshrun_says_what_its_command_lacks() {
    for (arguments, lack) in [(&["true"][..], "number of PEs"), (&["-n", "2"], "the program")] {
        Ending::of(Command::new(installed("bin/oshrun")).args(arguments)).assert_failed(2, &[lack]);
    }
}
