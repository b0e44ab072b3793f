//! JSON as editors and Python save it, with errors that name the field.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, ensure};
use bytesize::{ByteSize, MIB};
use serde_json::{Map, Value};

/// Far above any configuration, and far below a weights file passed by mistake.
const MAX_FILE_LEN: u64 = 64 * MIB;

pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes)?;
    let limit = ByteSize(MAX_FILE_LEN);
    ensure!(bytes.len() as u64 <= MAX_FILE_LEN, "larger than {limit}; pass a config.json");
    Ok(bytes)
}

pub(super) fn parse(bytes: &[u8]) -> Result<Value> {
    let text = quote_non_finite(&decode(bytes));
    ensure!(!text.trim().is_empty(), "it is empty");
    serde_json::from_str(&text).map_err(|error| {
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let rest = &line[line.floor_char_boundary(error.column().saturating_sub(1))..];
        anyhow!("not valid JSON: {error}, at {:?}", &rest[..rest.floor_char_boundary(40)])
    })
}

/// Decodes by the byte-order mark. Bytes that are not text can only matter inside a name.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |text: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&text.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xFF, 0xFE, text @ ..] => utf16(text, u16::from_le_bytes),
        [0xFE, 0xFF, text @ ..] => utf16(text, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, text @ ..] | text => String::from_utf8_lossy(text).into_owned(),
    }
}

/// Turns the bare `NaN` and `Infinity` that Python writes into strings.
fn quote_non_finite(mut text: &str) -> String {
    let mut quoted = String::with_capacity(text.len());
    let (mut in_string, mut escaped) = (false, false);
    while let Some(next) = text.chars().next() {
        let word = ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| text.starts_with(word));
        if !in_string && let Some(word) = word {
            quoted.extend(["\"", word, "\""]);
            text = &text[word.len()..];
            continue;
        }
        in_string ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        quoted.push(next);
        text = &text[next.len_utf8()..];
    }
    quoted
}

/// An object that knows where in the document it is.
pub(super) struct Object<'a> {
    prefix: String,
    fields: &'a Map<String, Value>,
}

impl<'a> Object<'a> {
    pub(super) fn root(document: &'a Value) -> Result<Self> {
        let fields = document.as_object().context("the top level is not a JSON object")?;
        Ok(Self { prefix: String::new(), fields })
    }

    /// The first of `names`, which are spellings of one field, that is there and not null.
    pub(super) fn get(&self, names: &[&str]) -> Option<Field<'a>> {
        names.iter().find_map(|&name| {
            let value = self.fields.get(name).filter(|value| !value.is_null())?;
            Some(Field { path: format!("{}{name}", self.prefix), value })
        })
    }

    pub(super) fn require(&self, names: &[&str]) -> Result<Field<'a>> {
        self.get(names).with_context(|| {
            let paths: Vec<_> =
                names.iter().map(|name| format!("`{}{name}`", self.prefix)).collect();
            format!("missing field {}", paths.join(" or "))
        })
    }

    pub(super) fn count(&self, names: &[&str]) -> Result<u64> {
        self.require(names)?.count()
    }

    pub(super) fn optional_count(&self, names: &[&str]) -> Result<Option<u64>> {
        self.get(names).map(|field| field.count()).transpose()
    }

    /// An absent flag is off.
    pub(super) fn flag(&self, name: &str) -> Result<bool> {
        let Some(field) = self.get(&[name]) else { return Ok(false) };
        field.value.as_bool().ok_or_else(|| field.is_not("true or false"))
    }
}

pub(super) struct Field<'a> {
    path: String,
    value: &'a Value,
}

impl<'a> Field<'a> {
    pub(super) fn count(&self) -> Result<u64> {
        let count = match self.value {
            Value::String(digits) => digits.trim().parse().ok(),
            number => number.to_string().trim_end_matches(".0").parse().ok(),
        };
        count
            .filter(|&count| count > 0)
            .ok_or_else(|| self.is_not("a whole number from 1 to 2^64-1"))
    }

    /// A number of bytes, bare or with a unit.
    pub(super) fn size(&self) -> Result<u64> {
        let with_unit = || self.value.as_str()?.trim().parse::<ByteSize>().ok();
        let size = self.count().ok().or_else(|| Some(with_unit()?.0)).filter(|&size| size > 0);
        size.ok_or_else(|| self.is_not("a positive size, such as 584 or \"16KiB\""))
    }

    pub(super) fn text(&self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.is_not("a string"))
    }

    pub(super) fn object(&self) -> Result<Object<'a>> {
        let fields = self.value.as_object().ok_or_else(|| self.is_not("an object"))?;
        Ok(Object { prefix: format!("{}.", self.path), fields })
    }

    pub(super) fn is_list(&self) -> bool {
        self.value.is_array()
    }

    pub(super) fn objects(&self) -> Result<Vec<Object<'a>>> {
        let items = self.value.as_array().ok_or_else(|| self.is_not("a list"))?;
        let item =
            |(index, value)| Field { path: format!("{}[{index}]", self.path), value }.object();
        items.iter().enumerate().map(item).collect()
    }

    pub(super) fn is_not(&self, expected: &str) -> Error {
        anyhow!("`{}` is {:.60}, but must be {expected}", self.path, self.value.to_string())
    }
}
