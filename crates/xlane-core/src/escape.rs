use std::fmt::{self, Write};

/// Displays text that another process or a file supplied, so that it cannot steer a terminal, start
/// a line of its own or reorder its neighbours.
///
/// The escapes are JSON's, so JSON that passes through keeps its meaning. A backslash is left as it
/// is, so text may pass through twice.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<T>(pub T);

impl<T: fmt::Display> fmt::Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(Escaping(f), "{}", self.0)
    }
}

struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|next| match next {
            '\n' | '\r' | '\t' => write!(self.0, "{}", next.escape_default()),
            _ if next.is_control() || is_invisible(next) => (next.encode_utf16(&mut [0; 2]).iter())
                .try_for_each(|unit| write!(self.0, "\\u{unit:04x}")),
            _ => self.0.write_char(next),
        })
    }
}

/// Marks of direction, separators of lines, and what has no width. Not the two joiners, U+200C and
/// U+200D, which some scripts are spelt with.
fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{61c}'
            | '\u{200b}'
            | '\u{200e}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}'
            | '\u{feff}'
            | '\u{fff9}'..='\u{fffb}'
            | '\u{e0000}'..='\u{e007f}'
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_mislead_is_escaped_and_only_once() {
        for (text, shown) in [
            ("a\r\n\tb\0", r"a\r\n\tb\u0000"),
            ("\x1b[2J\x7f\u{9b}2J", r"\u001b[2J\u007f\u009b2J"),
            ("\u{202e}\u{2066}\u{61c}\u{2028}", r"\u202e\u2066\u061c\u2028"),
            ("\u{e0041}", r"\udb40\udc41"),
            (r#"naïve "缓存" \ שלום"#, r#"naïve "缓存" \ שלום"#),
        ] {
            assert_eq!(Escaped(text).to_string(), shown);
            assert_eq!(Escaped(shown).to_string(), shown);
        }
    }
}
