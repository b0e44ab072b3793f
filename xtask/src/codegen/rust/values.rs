//! Constants and error codes.

use anyhow::{Context, Result};
use indexmap::IndexMap;

use super::each;
use crate::codegen::c_type;
use crate::codegen::table::{Named, Table};

pub(super) fn constants(table: &Table) -> Result<String> {
    let constants = each("constants of type", &table.constants, typed)?;
    let error_type = table.error_type.as_deref().unwrap_or("int");
    let code = c_type::integer(error_type, &table.errors).context("errors")?;
    let errors = typed(error_type, &table.errors)?;
    let names = names(&table.errors);
    Ok(format!(
        "#![allow(missing_docs, reason = \"the name and the value are all that is known\")]

        {constants}{errors}
        /// The C name of an error code, or `None` for a code that the table lacks.
        pub const fn name(code: {code}) -> Option<&'static str> {{
            Some(match code {{ {names} _ => return None }})
        }}"
    ))
}

fn typed(c: &str, values: &Named<i64>) -> Result<String> {
    let rust = c_type::integer(c, values)?;
    let lines = values.iter().map(|(name, value)| format!("pub const {name}: {rust} = {value};\n"));
    Ok(lines.collect::<String>() + "\n")
}

/// Match arms from values to names. Of two names for one value, the later is the newer.
pub(super) fn names(values: &Named<i64>) -> String {
    let names: IndexMap<_, _> = values.iter().map(|(name, value)| (value, name)).collect();
    names.iter().map(|(value, name)| format!("{value} => \"{name}\",\n")).collect()
}
