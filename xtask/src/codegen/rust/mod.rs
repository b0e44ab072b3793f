//! A table as a Rust module. Nothing here touches a file, and the layout is left to rustfmt.

mod functions;
mod types;
mod values;

use anyhow::{Context, Result};

use super::table::{Named, Table};

/// The module's files, by name.
///
/// The crate's root supplies `Library`, which finds symbols, its `Reason` for failing, and the
/// struct `owner`, which keeps the generated `Functions` in a field `functions`.
pub(super) fn module(table: &Table, owner: &str) -> Result<[(&'static str, String); 5]> {
    Ok([
        ("mod.rs", root(table)),
        ("constants.rs", values::constants(table)?),
        ("types.rs", types::all(table)?),
        ("signature.rs", functions::signatures(table)?),
        ("functions.rs", functions::calls(table, owner)?),
    ])
}

fn root(table: &Table) -> String {
    let capabilities =
        if table.capabilities.is_empty() { "" } else { "pub use functions::Capabilities;\n" };
    format!(
        "#![allow(non_camel_case_types, non_snake_case, clippy::too_many_arguments)]

        mod constants;
        mod functions;
        pub mod signature;
        mod types;

        pub use constants::*;
        {capabilities}pub(crate) use functions::Functions;
        pub use types::*;"
    )
}

/// The code for every item in turn. An error says which item it came from.
fn each<T>(
    what: &str,
    items: &Named<T>,
    code: impl Fn(&str, &T) -> Result<String>,
) -> Result<String> {
    items
        .iter()
        .map(|(name, item)| code(name, item).with_context(|| format!("{what} `{name}`")))
        .collect()
}

/// A C name as Rust will take it.
fn identifier(name: &str) -> String {
    const KEYWORDS: &str = "abstract as async await become box dyn final fn gen impl in let loop \
        macro match mod move mut override priv pub ref trait try type unsafe unsized use virtual \
        where yield";
    let reserved = KEYWORDS.split(' ').any(|keyword| keyword == name);
    if reserved { format!("r#{name}") } else { name.into() }
}

/// A sentence for a doc comment, with a space in front.
fn since(release: Option<&String>) -> String {
    match release.map(String::as_str) {
        None => String::new(),
        Some("master") => " In no release yet.".into(),
        Some(release) => format!(" Since CANN {release}."),
    }
}
