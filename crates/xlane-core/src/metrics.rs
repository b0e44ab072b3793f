//! This process's metrics, for Prometheus. `docs/operations.md` in the repository lists them.

use crate::meter::{self, Metric};

const BUILD: Metric = Metric::new("xlane_build_info", "Always 1; its label is xlane's version.");

/// The metrics of every engine, cluster, queue and scheduler in this process, in version 0.0.4 of
/// Prometheus' text format. Counters include those that have closed.
///
/// It can be appended to an application's own metrics in that format.
pub fn render() -> String {
    let mut sheet = meter::collect();
    sheet.gauge(BUILD, &[("version", env!("CARGO_PKG_VERSION"))], 1);
    sheet.into_text()
}
