//! The table of OpenSHMEM's routines, which says at its top how it is written.

use anyhow::{Context, Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    /// The C type that each name in a routine stands for.
    pub(super) types: IndexMap<String, String>,
    typedefs: IndexMap<String, String>,
    pub(super) sets: IndexMap<String, String>,
    #[serde(rename = "family")]
    pub(super) families: Vec<Family>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Family {
    pub(super) title: String,
    pub(super) types: Option<String>,
    #[serde(default)]
    pub(super) contexts: bool,
    #[serde(default)]
    pub(super) generic: bool,
    /// Bodies, by prototype.
    routines: IndexMap<String, String>,
}

pub(super) struct Routine<'a> {
    pub(super) result: &'a str,
    /// Has a `#` where the name of the type goes.
    pub(super) name: String,
    pub(super) parameters: String,
    pub(super) body: &'a str,
}

impl Table {
    /// The names of the types in `set`.
    pub(super) fn members(&self, set: &str) -> Result<IndexSet<&str>> {
        let (position, _, words) =
            self.sets.get_full(set).with_context(|| format!("there is no set `{set}`"))?;
        let mut members = IndexSet::new();
        for word in words.split_whitespace() {
            if self.types.contains_key(word) {
                members.insert(word);
            } else if self.sets.get_index_of(word).is_some_and(|inner| inner < position) {
                members.extend(self.members(word)?);
            } else {
                bail!("`{word}` in the set `{set}` is neither a type nor a set above it");
            }
        }
        Ok(members)
    }

    /// The members of `set`, less those that are only another name for one of them.
    pub(super) fn distinct(&self, set: &str) -> Result<IndexSet<&str>> {
        let members = self.members(set)?;
        let is_twin =
            |name: &str| self.typedefs.get(name).is_some_and(|of| members.contains(&**of));
        Ok(members.iter().copied().filter(|name| !is_twin(name)).collect())
    }
}

impl Family {
    /// The routines as the table has them.
    pub(super) fn routines(&self) -> Result<Vec<Routine<'_>>> {
        let parse = |(prototype, body)| self.parse(prototype, body);
        self.routines.iter().map(|(prototype, body)| (&**prototype, &**body)).map(parse).collect()
    }

    /// The routines, each followed by its form with a context if it has one.
    pub(super) fn all_forms(&self) -> Result<Vec<Routine<'_>>> {
        let forms = self.routines()?.into_iter().flat_map(|routine| {
            let with_context = self.contexts.then(|| routine.with_context());
            [Some(routine), with_context]
        });
        Ok(forms.flatten().collect())
    }

    fn parse<'a>(&self, prototype: &'a str, body: &'a str) -> Result<Routine<'a>> {
        let parts = prototype.strip_suffix(')').and_then(|rest| rest.split_once('('));
        let parts =
            parts.and_then(|(head, rest)| Some((head.split_at(head.rfind([' ', '*'])? + 1), rest)));
        let ((result, name), parameters) =
            parts.with_context(|| format!("`{prototype}` is not a prototype"))?;
        ensure!(
            name.contains('#') == self.types.is_some(),
            "`{name}` must have a `#` if its family has types, and only then"
        );
        Ok(Routine { result, name: name.into(), parameters: parameters.into(), body })
    }
}

impl Routine<'_> {
    fn with_context(&self) -> Self {
        let parameters = match &*self.parameters {
            "void" => "shmem_ctx_t ctx".into(),
            others => format!("shmem_ctx_t ctx, {others}"),
        };
        Self { name: self.name.replacen("shmem_", "shmem_ctx_", 1), parameters, ..*self }
    }

    /// The name, for a macro whose parameter `N` is the name of the type.
    pub(super) fn pasted_name(&self) -> String {
        self.name.replace('#', "##N##").trim_end_matches('#').into()
    }
}
