//! `cargo xtask latency-chart`: the latencies that `xlane bench preempt --json` gives, as bars.

use std::io;

use anyhow::{Context, Result, ensure};
use plotters::prelude::*;
use serde::Deserialize;

use super::chart::{INK, LIMIT, MUTED, PEER, XLANE, bold, plain};

// All in pixels.
const WIDTH: i32 = 860;
const TOP: i32 = 84;
const ROW_HEIGHT: i32 = 32;
const BARS_LEFT: i32 = 130;
const BARS_WIDTH: i32 = 540;

#[derive(Deserialize)]
struct Row {
    case: String,
    p50_us: Option<f64>,
    p99_us: Option<f64>,
    p50_over_alone: Option<f64>,
}

pub(crate) fn run() -> Result<()> {
    print!("{}", render(&io::read_to_string(io::stdin())?)?);
    Ok(())
}

fn render(lines: &str) -> Result<String> {
    let rows: Vec<Row> = (lines.lines().map(serde_json::from_str).collect::<Result<_, _>>())
        .context("the input is not that of `xlane bench preempt --json`")?;
    let bars =
        rows.iter().filter_map(|it| Some((&it.case, it.p50_us?, it.p99_us?, it.p50_over_alone?)));
    let bars = Vec::from_iter(bars);
    ensure!(!bars.is_empty(), "the input has no latency; pipe in `xlane bench preempt --json`");
    let longest = bars.iter().map(|bar| bar.2).fold(f64::MIN_POSITIVE, f64::max);
    let end = |micros: f64| BARS_LEFT + (micros / longest * f64::from(BARS_WIDTH)) as i32;

    let mut svg = String::new();
    let size = (WIDTH as u32, (TOP + bars.len() as i32 * ROW_HEIGHT) as u32);
    let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    area.fill(&WHITE)?;
    area.draw_text("Ten urgent kernels of 100 µs, behind bulk work", &bold(24, &INK), (24, 26))?;
    let key = "On one host execution unit. Solid: the median. Pale: the 99th percentile.";
    area.draw_text(key, &plain(16, &MUTED), (24, 50))?;
    for (middle, (case, p50, p99, ratio)) in (TOP..).step_by(ROW_HEIGHT as usize).zip(bars) {
        let color = if case.starts_with("level") { XLANE } else { PEER };
        for (micros, color) in [(p99, LIMIT), (p50, color)] {
            area.draw(&Rectangle::new(
                [(BARS_LEFT, middle - 10), (end(micros), middle + 10)],
                color.filled(),
            ))?;
        }
        area.draw_text(case, &plain(16, &INK), (24, middle))?;
        let label = format!("{:.2} ms, {ratio:.2}×", p50 / 1e3);
        area.draw_text(&label, &plain(16, &INK), (end(p99) + 8, middle))?;
    }
    area.present()?;
    drop(area);
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cases_with_a_latency_are_drawn() {
        let level = r#"{"case": "level2", "p50_us": 1140, "p99_us": 1300, "p50_over_alone": 1.06}"#;
        let other = r#"{"case": "share-75", "p50_us": null}"#;
        let svg = render(&format!("{level}\n{other}\n")).unwrap();
        assert!(svg.contains("1.14 ms, 1.06×") && !svg.contains("share-75"));
        assert!(render(other).is_err() && render("a table").is_err());
    }
}
