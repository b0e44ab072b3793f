//! A network namespace that has only loopback, for programs that listen on every interface.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::prerequisite::{IP, UNSHARE};

/// The words to put before a program's own, so that it runs in a new one.
pub(crate) fn wrapper(sh: &Shell) -> Result<Vec<&'static str>> {
    UNSHARE.check(sh)?;
    IP.check(sh)?;
    let with_loopback = ["sh", "-c", "ip link set lo up && exec \"$@\"", "sh"];
    [&["unshare", "--net"][..], &["unshare", "--net", "--map-root-user"]]
        .into_iter()
        .map(|unshare| [unshare, &with_loopback].concat())
        .find(|wrapper| cmd!(sh, "env {wrapper...} true").output().is_ok())
        .context(
            "cannot make a network namespace; run as root, or allow unprivileged user namespaces",
        )
}
