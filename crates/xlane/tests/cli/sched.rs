//! `xlane sched` with no scheduler. The Python package's tests run one, with clients.

use crate::harness::*;

#[test]
fn a_mistake_or_no_scheduler_gives_one_line() {
    let folder = Folder::new();
    for (words, code, cause) in [
        ("top", 1, "start one with `xlane sched serve`"),
        ("hint --policy fair", 1, "start one with `xlane sched serve`"),
        ("hint", 2, "required"),
        ("hint low", 2, "--priority"),
        ("hint --priority 1", 2, "QUEUE"),
        ("hint low --share 0", 2, "--share"),
        ("hint low --deadline soon", 2, "--deadline"),
        ("hint --policy fastest", 2, "is not a policy"),
    ] {
        let mut command = xlane(&format!("sched {words}"));
        command.env("XLANE_SCHED_SOCKET", folder.path("sched.sock")).exits(code, cause);
    }
}
