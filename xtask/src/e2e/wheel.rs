use anyhow::{Context, Result};
use xshell::cmd;

use crate::prerequisite::PYTHON;
use crate::python::PACKAGE;
use crate::workspace::Workspace;

pub(super) fn run(workspace: &Workspace) -> Result<()> {
    let sh = &workspace.sh;
    PYTHON.check(sh)?;
    let readme = sh.read_file("README.md")?;
    let example = readme.split("```python\n").nth(1).and_then(|rest| rest.split("```").next());
    let example = example.context("the README has no Python example")?;

    let (package, outside) = (sh.current_dir().join(PACKAGE), sh.create_temp_dir()?);
    let _away_from_the_checkout = sh.push_dir(outside.path());
    cmd!(sh, "python3 -m venv venv").run()?;
    cmd!(sh, "venv/bin/pip install --quiet {package}").run()?;
    sh.write_file("example.py", example)?;
    cmd!(sh, "venv/bin/python example.py").run()?;
    Ok(cmd!(sh, "venv/bin/xlane demo").run()?)
}
