//! Sections, tables and numbers as the report prints them.

use comfy_table::{Table, presets};

pub(super) const ABSENT: &str = "n/a";

/// A heading, a note and a table; nothing at all if there are no rows.
pub(super) fn section<const N: usize>(
    title: &str,
    note: &str,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let escape = |cell: String| cell.replace('|', "\\|").replace('\n', " ");
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(escape)));
    if table.is_empty() { String::new() } else { format!("\n## {title}\n\n{note}\n\n{table}\n") }
}

/// Three significant digits, but never fewer than the whole part.
pub(super) fn figure(value: impl Into<Option<f64>>) -> String {
    match value.into() {
        None => ABSENT.to_owned(),
        Some(value) if value < 0.0 => format!("−{}", figure(-value)),
        Some(value) if value == 0.0 || value >= 99.95 => format!("{value:.0}"),
        Some(value) if value >= 9.995 => format!("{value:.1}"),
        Some(value) if value >= 0.9995 => format!("{value:.2}"),
        Some(value) if value >= 0.00995 => format!("{value:.3}"),
        Some(value) => format!("{value:.4}"),
    }
}
