//! `xlane run`: how ranks start, get signals and end. The ranks are shell scripts.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::process::{ChildStdout, Command, Stdio};

use rustix::process::Signal;
use rustix::thread::sched_getaffinity;

use crate::harness::*;

/// Keeps a shell alive, and lets it run its traps.
const IDLE: &str = "while :; do sleep 0.02; done";

pub(crate) fn job(flags: &str, script: &str) -> Command {
    let mut command = xlane(&format!("run {flags} -- sh -c"));
    command.arg(script).env("PATH", env!("PATH"));
    command
}

pub(crate) fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// `command`, started by the words of `wrapper`.
fn under(wrapper: &str, command: &Command) -> Command {
    let mut wrapped = Command::new("env");
    wrapped.args(wrapper.split(' ')).arg(command.get_program()).args(command.get_args());
    wrapped
}

struct Job {
    launcher: Running,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Job {
    fn start(command: &mut Command) -> Self {
        let mut launcher = Running::start(command.stderr(Stdio::piped()));
        let lines = BufReader::new(launcher.0.stdout.take().unwrap()).lines();
        Self { launcher, lines }
    }

    fn lines<const N: usize>(&mut self) -> [String; N] {
        [(); N].map(|()| self.lines.next().unwrap().unwrap())
    }

    /// The exit status, and standard error.
    fn end(mut self) -> (Option<i32>, String) {
        let mut errors = String::new();
        self.launcher.0.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
        (self.launcher.0.wait().unwrap().code(), errors)
    }
}

/// The letter that `ps` shows, unless the process has ended.
fn state(pid: &str) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !matches!(state, 'Z' | 'X'))
}

#[test]
fn ranks_learn_their_place_in_a_fresh_job() {
    let ids = [(); 2].map(|()| {
        let output = job("-n 3", "echo $XLANE_RANK/$XLANE_RANKS $XLANE_JOB").succeeds();
        let id = output.split_whitespace().nth(1).unwrap().to_owned();
        assert_eq!(sorted_lines(&output), [0, 1, 2].map(|rank| format!("{rank}/3 {id}")));
        id
    });
    assert_ne!(ids[0], ids[1]);
}

#[test]
fn flags_after_the_program_are_its_own() {
    assert_eq!(xlane("run -n 1 /bin/echo -n --tag --help").succeeds(), "--tag --help");
}

#[test]
fn a_program_that_cannot_start_is_one_line() {
    xlane("run -n 4 no-such-program").fails("cannot start no-such-program as rank 0: No such file");
    xlane("run -n 4 /dev/null").fails("Permission denied");
}

#[test]
fn bound_ranks_take_the_allowed_cores_in_turn() {
    let allowed = sched_getaffinity(None).unwrap();
    let cores: Vec<_> = (0..1024).filter(|&core| allowed.is_set(core)).collect();
    let script = "grep Cpus_allowed_list /proc/self/status | cut -f 2";
    let expected = [0, 1, 2].map(|rank| format!("[{rank}] {}", cores[rank % cores.len()]));
    assert_eq!(sorted_lines(&job("-n 3 --bind --tag", script).succeeds()), expected);

    let last = cores.last().unwrap();
    let confined = under(&format!("taskset -c {last}"), &job("-n 2 --bind", script)).succeeds();
    assert_eq!(confined, format!("{last}\n{last}\n"));
}

#[test]
fn a_failure_ends_every_other_process_and_is_named() {
    let script = format!(
        "case $XLANE_RANK in
           0) read go; exit 7 ;;
           1) trap 'echo asked to end >&2; exit 9' TERM; echo $$; sleep 600 & wait ;;
           2) trap '' TERM; sleep 600 & echo $!; {IDLE} ;;
         esac"
    );
    let mut job = Job::start(job("-n 3", &script).stdin(Stdio::piped()));
    let pids: [_; 2] = job.lines();
    drop(job.launcher.0.stdin.take());
    let (status, errors) = job.end();
    assert_eq!(status, Some(7));
    assert_says(&errors, "asked to end\n");
    assert_says(&errors, "xlane: rank 0 (pid ");
    assert!(errors.ends_with(") exited with status 7\n"), "{errors}");
    assert_eq!(pids.map(|pid| state(&pid)), [None; 2]);
}

#[test]
fn survivors_have_time_to_explain_and_do_not_take_the_blame() {
    let folder = Folder::new();
    let script = "case $XLANE_RANK in
        1) echo $$ > draft; mv draft pid; kill -KILL $$ ;;
        *) until [ -e pid ] && [ ! -e /proc/$(cat pid) ]; do sleep 0.01; done
           printf 'rank 1 has gone' >&2; exit 1 ;;
    esac";
    let (status, errors) = Job::start(job("-n 2", script).current_dir(folder.path(""))).end();
    assert_eq!(status, Some(128 + 9));
    assert!(errors.starts_with("rank 1 has gone\nxlane: rank 1 (pid "), "{errors}");
    assert!(errors.ends_with(") was killed by SIGKILL\n"), "{errors}");
}

#[test]
fn what_successful_ranks_leave_running_may_finish_and_is_then_ended() {
    let output = job("-n 1", "sleep 600 & echo $!; (sleep 0.05; echo late) &").succeeds();
    let [pid, "late"] = sorted_lines(&output)[..] else { panic!("{output}") };
    assert_eq!(state(pid), None);
}

#[test]
fn nothing_outlives_a_killed_launcher() {
    let mut job = Job::start(&mut job("-n 2", "echo $$; sleep 600 & echo $!; wait"));
    let pids: [_; 4] = job.lines();
    assert!(pids.iter().all(|pid| state(pid).is_some()));
    job.launcher.end_with(Signal::KILL);
    eventually(|| pids.iter().all(|pid| state(pid).is_none()).then_some(()));
}

#[test]
fn signals_reach_every_rank() {
    let script = "for s in INT TERM HUP QUIT USR1; do trap \"echo $s\" $s; done
        echo ready; while :; do (trap '' INT TERM HUP QUIT USR1; sleep 0.02) & wait; done";
    let mut job = Job::start(&mut under("--default-signal", &job("-n 2", script)));
    assert_eq!(job.lines(), ["ready"; 2]);
    for (signal, name) in [
        (Signal::INT, "INT"),
        (Signal::TERM, "TERM"),
        (Signal::HUP, "HUP"),
        (Signal::QUIT, "QUIT"),
        (Signal::USR1, "USR1"),
    ] {
        job.launcher.signal(signal);
        assert_eq!(job.lines(), [name; 2]);
    }
    job.launcher.signal(Signal::USR2);
    let (status, errors) = job.end();
    assert_eq!(status, Some(128 + Signal::USR2.as_raw()));
    assert_says(&errors, "was killed by SIGUSR2");
}

#[test]
fn a_job_under_nohup_ignores_a_hang_up() {
    let mut job =
        Job::start(&mut under("--ignore-signal=HUP", &job("-n 1", "echo; exec sleep 600")));
    job.lines::<1>();
    job.launcher.signal(Signal::HUP);
    job.launcher.signal(Signal::TERM);
    assert_says(&job.end().1, "was killed by SIGTERM");
}

#[test]
fn suspending_the_launcher_suspends_the_ranks() {
    let mut job =
        Job::start(&mut under("--default-signal", &job("-n 2", "echo $$; exec sleep 600")));
    let [first, second] = job.lines();
    let pids = [first, second, job.launcher.0.id().to_string()];
    for (signal, expected) in [(Signal::TSTP, 'T'), (Signal::CONT, 'S')] {
        job.launcher.signal(signal);
        eventually(|| pids.iter().all(|pid| state(pid) == Some(expected)).then_some(()));
    }
}

#[test]
fn at_a_terminal_rank_0_reads_the_keyboard_and_ctrl_c_comes_once() {
    let script = "trap 'echo interrupted' INT; trap 'exit 0' USR1
        [ -t 0 ] && [ -t 1 ] && read name && echo \"hello $name\"
        while :; do sleep 0.02 & wait; done";
    let (mut keyboard, terminal) = terminal();
    let mut command = under("--default-signal setsid --ctty", &job("-n 1", script));
    command.stdin(terminal.try_clone().unwrap()).stdout(terminal);
    let launcher = Running(command.spawn().unwrap());
    drop(command);

    let mut lines = BufReader::new(keyboard.try_clone().unwrap()).lines().map_while(Result::ok);
    keyboard.write_all(b"world\n").unwrap();
    assert!(lines.any(|line| line == "hello world"));
    keyboard.write_all(b"\x03").unwrap();
    assert!(lines.any(|line| line.ends_with("interrupted")));
    assert!(launcher.end_with(Signal::USR1).success());
    assert_eq!(lines.next(), None);
}
