//! Layers: which one a tensor belongs to, and ranges of them.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};

/// The first number in a tensor's name.
pub(crate) fn layer_of(name: &str) -> Option<u64> {
    let digits = name.split(|c: char| !c.is_ascii_digit()).find(|run| !run.is_empty())?;
    digits.parse().ok()
}

/// The layers from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Layers {
    start: u64,
    end: Option<u64>,
}

impl Layers {
    pub(crate) fn contains(&self, layer: u64) -> bool {
        self.start <= layer && self.end.is_none_or(|end| layer < end)
    }

    fn only(layer: u64) -> Self {
        Self { start: layer, end: layer.checked_add(1) }
    }

    /// Spells a set of layers as ranges, such as `0..4, 8..9`.
    pub(crate) fn describe(layers: &BTreeSet<u64>) -> String {
        const SHOWN: usize = 8;
        let layers: Vec<_> = layers.iter().copied().collect();
        let mut runs = layers
            .chunk_by(|a, b| a + 1 == *b)
            .map(|run| Self { start: run[0], ..Self::only(run[run.len() - 1]) }.to_string());
        let shown = runs.by_ref().take(SHOWN).collect::<Vec<_>>().join(", ");
        if runs.next().is_some() { shown + " and more" } else { shown }
    }
}

impl FromStr for Layers {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number =
            |text: &str| text.trim().parse::<u64>().ok().context("write A..B, A.., ..B or A");
        let bound = |text: &str| (!text.is_empty()).then(|| number(text)).transpose();
        let Some((start, end)) = text.split_once("..") else { return number(text).map(Self::only) };
        let layers = Self { start: bound(start)?.unwrap_or(0), end: bound(end)? };
        ensure!(layers.contains(layers.start), "the end is excluded, so it must exceed the start");
        Ok(layers)
    }
}

impl fmt::Display for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..", self.start)?;
        self.end.map_or(Ok(()), |end| write!(f, "{end}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_is_the_first_number_in_the_name() {
        assert_eq!(layer_of("layers.12.key"), Some(12));
        assert_eq!(layer_of("h07_head3"), Some(7));
        assert_eq!(layer_of("层²٣.value"), None);
    }

    #[test]
    fn ranges_may_be_open_but_not_empty() {
        let spelled = |text: &str| text.parse::<Layers>().ok().map(|layers| layers.to_string());
        for (text, range) in [("2..5", "2..5"), ("..5", "0..5"), ("2..", "2.."), ("4", "4..5")] {
            assert_eq!(spelled(text).as_deref(), Some(range));
        }
        for text in ["", "5..5", "5..2", "..0", "2-5", "-1..3", "1..=3", "1..2..3"] {
            assert_eq!(spelled(text), None, "{text}");
        }
    }

    #[test]
    fn gaps_show_in_a_description() {
        assert_eq!(Layers::describe(&[0, 1, 2, 7].into()), "0..3, 7..8");
    }
}
