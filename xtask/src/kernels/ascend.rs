//! Ascend source to an ELF object, with the CANN toolkit's compiler.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

pub(super) fn compile(sh: &Shell, source: &Path, arch: &str, object: &Path) -> Result<()> {
    let ccec = find_ccec(sh).context(
        "there is no `ccec` on PATH; install the CANN toolkit and source its set_env.sh, or give \
         a ready-made object",
    )?;
    // The system's own `ld.lld` does not know these cores.
    let (linker, unlinked) = (ccec.with_file_name("ld.lld"), object.with_extension("unlinked"));
    let compile =
        cmd!(sh, "{ccec} -O2 -std=c++17 -x cce --cce-aicore-only --cce-aicore-arch={arch}");
    compile.arg("-c").arg(source).arg("-o").arg(&unlinked).run()?;
    Ok(cmd!(sh, "{linker} -m aicorelinux -Ttext=0 -static {unlinked} -o {object}").run()?)
}

fn find_ccec(sh: &Shell) -> Option<PathBuf> {
    let path = sh.var_os("PATH")?;
    env::split_paths(&path).find_map(|folder| folder.join("ccec").canonicalize().ok())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn the_compiler_is_looked_for_on_the_path() {
        let sh = Shell::new().unwrap();
        let folder = sh.create_temp_dir().unwrap();
        let (source, object) = (folder.path().join("add.cce"), folder.path().join("add.o"));
        let attempt = || compile(&sh, &source, "dav-c310-vec", &object).unwrap_err().to_string();
        sh.set_var("PATH", folder.path());
        assert!(attempt().starts_with("there is no `ccec` on PATH"));

        symlink("/bin/false", folder.path().join("ccec")).unwrap();
        assert!(attempt().contains("-x cce --cce-aicore-only --cce-aicore-arch=dav-c310-vec -c"));
    }
}
