//! An ABI table, read and checked. The head of `acl-abi.toml` explains the keys.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// Items by their C names, in the table's order.
pub(super) type Named<T> = IndexMap<String, T>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Table {
    /// What each means.
    pub(super) capabilities: Named<String>,
    #[serde(rename = "function")]
    pub(super) functions: Named<Function>,
    #[serde(rename = "typedef")]
    pub(super) typedefs: Named<Typedef>,
    #[serde(rename = "enum")]
    pub(super) enums: Named<Enum>,
    #[serde(rename = "record")]
    pub(super) records: Named<Record>,
    pub(super) flags: Named<Flags>,
    /// By C type.
    pub(super) constants: Named<Named<i64>>,
    pub(super) errors: Named<i64>,
    /// The C type of the errors, if it is not `int`.
    pub(super) error_type: Option<String>,
    #[serde(rename = "source")]
    _source: IgnoredAny,
    #[serde(rename = "drift")]
    _drift: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Function {
    pub(super) group: String,
    pub(super) library: String,
    pub(super) since: Option<String>,
    #[serde(default)]
    pub(super) deprecated: bool,
    #[serde(default)]
    pub(super) optional: bool,
    pub(super) capability: Option<String>,
    pub(super) returns: String,
    pub(super) params: Vec<Param>,
}

#[derive(Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(super) struct Param {
    pub(super) name: String,
    pub(super) c_type: String,
    pub(super) flags: Option<String>,
}

impl TryFrom<Vec<String>> for Param {
    type Error = &'static str;

    fn try_from(parts: Vec<String>) -> Result<Self, Self::Error> {
        let mut parts = parts.into_iter();
        match [(); 4].map(|()| parts.next()) {
            [Some(name), Some(c_type), flags, None] => Ok(Self { name, c_type, flags }),
            _ => Err("a parameter is [name, C type] or [name, C type, flags]"),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Typedef {
    #[serde(rename = "type")]
    pub(super) c_type: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Enum {
    pub(super) size: usize,
    pub(super) values: Named<i64>,
    #[serde(default)]
    pub(super) since: Named<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Flags {
    #[serde(rename = "type")]
    pub(super) c_type: String,
    pub(super) values: Named<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Record {
    pub(super) kind: RecordKind,
    pub(super) size: usize,
    pub(super) align: usize,
    pub(super) fields: Vec<Field>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum RecordKind {
    Struct,
    Union,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Field {
    pub(super) name: String,
    #[serde(rename = "type")]
    pub(super) c_type: String,
    pub(super) offset: usize,
    pub(super) size: usize,
    pub(super) since: Option<String>,
}

impl Table {
    /// Refuses a table that contradicts itself. Whether its layouts are those that C would give
    /// the fields is left to the assertions in the generated code.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let table: Self = toml::from_str(text)?;
        table.check_names()?;
        for (name, function) in &table.functions {
            table.check_function(function).with_context(|| format!("function `{name}`"))?;
        }
        for (name, record) in &table.records {
            record.check().with_context(|| format!("record `{name}`"))?;
        }
        for (name, Enum { values, since, .. }) in &table.enums {
            for dated in since.keys() {
                ensure!(values.contains_key(dated), "enum `{name}` has no value `{dated}` to date");
            }
        }
        for name in table.capabilities.keys() {
            let needed = table.functions.values().any(|f| f.capability.as_ref() == Some(name));
            ensure!(needed, "no function belongs to capability `{name}`");
        }
        Ok(table)
    }

    /// Whether C knows a type of this name.
    pub(super) fn defines(&self, name: &str) -> bool {
        self.typedefs.contains_key(name)
            || self.enums.contains_key(name)
            || self.records.contains_key(name)
    }

    fn check_names(&self) -> Result<()> {
        let types = self.typedefs.keys().chain(self.enums.keys()).chain(self.records.keys());
        let values = (self.enums.values().map(|item| &item.values))
            .chain(self.flags.values().map(|item| &item.values))
            .chain(self.constants.values())
            .chain([&self.errors])
            .flat_map(Named::keys);
        let ours = self.flags.keys().chain(self.capabilities.keys());
        distinct(types.chain(values).chain(ours).chain(self.functions.keys()))
    }

    fn check_function(&self, function: &Function) -> Result<()> {
        distinct(function.params.iter().map(|param| &param.name))?;
        ensure!(
            function.optional == function.capability.is_some(),
            "an optional function, and no other, names a capability"
        );
        if let Some(name) = &function.capability {
            ensure!(self.capabilities.contains_key(name), "unknown capability `{name}`");
        }
        for Param { name, c_type, flags } in &function.params {
            ensure!(!c_type.contains('['), "C passes the array `{name}` as a pointer: write that");
            if let Some(set) = flags {
                let flags =
                    self.flags.get(set).with_context(|| format!("unknown flags `{set}`"))?;
                let width = &flags.c_type;
                ensure!(width == c_type, "`{name}` is `{c_type}`, but `{set}` is `{width}`");
            }
        }
        Ok(())
    }
}

impl Record {
    fn check(&self) -> Result<()> {
        let Self { size, align, .. } = *self;
        distinct(self.fields.iter().map(|field| &field.name))?;
        ensure!(!self.fields.is_empty(), "it has no field");
        ensure!(
            align.is_power_of_two() && size.is_multiple_of(align),
            "no type has size {size} and alignment {align}"
        );
        let mut free = 0;
        for field @ Field { name, offset, .. } in &self.fields {
            let end = offset.saturating_add(field.size);
            ensure!(end <= size, "field `{name}` ends at byte {end} of {size}");
            match self.kind {
                RecordKind::Struct => ensure!(*offset >= free, "field `{name}` overlaps another"),
                RecordKind::Union => ensure!(*offset == 0, "field `{name}` does not start at 0"),
            }
            free = end;
        }
        Ok(())
    }
}

/// Checks that `names` are C identifiers, and that none comes twice.
fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = BTreeSet::new();
    for name in names {
        let valid = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        ensure!(valid, "`{name}` is no C identifier");
        ensure!(seen.insert(name), "`{name}` is defined twice");
    }
    Ok(())
}
