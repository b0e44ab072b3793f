//! C types, as the tables spell them, in Rust.

use anyhow::{Context, Result, bail};

use super::table::Table;

/// The C name, the Rust name, and for an integer the least and the greatest value.
type Primitive = (&'static str, &'static str, Option<(i128, i128)>);

macro_rules! integer {
    ($c:literal, $rust:ty) => {
        ($c, stringify!($rust), Some((<$rust>::MIN as i128, <$rust>::MAX as i128)))
    };
}

const PRIMITIVES: [Primitive; 14] = [
    ("bool", "bool", None),
    ("char", "core::ffi::c_char", None),
    ("float", "f32", None),
    ("double", "f64", None),
    integer!("int", i32),
    integer!("size_t", usize),
    integer!("int8_t", i8),
    integer!("int16_t", i16),
    integer!("int32_t", i32),
    integer!("int64_t", i64),
    integer!("uint8_t", u8),
    integer!("uint16_t", u16),
    integer!("uint32_t", u32),
    integer!("uint64_t", u64),
];

/// The Rust spelling of a type that has values, which `void` has not.
pub(super) fn rust(table: &Table, c: &str) -> Result<String> {
    let c = c.trim();
    if let Some((returns, params)) = c.strip_suffix(')').and_then(|c| c.split_once("(*)(")) {
        let params = params.split(',').filter(|param| !matches!(param.trim(), "" | "void"));
        let params = params.map(|param| rust(table, param)).collect::<Result<Vec<_>>>()?;
        let arrow = arrow(table, returns)?;
        return Ok(format!("Option<unsafe extern \"C\" fn({}){arrow}>", params.join(", ")));
    }
    if let Some((element, rest)) = c.split_once('[') {
        let (len, inner) = rest.split_once(']').with_context(|| format!("`{c}` lacks a `]`"))?;
        let len: usize = len.parse().with_context(|| format!("`{c}` has no length"))?;
        return Ok(format!("[{}; {len}]", rust(table, &format!("{element}{inner}"))?));
    }
    let (c, _) = without_const(c);
    if let Some(pointee) = c.strip_suffix('*') {
        let (pointee, constant) = without_const(pointee.trim());
        let pointee =
            if pointee == "void" { "core::ffi::c_void".into() } else { rust(table, pointee)? };
        return Ok(format!("*{} {pointee}", if constant { "const" } else { "mut" }));
    }
    match PRIMITIVES.iter().find(|primitive| primitive.0 == c) {
        Some(primitive) => Ok(primitive.1.into()),
        None if table.defines(c) => Ok(c.into()),
        None => bail!("unknown type `{c}`"),
    }
}

/// What follows a function's parameters.
pub(super) fn arrow(table: &Table, returns: &str) -> Result<String> {
    match returns.trim() {
        "void" => Ok(String::new()),
        returns => Ok(format!(" -> {}", rust(table, returns)?)),
    }
}

/// The Rust spelling of an integer type, if it can hold all of `values`.
pub(super) fn integer<'a>(
    c: &str,
    values: impl IntoIterator<Item = (&'a String, &'a i64)>,
) -> Result<&'static str> {
    let Some(&(_, rust, Some((least, greatest)))) = PRIMITIVES.iter().find(|known| known.0 == c)
    else {
        bail!("`{c}` is no integer type");
    };
    match values.into_iter().find(|&(_, &value)| !(least..=greatest).contains(&value.into())) {
        Some((name, value)) => bail!("`{name}` is {value}, which `{c}` cannot hold"),
        None => Ok(rust),
    }
}

/// Takes off a `const` that applies to the whole type. One in front of a pointer does not.
fn without_const(c: &str) -> (&str, bool) {
    let behind = c.strip_suffix("const").filter(|rest| rest.ends_with([' ', '*']));
    let in_front = || c.strip_prefix("const ").filter(|rest| !rest.contains('*'));
    behind.or_else(in_front).map_or((c, false), |rest| (rest.trim(), true))
}
