//! Typedefs, enums, flags, structs and unions.

use anyhow::{Context, Result, ensure};

use super::{each, identifier, since, values};
use crate::codegen::c_type;
use crate::codegen::table::{Enum, Field, Flags, Record, RecordKind, Table};

pub(super) fn all(table: &Table) -> Result<String> {
    let typedefs = each("typedef", &table.typedefs, |name, typedef| {
        let (c, rust) = (&typedef.c_type, c_type::rust(table, &typedef.c_type)?);
        Ok(format!("/// `{c}` in C.\npub type {name} = {rust};\n"))
    })?;
    let enums = each("enum", &table.enums, enumeration)?;
    let flags = each("flags", &table.flags, |name, set| flags(table, name, set))?;
    let records = each("record", &table.records, |name, item| record(table, name, item))?;
    Ok(format!(
        "use core::fmt;\nuse core::mem::{{offset_of, zeroed}};\n\n{typedefs}\n{enums}{flags}{records}"
    ))
}

fn enumeration(name: &str, Enum { size, values, since: dates }: &Enum) -> Result<String> {
    ensure!([1, 2, 4, 8].contains(size), "no integer has {size} bytes");
    let sign = if values.values().any(|&value| value < 0) { "" } else { "u" };
    let integer = c_type::integer(&format!("{sign}int{}_t", size * 8), values)?;
    let constants = each("value", values, |name, value| {
        let since = since(dates.get(name));
        Ok(format!("/// {value}.{since}\npub const {name}: Self = Self({value});\n"))
    })?;
    let names = values::names(values);
    Ok(format!(
        "/// A C enum. It may hold a value that has no name here.
        #[repr(transparent)]
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct {name}(pub {integer});

        impl {name} {{ {constants} }}

        impl fmt::Debug for {name} {{
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {{
                f.write_str(match self.0 {{
                    {names} other => return write!(f, \"{name}({{other}})\"),
                }})
            }}
        }}\n\n"
    ))
}

/// rustfmt leaves the inside of a macro alone, so this is laid out here.
fn flags(table: &Table, name: &str, Flags { c_type, values }: &Flags) -> Result<String> {
    let integer = c_type::integer(c_type, values)?;
    let takers: String = (table.functions.iter())
        .filter(|(_, function)| function.params.iter().any(|p| p.flags.as_deref() == Some(name)))
        .map(|(taker, _)| format!("    /// - `{taker}`\n"))
        .collect();
    ensure!(!takers.is_empty(), "no function takes them");
    let constants = each("value", values, |name, value| {
        Ok(format!("        /// {value:#x}.\n        const {name} = {value:#x};\n"))
    })?;
    Ok(format!(
        "bitflags::bitflags! {{
    /// The flags of:
{takers}    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct {name}: {integer} {{
{constants}    }}
}}\n\n"
    ))
}

fn record(table: &Table, name: &str, record: &Record) -> Result<String> {
    let Record { kind, size, align, .. } = record;
    let mut fields = String::new();
    let mut layout = format!(
        "assert!(size_of::<{name}>() == {size});\nassert!(align_of::<{name}>() == {align});\n"
    );
    for Field { name: field, c_type: c, offset, size, since: release } in &record.fields {
        let rust = c_type::rust(table, c).with_context(|| format!("field `{field}`"))?;
        let (field, since) = (identifier(field), since(release.as_ref()));
        fields += &format!("/// `{c}` at byte {offset}.{since}\npub {field}: {rust},\n");
        layout += &format!("assert!(offset_of!({name}, {field}) == {offset});\n");
        layout += &format!("assert!(size_of::<{rust}>() == {size});\n");
    }
    let (keyword, derive_debug, debug) = match kind {
        RecordKind::Struct => ("struct", ", Debug", String::new()),
        RecordKind::Union => ("union", "", opaque_debug(name)),
    };
    Ok(format!(
        "/// A C {keyword} of {size} bytes. Its default is all zeros.
        #[repr(C)]
        #[derive(Clone, Copy{derive_debug})]
        pub {keyword} {name} {{ {fields} }}

        const _: () = {{ {layout} }};

        impl Default for {name} {{
            fn default() -> Self {{
                // SAFETY: zero is valid for every C type as it is bound here.
                unsafe {{ zeroed() }}
            }}
        }}\n\n{debug}"
    ))
}

/// A union does not know which of its fields is in use.
fn opaque_debug(name: &str) -> String {
    format!(
        "impl fmt::Debug for {name} {{
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {{
                f.debug_struct(\"{name}\").finish_non_exhaustive()
            }}
        }}\n\n"
    )
}
