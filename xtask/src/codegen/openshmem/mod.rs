//! OpenSHMEM's typed families as C. Each family is written once, and the preprocessor repeats it
//! for its types, which keeps some 1,700 routines to a few pages.

mod table;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use indexmap::IndexSet;

use self::table::{Routine, Table};
use super::output::{Folder, MARK};

pub(super) const TABLE: &str = "crates/xlane-shmem/routines.toml";

pub(super) fn generate(table: &str) -> Result<[Folder; 2]> {
    let table: Table = toml::from_str(table)?;
    let marked = |code: String| format!("/* {MARK} from {TABLE}. */\n{code}");

    let mut headers = Folder::new("crates/xlane-shmem/include/xlane-shmem");
    headers.add("types.h", marked(type_lists(&table)?));
    headers.add("routines.h", marked(prototypes(&table, "")?));
    headers.add("shifted.h", marked(prototypes(&table, "p")?));
    headers.add("generics.h", marked(generics(&table)?));
    let mut sources = Folder::new("crates/xlane-shmem/c");
    sources.add("routines.c", marked(format!("#include \"core.h\"\n{}", wrappers(&table)?)));
    Ok([headers, sources])
}

fn each(set: &str) -> String {
    format!("XLANE_SHMEM_EACH_{}", set.to_uppercase())
}

fn distinct(set: &str) -> String {
    format!("XLANE_SHMEM_DISTINCT_{}", set.to_uppercase())
}

/// A macro that applies `X` to each of the `members`, with the parameters in `more` passed on.
fn list(table: &Table, name: &str, members: &IndexSet<&str>, more: &str) -> String {
    let entries: Vec<_> =
        members.iter().map(|&name| format!("X({name}, {}{more})", table.types[name])).collect();
    let lines: Vec<_> = entries.chunks(4).map(|line| line.join(" ")).collect();
    define(&format!("{name}(X{more})"), &lines)
}

fn define(head: &str, lines: &[String]) -> String {
    format!("#define {head} \\\n    {}\n", lines.join(" \\\n    "))
}

fn type_lists(table: &Table) -> Result<String> {
    table.sets.keys().map(|set| Ok(list(table, &each(set), &table.members(set)?, ""))).collect()
}

/// A `line` for every routine, which is also told the type that the routine works on.
fn families(table: &Table, line: impl Fn(&Routine, &str) -> String) -> Result<String> {
    let mut code = String::new();
    for family in &table.families {
        let element = if family.types.is_some() { "T" } else { "long" };
        let lines: Vec<_> = family.all_forms()?.iter().map(|form| line(form, element)).collect();
        code += &format!("\n/* {} */\n", family.title);
        code += &match &family.types {
            None => lines.join("\n") + "\n",
            Some(set) => {
                table.members(set)?;
                let definition = define("XLANE_SHMEM_FAMILY(N, T)", &lines);
                format!(
                    "{definition}{}(XLANE_SHMEM_FAMILY)\n#undef XLANE_SHMEM_FAMILY\n",
                    each(set)
                )
            }
        };
    }
    Ok(code)
}

fn prototypes(table: &Table, prefix: &str) -> Result<String> {
    families(table, |routine @ Routine { result, parameters, .. }, _| {
        format!("{result}{prefix}{}({parameters});", routine.pasted_name())
    })
}

fn wrappers(table: &Table) -> Result<String> {
    families(table, |routine @ Routine { result, parameters, body, .. }, element| {
        let (result, name) = (result.trim_end(), routine.pasted_name());
        format!("ROUTINE({element}, {result}, {name}, ({parameters}), {body})")
    })
}

fn generics(table: &Table) -> Result<String> {
    let (mut sets, mut macros) = (IndexSet::new(), String::new());
    for family in table.families.iter().filter(|family| family.generic) {
        let title = &family.title;
        let set = family.types.as_ref().with_context(|| format!("`{title}` has no types"))?;
        let chooser = if family.contexts { "GENERIC_CTX" } else { "GENERIC" };
        sets.insert(set);
        macros += &format!("\n/* {title} */\n");
        for Routine { name, .. } in family.routines()? {
            let suffix = name.strip_prefix("shmem_#");
            let suffix = suffix.with_context(|| format!("`{name}` cannot be generic"))?;
            macros += &format!(
                "#define shmem{suffix}(...) XLANE_SHMEM_{chooser}({}, {suffix}, __VA_ARGS__)\n",
                distinct(set)
            );
        }
    }
    let lists =
        sets.iter().map(|set| Ok(list(table, &distinct(set), &table.distinct(set)?, ", P, S")));
    Ok(lists.collect::<Result<String>>()? + &macros)
}
