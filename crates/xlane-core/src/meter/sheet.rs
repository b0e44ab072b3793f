//! Values that add up by name and labels, and their text.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::instruments::{BOUNDS, Errors, Histogram};
use crate::Escaped;

/// A metric's name and its help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    name: &'static str,
    help: &'static str,
}

impl Metric {
    /// A counter's `name` ends in `_total`.
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Gauge,
    Counter,
    /// A counter that is kept in nanoseconds.
    Time,
    Histogram,
}

type Labels<'a> = &'a [(&'static str, &'a str)];
/// The numbers of each series: one, or as many as [`Histogram::read`] gives.
type Family = BTreeMap<Vec<(&'static str, String)>, Vec<u64>>;

/// What has been reported. Values with the same metric and labels are summed.
#[derive(Clone, Debug, Default)]
pub struct Sheet(BTreeMap<(Metric, Kind), Family>);

impl Sheet {
    /// How much of something there is now.
    pub fn gauge(&mut self, metric: Metric, labels: Labels<'_>, value: u64) {
        self.add((metric, Kind::Gauge), labels, &[value]);
    }

    /// How much of something there has ever been.
    pub fn counter(&mut self, metric: Metric, labels: Labels<'_>, value: u64) {
        self.add((metric, Kind::Counter), labels, &[value]);
    }

    /// A counter of seconds.
    pub fn time(&mut self, metric: Metric, labels: Labels<'_>, value: Duration) {
        self.add((metric, Kind::Time), labels, &[value.as_nanos() as u64]);
    }

    /// A counter for each kind, even at zero: Prometheus sees no increase in a series' first value.
    pub fn errors(&mut self, metric: Metric, errors: &Errors) {
        errors.read().for_each(|(kind, count)| self.counter(metric, &[("kind", kind)], count));
    }

    /// An empty histogram has no series, as it would have 23.
    pub fn histogram(&mut self, metric: Metric, labels: Labels<'_>, histogram: &Histogram) {
        let (key, numbers) = ((metric, Kind::Histogram), histogram.read());
        self.0.entry(key).or_default();
        if numbers.iter().any(|&number| number > 0) {
            self.add(key, labels, &numbers);
        }
    }

    /// Adds what outlasts the thing that `ended` describes: all but its gauges.
    pub fn inherit(&mut self, ended: &Self) {
        for (&key, family) in ended.0.iter().filter(|((_, kind), _)| *kind != Kind::Gauge) {
            let ours = self.0.entry(key).or_default();
            for (labels, numbers) in family {
                sum_into(ours.entry(labels.clone()).or_default(), numbers);
            }
        }
    }

    fn add(&mut self, key: (Metric, Kind), labels: Labels<'_>, numbers: &[u64]) {
        let labels = labels.iter().map(|&(name, value)| (name, Escaped(value).to_string()));
        sum_into(self.0.entry(key).or_default().entry(labels.collect()).or_default(), numbers);
    }

    pub(crate) fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(Page(self)));
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

/// A sum that wraps round looks like a restart, which Prometheus allows for.
fn sum_into(sums: &mut Vec<u64>, numbers: &[u64]) {
    sums.resize(numbers.len(), 0);
    sums.iter_mut().zip(numbers).for_each(|(sum, &number)| *sum = sum.wrapping_add(number));
}

/// Keeps the library's trait off a public type.
#[derive(Debug)]
struct Page(Sheet);

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (&(Metric { name, help }, kind), family) in &self.0.0 {
            let (name, metric_type) = match kind {
                Kind::Gauge => (name, MetricType::Gauge),
                Kind::Histogram => (name, MetricType::Histogram),
                // The library puts the suffix back.
                Kind::Counter | Kind::Time => {
                    (name.trim_end_matches("_total"), MetricType::Counter)
                }
            };
            let mut encoder = encoder.encode_descriptor(name, help, None, metric_type)?;
            for (labels, numbers) in family {
                encode_series(encoder.encode_family(labels)?, kind, numbers)?;
            }
        }
        Ok(())
    }
}

fn encode_series(mut encoder: MetricEncoder<'_>, kind: Kind, numbers: &[u64]) -> fmt::Result {
    let (first, counts) = (numbers[0], &numbers[1..]);
    let seconds = first as f64 / 1e9;
    match kind {
        Kind::Gauge => encoder.encode_gauge(&i64::try_from(first).unwrap_or(i64::MAX)),
        Kind::Counter => encoder.encode_counter::<NoLabelSet, _, u64>(&first, None),
        Kind::Time => encoder.encode_counter::<NoLabelSet, _, u64>(&seconds, None),
        Kind::Histogram => {
            let bounds = BOUNDS.iter().map(|&micros| micros as f64 / 1e6).chain([f64::INFINITY]);
            let buckets = Vec::from_iter(bounds.zip(counts.iter().copied()));
            encoder.encode_histogram::<NoLabelSet>(seconds, counts.iter().sum(), &buckets, None)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_inside_its_quotes_and_on_its_line() {
        let mut sheet = Sheet::default();
        sheet.gauge(Metric::new("depth", "Help."), &[("queue", "a\"} 9\nb\\\x1b[2J\u{202e}")], 1);
        let series = r#"depth{queue="a\"} 9\\nb\\\\u001b[2J\\u202e"} 1"#;
        assert_eq!(
            sheet.into_text(),
            format!("# HELP depth Help.\n# TYPE depth gauge\n{series}\n")
        );
    }

    #[test]
    fn buckets_include_their_bound_and_all_below() {
        let (mut sheet, times) = (Sheet::default(), Histogram::default());
        for nanos in [10_000, 10_001, 60_000_000_000] {
            times.observe(Duration::from_nanos(nanos));
        }
        (0..2).for_each(|_| sheet.histogram(Metric::new("t", "Help."), &[], &times));
        let text = sheet.into_text();
        for line in [
            r#"t_bucket{le="1e-05"} 2"#,
            r#"t_bucket{le="2.5e-05"} 4"#,
            r#"t_bucket{le="25"} 4"#,
            r#"t_bucket{le="+Inf"} 6"#,
            "t_sum 120.000040002",
            "t_count 6",
        ] {
            assert!(text.lines().any(|it| it == line), "{line} is not in {text}");
        }
    }
}
