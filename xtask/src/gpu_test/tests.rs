use std::process::Command;

use xshell::cmd;

use super::*;

/// Packs `body` as every program, and runs the folder from elsewhere with no other variables.
/// Returns the exit code and the output.
fn run_packed(body: &str, args: &[&str], variables: &[(&str, &str)]) -> (i32, String) {
    let sh = Shell::new().unwrap();
    let dir = sh.create_temp_dir().unwrap();
    let (fake, folder) = (dir.path().join("fake"), dir.path().join("a folder"));
    let report = r#"echo "ran ${0##*/} on $XLANE_TEST_DEVICE: $*""#;
    sh.write_file(&fake, format!("#!/bin/sh\n{report}\n{body}")).unwrap();
    fs::set_permissions(&fake, Permissions::from_mode(0o755)).unwrap();
    let programs: Vec<_> = PROGRAMS.iter().map(|program| (program.packed, &*fake)).collect();
    pack(&sh, &folder, &programs).unwrap();

    // A file that this process wrote may still be open in another thread's child, and so be busy.
    let moved = dir.path().join("moved folder");
    cmd!(sh, "cp -R {folder} {moved}").quiet().run().unwrap();
    let mut run = Command::new(moved.join("run"));
    run.args(args).current_dir("/").env_clear().envs(variables.iter().copied());
    let output = run.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

fn verdict<'a>(output: &'a str, step: &str) -> &'a str {
    let line = output.lines().find(|line| line.starts_with(&format!("    {step}"))).unwrap();
    line.split_once(" s  ").unwrap().1
}

#[test]
fn every_program_is_given_the_device() {
    for (args, device) in [(&[][..], "cuda:0"), (&["ascend:3"], "ascend:3")] {
        let (code, output) = run_packed("", args, &[]);
        assert_eq!(code, 0, "{output}");
        for program in PROGRAMS.iter().filter(|program| program.packed != "xlane-test-node") {
            let applies = program.packed != "cuda-suite" || device.starts_with("cuda");
            let ran = output.contains(&format!("ran {} on {device}:", program.packed));
            assert_eq!(ran, applies, "{output}");
        }
        assert!(output.contains(&format!("demo --device {device}")), "{output}");
    }
}

#[test]
fn one_failure_fails_the_run_but_the_rest_still_run() {
    let body = "case $0 in *device-suite) exit 101;; *transfer-suite) echo SKIPPED >&2;; esac";
    let (code, output) = run_packed(body, &[], &[]);
    assert_eq!(code, 1);
    assert_eq!(verdict(&output, "device suite"), "FAILED: exit status 101");
    assert_eq!(verdict(&output, "transfer suite"), "ok, 1 skipped");
    assert_eq!(verdict(&output, "bandwidth"), "ok");
}

#[test]
fn an_absent_device_fails_at_once() {
    let (code, output) = run_packed("exit 1", &[], &[]);
    assert_eq!((code, output.matches("ran ").count()), (1, 1), "{output}");
}

#[test]
fn a_step_that_hangs_is_stopped() {
    let (code, output) = run_packed("exec sleep 600", &[], &[("XLANE_TEST_STEP_SECONDS", "1")]);
    assert_eq!((code, verdict(&output, "find the device")), (1, "FAILED: timed out"));
}

#[test]
fn bad_usage_runs_nothing() {
    for args in [&["--help"][..], &[""], &["host"], &["cuda:0", "cuda:1"]] {
        assert_eq!(run_packed("", args, &[]), (2, String::new()));
    }
}

#[test]
fn a_folder_that_is_too_large_is_not_made() {
    let sh = Shell::new().unwrap();
    let dir = sh.create_temp_dir().unwrap();
    let (half, folder) = (dir.path().join("half"), dir.path().join("folder"));
    fs::File::create(&half).unwrap().set_len(SIZE_LIMIT / 2).unwrap();
    let error = pack(&sh, &folder, &[("one", &half), ("two", &half)]).unwrap_err();
    assert!(error.to_string().contains("under 50 MiB") && !folder.exists());
}
