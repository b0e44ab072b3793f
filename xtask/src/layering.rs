//! Which crate may use which, checked against `cargo metadata`. Dev-dependencies are exempt.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use cargo_metadata::{DependencyKind, Metadata, Node, NodeDep, Package, PackageId};

use crate::workspace::Workspace;

enum Role {
    Library {
        may_use: &'static [&'static str],
        /// Allowed only as optional dependencies.
        by_feature: &'static [&'static str],
    },
    /// A command line or a language binding, which may use anything.
    Face,
}

fn role(name: &str) -> Option<Role> {
    let library = |may_use, by_feature| Role::Library { may_use, by_feature };
    Some(match name {
        "xlane-core" | "acl-sys" => library(&[], &[]),
        "xlane-device" => library(&["xlane-core", "acl-sys"], &[]),
        "xlane-net" => library(&["xlane-core"], &[]),
        "hixl-exec" => library(&["xlane-core", "acl-sys", "xlane-device", "xlane-net"], &[]),
        "xqueue-preempt" => library(&["xlane-core"], &["xlane-net"]),
        "fsm-comm" => {
            library(&["xlane-core", "acl-sys", "xlane-device", "xlane-net", "hixl-exec"], &[])
        }
        "shmem-heap" => {
            library(&["xlane-core", "acl-sys", "xlane-device", "xlane-net"], &["hixl-exec"])
        }
        "aiv-launch" => {
            library(&["xlane-core", "acl-sys", "xlane-device", "xlane-net", "shmem-heap"], &[])
        }
        "xlane" | "xlane-py" | "xlane-shmem" => Role::Face,
        _ => return None,
    })
}

pub(crate) fn is_library(name: &str) -> bool {
    matches!(role(name), Some(Role::Library { .. }))
}

/// Whether `library` may compile `other`, with some choice of features.
pub(crate) fn may_use(library: &str, other: &str) -> bool {
    let Some(Role::Library { may_use: always, by_feature }) = role(library) else { return true };
    always.iter().chain(by_feature).any(|&used| used == other || may_use(used, other))
}

/// Choices that belong to an application, which no library may make for it.
pub(crate) fn reserved_for_faces(name: &str) -> Option<&'static str> {
    match name {
        "tokio" | "async-std" | "async-executor" | "smol" | "glommio" | "monoio" | "compio" => {
            Some("an async runtime")
        }
        "clap" | "clap_builder" | "structopt" | "argh" | "bpaf" | "gumdrop" | "lexopt"
        | "pico-args" | "getopts" | "xflags" => Some("a command-line parser"),
        "pyo3" | "pyo3-ffi" | "cpython" | "python3-sys" => Some("Python"),
        _ => None,
    }
}

/// What the rules need to know of a package under `crates/`.
#[derive(Default)]
struct Crate<'a> {
    name: &'a str,
    /// Workspace members that it always depends on.
    uses: Vec<&'a str>,
    /// Workspace members that it depends on behind a feature.
    uses_by_feature: Vec<&'a str>,
    /// Every package that it depends on, however indirectly.
    pulls_in: BTreeSet<&'a str>,
}

pub(crate) fn check(Workspace { metadata, .. }: &Workspace) -> Result<()> {
    let crates = crates(metadata)?;
    let violations: Vec<_> = crates.iter().flat_map(Crate::violations).collect();
    ensure!(violations.is_empty(), "{}", violations.join("; "));
    eprintln!("{} crates keep to their floors", crates.len());
    Ok(())
}

fn crates(metadata: &Metadata) -> Result<Vec<Crate<'_>>> {
    let resolve = metadata.resolve.as_ref().context("`cargo metadata` resolved nothing")?;
    let graph = resolve.nodes.iter().map(|node| (&node.id, node)).collect();
    let members = metadata.workspace_packages();
    let dir = metadata.workspace_root.join("crates");
    Ok(members
        .iter()
        .filter(|package| package.manifest_path.starts_with(&dir))
        .map(|package| Crate::read(package, metadata, &graph))
        .collect())
}

impl<'a> Crate<'a> {
    fn read(
        package: &'a Package,
        metadata: &'a Metadata,
        graph: &BTreeMap<&PackageId, &Node>,
    ) -> Self {
        let members = metadata.workspace_packages();
        let mut this = Self { name: &package.name, ..Self::default() };

        // The manifest also lists what only another feature or platform would resolve.
        for dependency in &package.dependencies {
            if dependency.kind == DependencyKind::Development {
                continue;
            }
            this.pulls_in.insert(&dependency.name);
            if members.iter().any(|member| member.name == dependency.name) {
                let uses =
                    if dependency.optional { &mut this.uses_by_feature } else { &mut this.uses };
                uses.push(&dependency.name);
            }
        }

        let ships = |edge: &&NodeDep| {
            edge.dep_kinds.iter().any(|info| info.kind != DependencyKind::Development)
        };
        let mut seen = BTreeSet::new();
        let mut pending = vec![&package.id];
        while let Some(id) = pending.pop() {
            let next = graph[id].deps.iter().filter(ships).map(|edge| &edge.pkg);
            pending.extend(next.filter(|&id| seen.insert(id)));
        }
        this.pulls_in.extend(seen.into_iter().map(|id| metadata[id].name.as_str()));
        this
    }

    fn violations(&self) -> Vec<String> {
        let name = self.name;
        let (may_use, by_feature) = match role(name) {
            Some(Role::Library { may_use, by_feature }) => (may_use, by_feature),
            Some(Role::Face) => return Vec::new(),
            None => return vec![format!("{name} has no floor: give it one in {}", file!())],
        };
        let mut found = Vec::new();
        for used in self.uses.iter().chain(&self.uses_by_feature) {
            if !may_use.contains(used) && !by_feature.contains(used) {
                found.push(format!("{name} may not use {used}"));
            }
        }
        for used in self.uses.iter().filter(|used| by_feature.contains(used)) {
            found.push(format!("{name} may use {used} only behind a feature"));
        }
        for pulled in &self.pulls_in {
            if let Some(what) = reserved_for_faces(pulled) {
                found.push(format!("{name} pulls in {what} through {pulled}"));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use cargo_metadata::MetadataCommand;
    use xshell::Shell;

    use super::*;

    /// Writes a workspace of `(directory, dependency tables)` and returns its violations.
    /// Packages under `vendor/` stand in for third-party crates.
    fn violations(packages: &[(&str, &str)]) -> Vec<String> {
        let sh = Shell::new().unwrap();
        let root = sh.create_temp_dir().unwrap();
        sh.change_dir(root.path());
        let workspace =
            "workspace = { resolver = '3', members = ['crates/*'], exclude = ['vendor'] }";
        sh.write_file("Cargo.toml", workspace).unwrap();
        for (dir, tables) in packages {
            let name = dir.rsplit('/').next().unwrap();
            let manifest = format!("package = {{ name = '{name}', edition = '2024' }}\n{tables}");
            sh.write_file(format!("{dir}/Cargo.toml"), manifest).unwrap();
            sh.write_file(format!("{dir}/src/lib.rs"), "").unwrap();
        }
        let metadata = MetadataCommand::new().current_dir(root.path()).exec().unwrap();
        crates(&metadata).unwrap().iter().flat_map(Crate::violations).collect()
    }

    #[test]
    fn a_crate_may_look_down_but_not_up() {
        let found = violations(&[
            ("crates/xlane-core", ""),
            ("crates/hixl-exec", "dependencies.xlane-core.path = '../xlane-core'"),
            ("crates/xlane-net", "dependencies.hixl-exec.path = '../hixl-exec'"),
            ("crates/acl-sys", "build-dependencies.xlane-core.path = '../xlane-core'"),
        ]);
        assert_eq!(found, ["acl-sys may not use xlane-core", "xlane-net may not use hixl-exec"]);
    }

    #[test]
    fn dev_dependencies_are_exempt() {
        let tables = "dev-dependencies.hixl-exec.path = '../hixl-exec'\n\
                      dev-dependencies.clap.path = '../../vendor/clap'";
        let packages =
            [("crates/xlane-core", tables), ("crates/hixl-exec", ""), ("vendor/clap", "")];
        assert!(violations(&packages).is_empty());
    }

    #[test]
    fn a_use_by_feature_must_be_optional() {
        let with = |optional| {
            let tables = format!(
                "dependencies.xlane-net = {{ path = '../xlane-net', optional = {optional} }}"
            );
            violations(&[("crates/xqueue-preempt", &tables), ("crates/xlane-net", "")])
        };
        assert!(with(true).is_empty());
        assert_eq!(with(false), ["xqueue-preempt may use xlane-net only behind a feature"]);
    }

    #[test]
    fn a_feature_does_not_excuse_a_forbidden_use() {
        let tables = "dependencies.hixl-exec = { path = '../hixl-exec', optional = true }";
        let found = violations(&[("crates/xqueue-preempt", tables), ("crates/hixl-exec", "")]);
        assert_eq!(found, ["xqueue-preempt may not use hixl-exec"]);
    }

    #[test]
    fn only_a_face_may_pull_in_a_runtime_even_indirectly() {
        let client = "dependencies.client.path = '../../vendor/client'";
        let found = violations(&[
            ("crates/xlane", client),
            ("crates/xlane-net", client),
            ("vendor/client", "dependencies.tokio.path = '../tokio'"),
            ("vendor/tokio", ""),
        ]);
        assert_eq!(found, ["xlane-net pulls in an async runtime through tokio"]);
    }

    #[test]
    fn an_unknown_crate_is_refused() {
        assert!(violations(&[("crates/misc", "")])[0].starts_with("misc has no floor"));
    }
}
