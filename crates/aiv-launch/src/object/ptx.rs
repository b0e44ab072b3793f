//! Finding the kernels in PTX, and the size of their parameters.

use xlane_core::Result;

use super::{Cores, KernelInfo, add};
use crate::invalid;

pub(super) fn inspect(bytes: &[u8]) -> Result<Vec<KernelInfo>> {
    let is_text = |text: &&str| text.chars().all(|c| !c.is_control() || c.is_ascii_whitespace());
    let text = str::from_utf8(bytes.strip_suffix(b"\0").unwrap_or(bytes)).ok().filter(is_text);
    let code = text.map(without_remarks).filter(|code| code.trim_start().starts_with(".version"));
    let code = code.ok_or_else(|| invalid("this is not a bundle, an ELF object or PTX"))?;

    let is_closed = code.matches('{').count() == code.matches('}').count();
    if !is_closed || !code.trim_end().ends_with(['}', ';']) && !ends_with_file_name(&code) {
        return Err(invalid("the PTX is truncated: it ends in the middle of a statement"));
    }
    let mut found = Vec::new();
    for entry in code.split(".entry").skip(1).filter(|rest| rest.starts_with(char::is_whitespace)) {
        let Some(end) = entry.find(['{', ';']).filter(|&end| entry[end..].starts_with('{')) else {
            continue; // It is declared, and has no body here.
        };
        let head = entry[..end].trim_start();
        let name = head.split(|c: char| c == '(' || c.is_whitespace()).next().unwrap_or_default();
        let size = size_of_parameters(head[name.len()..].trim_start()).ok_or_else(|| {
            invalid(format_args!("the parameters of kernel {name:?} are not understood"))
        })?;
        add(&mut found, name, Cores::Any, Some(size))?;
    }
    Ok(found)
}

/// A `.file` directive, which line information ends with, has no closing mark.
fn ends_with_file_name(code: &str) -> bool {
    code.trim_end().lines().next_back().is_some_and(|line| line.trim_start().starts_with(".file"))
}

/// `text` without its comments and strings, which may hold anything.
fn without_remarks(mut text: &str) -> String {
    let mut code = String::with_capacity(text.len());
    while let Some(start) = text.find(['/', '"']) {
        code += &text[..start];
        text = &text[start..];
        let remarks = [("//", "\n"), ("/*", "*/"), ("\"", "\"")];
        let remark =
            remarks.iter().find_map(|(open, close)| Some((text.strip_prefix(open)?, close)));
        let (kept, rest) = match remark {
            Some((inside, &close)) => {
                let rest = inside.split_once(close).map_or("", |(_, rest)| rest);
                (if close == "\n" { '\n' } else { ' ' }, rest)
            }
            None => ('/', &text[1..]),
        };
        code.push(kept);
        text = rest;
    }
    code + text
}

/// Where the last parameter ends, when each starts at its alignment.
fn size_of_parameters(after_name: &str) -> Option<u64> {
    let Some(list) = after_name.strip_prefix('(') else { return Some(0) };
    let list = list.split_once(')')?.0;
    let mut parameters = list.split(',').filter(|parameter| !parameter.trim().is_empty());
    parameters.try_fold(0_u64, |end, parameter| {
        let (size, alignment) = layout(parameter)?;
        end.checked_next_multiple_of(alignment)?.checked_add(size)
    })
}

/// The size and the alignment of a parameter such as `.param .align 8 .b8 name[24]`.
fn layout(parameter: &str) -> Option<(u64, u64)> {
    let (declaration, count) = match parameter.split_once('[') {
        Some((declaration, count)) => (declaration, count.split_once(']')?.0.trim().parse().ok()?),
        None => (parameter, 1_u64),
    };
    let mut attributes = declaration.trim_start().strip_prefix(".param")?.split('.').skip(1);
    let mut alignment = None;
    // An alignment after the type is that of what a pointer points to.
    let width = loop {
        let mut words = attributes.next()?.split_whitespace();
        match words.next()? {
            "align" => alignment = Some(words.next()?.parse().ok()?),
            "f16x2" => break 4,
            kind => break kind.strip_prefix(['b', 'u', 's', 'f'])?.parse::<u64>().ok()? / 8,
        }
    };
    Some((width.checked_mul(count)?, alignment.unwrap_or(width)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_laid_out_as_the_driver_does() {
        for (parameters, size) in [
            ("", 0),
            ("()", 0),
            ("(.param .u8 a, .param .u64 b, .param .f32 c) .maxntid 256, 1, 1", 20),
            ("(.param .u16 a, .param .align 16 .b8 b[24])", 40),
            ("(.param .u32 a, .param .u64 .ptr .global .align 1 b)", 16),
            ("( /* ) { */ .param.u32 a // .entry b() {\n )", 4),
        ] {
            let text = format!("// hi\n.version 7.0\n.visible .entry k {parameters} {{ ret; }}\n");
            let [kernel] = &inspect(text.as_bytes()).unwrap()[..] else { panic!("{text}") };
            assert_eq!((&*kernel.name, kernel.argument_size), ("k", Some(size)), "{text}");
        }
    }
}
