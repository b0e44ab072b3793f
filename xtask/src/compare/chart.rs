//! The bandwidth chart: a panel for each path, and a pair of bars for each workload and direction.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::markdown::figure;
use super::matrix::{Job, Op, Path, Workload};
use super::results::Results;
use super::statistics::Duel;
use super::targets;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub(super) const INK: RGBColor = RGBColor(0x1f, 0x29, 0x37);
pub(super) const MUTED: RGBColor = RGBColor(0x6b, 0x72, 0x80);
const RULE: RGBColor = RGBColor(0xe5, 0xe7, 0xeb);
pub(super) const XLANE: RGBColor = RGBColor(0x25, 0x63, 0xeb);
pub(super) const PEER: RGBColor = RGBColor(0xa3, 0xab, 0xb8);
pub(super) const LIMIT: RGBColor = RGBColor(0xdf, 0xe9, 0xfc);
const MISSED: RGBColor = RGBColor(0xc2, 0x41, 0x0c);

// All in pixels.
const WIDTH: i32 = 1080;
const MARGIN: i32 = 24;
const HEADER_HEIGHT: i32 = 104;
const PANEL_TITLE_HEIGHT: i32 = 32;
const ROW_HEIGHT: i32 = 46;
const ROW_LABEL_WIDTH: i32 = 84;
const BAR_HEIGHT: i32 = 14;
const PANEL_GAP: i32 = 28;
/// Kept free at the right of a panel, for a bar's figure and the ratio.
const FIGURES_WIDTH: i32 = 96;

pub(super) fn render(results: &Results) -> Result<String> {
    let ran = |path, (workload, op)| results.attempted(Job::Python(path, workload, op));
    let cases: Vec<_> = Workload::BULK
        .into_iter()
        .flat_map(|workload| Op::ALL.map(|op| (workload, op)))
        .filter(|&case| Path::ALL.into_iter().any(|path| ran(path, case)))
        .collect();
    let paths: Vec<_> =
        Path::ALL.into_iter().filter(|&path| cases.iter().any(|&case| ran(path, case))).collect();

    let mut svg = String::new();
    let size = (WIDTH as u32, (HEADER_HEIGHT + row_top(cases.len()) + MARGIN) as u32);
    draw(SVGBackend::with_string(&mut svg, size).into_drawing_area(), results, &paths, &cases)?;
    Ok(svg)
}

fn draw(root: Area, results: &Results, paths: &[Path], cases: &[(Workload, Op)]) -> Result<()> {
    root.fill(&WHITE)?;
    let (header, body) = root.margin(0, 0, MARGIN, MARGIN).split_vertically(HEADER_HEIGHT);
    draw_header(&header, results)?;

    let (labels, panels) = body.split_horizontally(ROW_LABEL_WIDTH - PANEL_GAP);
    for (index, (workload, op)) in cases.iter().enumerate() {
        let middle = row_top(index) + ROW_HEIGHT / 2;
        labels.draw_text(&format!("{workload} {op}"), &plain(16, &INK), (0, middle))?;
    }
    for (&path, panel) in paths.iter().zip(panels.split_evenly((1, paths.len().max(1)))) {
        draw_panel(&panel.margin(0, 0, PANEL_GAP, 0), results, path, cases)?;
    }
    Ok(root.present()?)
}

fn draw_header(area: &Area, results: &Results) -> Result<()> {
    area.draw_text("Bandwidth between two Python processes, GB/s", &bold(24, &INK), (0, 30))?;
    let rounds = results.rounds();
    let subtitle = format!("{}. Rounds: {rounds}. Each panel has its own scale.", results.host);
    area.draw_text(&subtitle, &plain(16, &MUTED), (0, 54))?;

    let legend = [
        (0, XLANE, "xlane"),
        (80, PEER, "best of NIXL and Mooncake, tuned"),
        (350, LIMIT, "the bare mechanism, with no engine"),
        (630, MISSED, "a ratio that misses its target"),
    ];
    for (x, color, label) in legend {
        area.draw(&Rectangle::new([(x, 74), (x + 12, 86)], color.filled()))?;
        area.draw_text(label, &plain(16, &INK), (x + 18, 81))?;
    }
    Ok(())
}

fn draw_panel(area: &Area, results: &Results, path: Path, cases: &[(Workload, Op)]) -> Result<()> {
    let width = area.dim_in_pixel().0 as i32;
    let middle = PANEL_TITLE_HEIGHT / 2;
    area.draw_text(path.title(), &bold(19, &INK), (0, middle))?;
    area.draw_text("ratio", &flush_right(plain(15, &MUTED)), (width, middle))?;

    let limit = |workload| results.limit(path, workload).map(|limit| limit.value);
    let duels: Vec<_> =
        cases.iter().map(|&(workload, op)| results.duel(path, workload, op)).collect();
    let longest = (duels.iter().zip(cases))
        .flat_map(|(duel, &(workload, _))| [duel.xlane, peer_figure(duel), limit(workload)])
        .flatten()
        .fold(f64::MIN_POSITIVE, f64::max);
    let length = |gbps: f64| ((gbps / longest * f64::from(width - FIGURES_WIDTH)) as i32).max(1);

    for (index, (duel, &(workload, op))) in duels.iter().zip(cases).enumerate() {
        let top = row_top(index);
        let middle = top + ROW_HEIGHT / 2;
        if index == 0 || cases[index - 1].0 != workload {
            area.draw(&PathElement::new([(0, top), (width, top)], RULE))?;
        }
        if let Some(gbps) = limit(workload) {
            let corners = [(0, middle - BAR_HEIGHT - 4), (length(gbps), middle + BAR_HEIGHT + 4)];
            area.draw(&Rectangle::new(corners, LIMIT.filled()))?;
        }
        let bars =
            [(duel.xlane, XLANE, middle - BAR_HEIGHT - 1), (peer_figure(duel), PEER, middle + 1)];
        for (gbps, color, top) in bars {
            let Some(gbps) = gbps else { continue };
            let end = length(gbps);
            area.draw(&Rectangle::new([(0, top), (end, top + BAR_HEIGHT)], color.filled()))?;
            area.draw_text(&figure(gbps), &plain(14, &INK), (end + 5, top + BAR_HEIGHT / 2 + 1))?;
        }
        if let Some(ratio) = duel.ratio.map(|ratio| ratio.median) {
            let met = targets::ratio(path, workload, op).is_none_or(|goal| goal.is_met_by(ratio));
            let style = flush_right(bold(17, if met { &INK } else { &MISSED }));
            let decimals = if ratio < 10.0 { 2 } else { 1 };
            area.draw_text(&format!("{ratio:.decimals$}×"), &style, (width, middle))?;
        }
    }
    Ok(())
}

fn peer_figure(duel: &Duel) -> Option<f64> {
    duel.peer.map(|(_, gbps)| gbps)
}

fn row_top(index: usize) -> i32 {
    PANEL_TITLE_HEIGHT + index as i32 * ROW_HEIGHT
}

pub(super) fn plain(size: u32, color: &RGBColor) -> TextStyle<'static> {
    text(size, FontStyle::Normal, color)
}

pub(super) fn bold(size: u32, color: &RGBColor) -> TextStyle<'static> {
    text(size, FontStyle::Bold, color)
}

fn text(size: u32, weight: FontStyle, color: &RGBColor) -> TextStyle<'static> {
    ("sans-serif", size, weight).into_font().color(color).pos(Pos::new(HPos::Left, VPos::Center))
}

fn flush_right(style: TextStyle<'static>) -> TextStyle<'static> {
    style.pos(Pos::new(HPos::Right, VPos::Center))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::fixture;

    /// The value of `attribute` in every element that contains `needle`.
    fn attributes(svg: &str, needle: &str, attribute: &str) -> Vec<String> {
        let value = |element: &str| {
            let (_, rest) = element.split_once(&format!(" {attribute}=\""))?;
            Some(rest.split_once('"')?.0.to_owned())
        };
        svg.split('<').filter(|element| element.contains(needle)).filter_map(value).collect()
    }

    fn hex(RGBColor(r, g, b): RGBColor) -> String {
        format!("#{r:02X}{g:02X}{b:02X}")
    }

    #[test]
    fn bars_are_as_long_as_their_figures() {
        let svg = render(&fixture::results()).unwrap();
        // The first shape of each colour is its swatch in the legend.
        let length = |color| attributes(&svg, &hex(color), "width")[1].parse::<f64>().unwrap();
        assert!((length(XLANE) / length(LIMIT) - 15.0 / 20.0).abs() < 0.01);
        assert!((length(PEER) / length(LIMIT) - 6.5 / 20.0).abs() < 0.01);
    }

    #[test]
    fn only_a_missed_ratio_stands_out() {
        let svg = render(&fixture::results()).unwrap();
        assert_eq!(attributes(&svg, "2.00×", "fill"), [hex(INK)]);
        assert_eq!(attributes(&svg, "11.0×", "fill"), [hex(MISSED)]);
    }

    #[test]
    fn a_run_without_bandwidth_still_has_a_chart() {
        let results = Results { rows: Vec::new(), ..fixture::results() };
        assert!(render(&results).unwrap().trim_end().ends_with("</svg>"));
    }
}
