//! The functions: their types, finding them, and calling them.

use anyhow::{Context, Result};

use super::{each, identifier, since};
use crate::codegen::c_type;
use crate::codegen::table::{Function, Param, Table};

pub(super) fn signatures(table: &Table) -> Result<String> {
    let aliases = each("function", &table.functions, |name, function| {
        let (params, arrow) = (params(table, function)?, c_type::arrow(table, &function.returns)?);
        Ok(format!(
            "/// The type of `{name}`.\npub type {name} = unsafe extern \"C\" fn({params}){arrow};\n"
        ))
    })?;
    let names: String = table.functions.keys().map(|name| format!("\"{name}\",")).collect();
    Ok(format!(
        "//! The type of a pointer to each function, under the function's name.

        use super::types::*;

        {aliases}
        /// The name of every function.
        pub const NAMES: &[&str] = &[{names}];"
    ))
}

pub(super) fn calls(table: &Table, owner: &str) -> Result<String> {
    let (mut fields, mut lookups) = (String::new(), String::new());
    for (name, function) in &table.functions {
        if function.optional {
            fields += &format!("{name}: Option<signature::{name}>,\n");
            lookups += &format!("{name}: library.optional(c\"{name}\"),\n");
        } else {
            fields += &format!("{name}: signature::{name},\n");
            lookups += &format!("{name}: library.required(c\"{name}\")?,\n");
        }
    }
    let capabilities = capabilities(table, owner);
    let methods = each("function", &table.functions, |name, item| method(table, name, item))?;
    Ok(format!(
        "use super::signature;
        use super::types::*;
        use crate::{{{owner}, Library, Reason}};

        pub(crate) struct Functions {{ {fields} }}

        impl Functions {{
            /// # Safety
            ///
            /// Whatever `library` exports under these names has the table's signature.
            pub(crate) unsafe fn find(library: &Library) -> Result<Self, Reason> {{
                // SAFETY: each is given its own signature, for which the caller vouches.
                unsafe {{ Ok(Self {{ {lookups} }}) }}
            }}
        }}

        {capabilities}

        /// The library's functions, under their C names.
        ///
        /// # Safety
        ///
        /// Each is a bare call into C. Pointers and handles must be valid for all that the
        /// function does with them, and for queued work until that work has ended.
        #[allow(clippy::missing_safety_doc, reason = \"one contract covers them all\")]
        impl {owner} {{ {methods} }}"
    ))
}

fn capabilities(table: &Table, owner: &str) -> String {
    if table.capabilities.is_empty() {
        return String::new();
    }
    let (mut flags, mut tests) = (String::new(), String::new());
    for (bit, (name, meaning)) in table.capabilities.iter().enumerate() {
        let present: Vec<_> = (table.functions.iter())
            .filter(|(_, function)| function.capability.as_ref() == Some(name))
            .map(|(member, _)| format!("self.functions.{member}.is_some()"))
            .collect();
        flags += &format!("        /// {meaning}\n        const {name} = 1 << {bit};\n");
        tests += &format!("found.set(Capabilities::{name}, {});\n", present.join(" && "));
    }
    format!(
        "bitflags::bitflags! {{
    /// Groups of functions that a library may lack.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Capabilities: u64 {{
{flags}    }}
}}

        impl {owner} {{
            /// The groups of which this library has every function.
            pub fn capabilities(&self) -> Capabilities {{
                let mut found = Capabilities::empty();
                {tests} found
            }}
        }}"
    )
}

fn method(table: &Table, name: &str, function: &Function) -> Result<String> {
    let Function { group, library, returns, .. } = function;
    let since = since(function.since.as_ref());
    let deprecated = if function.deprecated { " Deprecated." } else { "" };
    let mut doc = format!("/// In `{library}`, group `{group}`.{since}{deprecated}");

    let params = params(table, function)?;
    let args: Vec<_> = function.params.iter().map(|param| identifier(&param.name)).collect();
    let args = args.join(", ");
    let mut arrow = c_type::arrow(table, returns)?;
    let mut call = format!("unsafe {{ (self.functions.{name})({args}) }}");
    if let Some(capability) = &function.capability {
        doc +=
            &format!("\n///\n/// `None` if absent, which clears [`Capabilities::{capability}`].");
        arrow = format!(" -> Option<{}>", arrow.strip_prefix(" -> ").unwrap_or("()"));
        call = format!("self.functions.{name}.map(|function| unsafe {{ function({args}) }})");
    }
    Ok(format!(
        "{doc}
        #[inline]
        pub unsafe fn {name}(&self, {params}){arrow} {{
            // SAFETY: the library stays loaded, and the caller answers for the rest.
            {call}
        }}\n\n"
    ))
}

fn params(table: &Table, function: &Function) -> Result<String> {
    let param = |Param { name, c_type, flags }: &Param| {
        let rust = c_type::rust(table, c_type).with_context(|| format!("parameter `{name}`"))?;
        Ok(format!("{}: {}", identifier(name), flags.as_ref().unwrap_or(&rust)))
    };
    Ok(function.params.iter().map(param).collect::<Result<Vec<_>>>()?.join(", "))
}
