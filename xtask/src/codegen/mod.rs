//! `cargo xtask codegen`: generated code is committed, and one path rewrites or checks it.

mod c_type;
mod openshmem;
mod output;
mod rust;
mod table;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use self::output::{Folder, Mode};
use self::table::Table;
use crate::workspace::Workspace;

/// A C library that is opened at run time.
struct Binding {
    table: &'static str,
    /// Holds the generated module and nothing else.
    folder: &'static str,
    /// The type, written by hand in the crate's root, that gets a method for each function.
    owner: &'static str,
}

const BINDINGS: [Binding; 2] = [
    Binding {
        table: "crates/acl-sys/acl-abi.toml",
        folder: "crates/acl-sys/src/generated",
        owner: "Acl",
    },
    Binding {
        table: "crates/acl-sys/hixl-abi.toml",
        folder: "crates/acl-sys/src/hixl/generated",
        owner: "Hixl",
    },
];

pub(crate) fn rewrite(workspace: &Workspace) -> Result<()> {
    run(&workspace.sh, Mode::Rewrite)
}

pub(crate) fn check(workspace: &Workspace) -> Result<()> {
    run(&workspace.sh, Mode::Check)
}

fn run(sh: &Shell, mode: Mode) -> Result<()> {
    for binding in &BINDINGS {
        let folder = binding.generate(sh).with_context(|| format!("in {}", binding.table))?;
        folder.settle(sh, mode)?;
        eprintln!("{} agrees with {}", binding.folder, binding.table);
    }
    let folders = openshmem::generate(&sh.read_file(openshmem::TABLE)?);
    for folder in folders.with_context(|| format!("in {}", openshmem::TABLE))? {
        folder.settle(sh, mode)?;
    }
    eprintln!("OpenSHMEM's headers and wrappers agree with {}", openshmem::TABLE);
    Ok(())
}

impl Binding {
    fn generate(&self, sh: &Shell) -> Result<Folder> {
        let table = Table::parse(&sh.read_file(self.table)?)?;
        let mut folder = Folder::new(self.folder);
        for (name, code) in rust::module(&table, self.owner)? {
            let marked = format!("// {} from {}.\n\n{code}", output::MARK, self.table);
            let formatted = cmd!(sh, "rustfmt --edition 2024").stdin(marked).read()?;
            folder.add(name, formatted + "\n");
        }
        Ok(folder)
    }
}
