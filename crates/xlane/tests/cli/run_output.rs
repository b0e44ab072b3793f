//! `xlane run`: the ranks' standard streams.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::*;
use crate::run::{job, sorted_lines};

#[test]
fn each_stream_keeps_its_place_and_may_be_tagged() {
    let output = job("-n 2 --tag", "echo out; echo; printf err >&2").output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert_eq!(sorted_lines(&stdout), ["[0] ", "[0] out", "[1] ", "[1] out"]);
    assert_eq!(sorted_lines(&stderr), ["[0] err", "[1] err"]);
}

#[test]
fn lines_stay_whole_where_a_buffer_cuts_them() {
    // `dd` cuts them as the C library would.
    let script =
        "yes $(printf %0999d 0 | tr 0 $XLANE_RANK) | head -n 1000 | dd obs=4096 status=none";
    let output = job("-n 4", script).succeeds();
    let expected = ["0", "1", "2", "3"].map(|rank| vec![rank.repeat(999); 1000]).concat();
    assert!(sorted_lines(&output) == expected);
}

#[test]
fn merged_streams_keep_their_order() {
    let folder = Folder::new();
    let log = File::create(folder.path("log")).unwrap();
    let mut merged = job("-n 1", "for n in 1 3 5; do echo $n; echo $((n + 1)) >&2; done");
    merged.stdout(log.try_clone().unwrap()).stderr(log).succeeds();
    assert_eq!(fs::read_to_string(folder.path("log")).unwrap(), "1\n2\n3\n4\n5\n6\n");
}

#[test]
fn only_rank_0_reads_and_any_bytes_pass() {
    let mut bytes: Vec<u8> = (0..=255).cycle().take(100_001).collect();
    bytes.resize(3_000_001, 0xff);
    let folder = Folder::new();
    let input = File::open(folder.write("input", &bytes)).unwrap();
    let output = job("-n 3", "cat").stdin(input).output().unwrap();
    assert!(output.status.success() && output.stdout == bytes);
}

#[test]
fn a_prompt_shows_before_its_line_ends() {
    let mut asking = job("-n 1 --tag", "printf 'name? '; read name; echo \"hello $name\"");
    let mut launcher = Running::start(asking.stdin(Stdio::piped()));
    let mut output = launcher.0.stdout.take().unwrap();
    let mut prompt = [0; 10];
    output.read_exact(&mut prompt).unwrap();
    assert_eq!(&prompt, b"[0] name? ");
    launcher.0.stdin.take().unwrap().write_all(b"world\n").unwrap();
    assert_eq!(io::read_to_string(output).unwrap(), "hello world\n");
}

#[test]
fn a_closed_pipe_is_passed_on_in_silence_and_a_full_disk_is_named() {
    let closed = job("-n 2", "yes").stdout(closed_pipe()).output().unwrap();
    assert_eq!((closed.status.code(), &*closed.stderr), (Some(141), &b""[..]));
    let full = File::options().write(true).open("/dev/full").unwrap();
    job("-n 2", "echo").stdout(full).fails("cannot write to standard output: No space");
}

#[test]
fn a_stalled_reader_delays_no_signal() {
    let mut launcher = Running::start(&mut job("-n 2", "yes"));
    launcher.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    eventually(|| {
        launcher.signal(Signal::TERM);
        launcher.0.try_wait().unwrap()
    });
}
