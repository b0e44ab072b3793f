//! What the tasks need from the machine, each with the way to get it.

use anyhow::{Result, ensure};
use xshell::Shell;

pub(crate) struct Prerequisite {
    /// A command that succeeds only where the prerequisite is met.
    probe: &'static [&'static str],
    cause: &'static str,
    cure: &'static str,
}

pub(crate) const RUSTFMT: Prerequisite = Prerequisite {
    probe: &["cargo", "fmt", "--version"],
    cause: "rustfmt is missing",
    cure: "run `rustup component add rustfmt`",
};

pub(crate) const CLIPPY: Prerequisite = Prerequisite {
    probe: &["cargo", "clippy", "--version"],
    cause: "clippy is missing",
    cure: "run `rustup component add clippy`",
};

pub(crate) const PYTHON: Prerequisite = Prerequisite {
    probe: &["python3", "-c", "import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 11))"],
    cause: "`python3` is missing, older than 3.11 or without venv",
    cure: "run `apt-get install python3-venv`, or put a newer Python on PATH",
};

pub(crate) const C_COMPILER: Prerequisite = Prerequisite {
    probe: &["cc", "--version"],
    cause: "there is no C compiler named `cc`",
    cure: "run `apt-get install build-essential`",
};

pub(crate) const TIMEOUT: Prerequisite = Prerequisite {
    probe: &["timeout", "--version"],
    cause: "`timeout` is missing",
    cure: "run `apt-get install coreutils`",
};

pub(crate) const UNSHARE: Prerequisite = Prerequisite {
    probe: &["unshare", "--version"],
    cause: "`unshare` is missing",
    cure: "run `apt-get install util-linux`",
};

pub(crate) const IP: Prerequisite = Prerequisite {
    probe: &["ip", "-Version"],
    cause: "`ip` is missing",
    cure: "run `apt-get install iproute2`",
};

pub(crate) const MICROMAMBA: Prerequisite = Prerequisite {
    probe: &["micromamba", "--version"],
    cause: "`micromamba` is missing, and Open MPI is installed with it",
    cure: "put conda-forge's build of it on PATH, or pass `--suite transfers`",
};

pub(crate) const MOONCAKE_LIBRARIES: Prerequisite = Prerequisite {
    probe: &[
        "python3",
        "-c",
        "from ctypes import CDLL; \
         CDLL('libibverbs.so.1'); CDLL('libnuma.so.1'); CDLL('libcurl.so.4')",
    ],
    cause: "Mooncake needs libibverbs, libnuma and libcurl, and at least one is missing",
    cure: "run `apt-get install libibverbs1 libnuma1 libcurl4`",
};

impl Prerequisite {
    pub(crate) fn check(&self, sh: &Shell) -> Result<()> {
        let probe = sh.cmd(self.probe[0]).args(&self.probe[1..]);
        ensure!(probe.output().is_ok(), "{}; {}", self.cause, self.cure);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_that_fails_or_is_absent_gives_cause_and_cure() {
        let sh = Shell::new().unwrap();
        let check = |probe| Prerequisite { probe, cause: "no tool", cure: "get it" }.check(&sh);
        assert!(check(&["true"]).is_ok());
        assert_eq!(check(&["false"]).unwrap_err().to_string(), "no tool; get it");
        assert_eq!(check(&["no-such-tool"]).unwrap_err().to_string(), "no tool; get it");
    }
}
