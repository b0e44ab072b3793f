//! An engine's part in the process's [metrics](crate::metrics).

use std::sync::atomic::{AtomicU64, Ordering};

use xlane_core::meter::{Errors, Histogram, Metric, Sheet};

use crate::engine::Core;
use crate::stats::{Flow, PATHS};
use crate::{Path, Transport};

const BYTES: Metric = Metric::new("xlane_transfer_bytes_total", "Bytes in finished transfers.");
const TRANSFERS: Metric = Metric::new("xlane_transfers_total", "Transfers that are done.");
const DURATION: Metric = Metric::new(
    "xlane_transfer_duration_seconds",
    "How long reads and writes took, except reads of up to 16 KiB on the pooled and cma paths.",
);
const ERRORS: Metric = Metric::new(
    "xlane_transfer_errors_total",
    "Reads and writes that were refused, failed or are unconfirmed.",
);
const PENDING: Metric =
    Metric::new("xlane_transfers_pending", "Reads, writes and notifications under way.");
const NOTIFICATIONS: Metric =
    Metric::new("xlane_notifications_total", "Notifications that have arrived.");
const LINKS: Metric = Metric::new("xlane_links", "Links between engines that are up.");
const LOST: Metric =
    Metric::new("xlane_links_lost_total", "Links that ended though neither end had closed them.");
const CONNECT_ERRORS: Metric =
    Metric::new("xlane_connect_errors_total", "Attempts to make a link that failed.");
const REGIONS: Metric = Metric::new("xlane_regions", "Regions that are open.");
const GRANTS: Metric = Metric::new("xlane_grants", "Grants that are live.");
const QUARANTINED_REGIONS: Metric = Metric::new(
    "xlane_quarantined_regions",
    "Closed regions whose device memory cannot be freed yet.",
);
const QUARANTINED_BYTES: Metric =
    Metric::new("xlane_quarantined_bytes", "Device memory of closed regions that is still held.");

const DIRECTIONS: [(Flow, &str); 5] = [
    (Flow::Read, "read"),
    (Flow::Written, "written"),
    (Flow::Received, "received"),
    (Flow::Copied, "copied"),
    (Flow::Served, "served"),
];

/// What an engine counts beyond its [`Stats`](crate::Stats).
#[derive(Default)]
pub(crate) struct Meters {
    /// Of reads and of writes.
    pub(crate) durations: [[Histogram; PATHS.len()]; 2],
    pub(crate) transfer_errors: Errors,
    pub(crate) connect_errors: Errors,
    pub(crate) links_lost: AtomicU64,
}

pub(crate) fn report(core: &Core, sheet: &mut Sheet) {
    let Core { meters, counters, .. } = core;
    for (flow, direction) in DIRECTIONS {
        sheet.counter(TRANSFERS, &[("direction", direction)], counters.transfers(flow));
        for path in PATHS.into_iter().filter(|&it| (it == Path::Local) == (flow == Flow::Copied)) {
            let labels = [("direction", direction), ("path", &path.to_string())];
            sheet.counter(BYTES, &labels, counters.bytes(flow, path));
            if let Some(durations) = meters.durations.get(flow as usize) {
                sheet.histogram(DURATION, &labels, &durations[path as usize]);
            }
        }
    }
    sheet.errors(ERRORS, &meters.transfer_errors);
    sheet.errors(CONNECT_ERRORS, &meters.connect_errors);
    sheet.counter(LOST, &[], meters.links_lost.load(Ordering::Relaxed));

    let links = core.links();
    for transport in [Transport::Shm, Transport::Tcp, Transport::Ucx, Transport::Hixl] {
        let up = links.iter().filter(|link| link.transport == transport && link.is_established());
        sheet.gauge(LINKS, &[("transport", &transport.to_string())], up.count() as u64);
    }
    let stats = counters.snapshot(&links, &core.registry);
    sheet.counter(NOTIFICATIONS, &[], stats.notifications);
    sheet.gauge(PENDING, &[], stats.pending);
    sheet.gauge(REGIONS, &[], stats.regions);
    sheet.gauge(GRANTS, &[], stats.grants);
    // Each such region reports for itself, as it may outlast the engine.
    report_quarantined(sheet, 0, 0);
}

pub(crate) fn report_quarantined(sheet: &mut Sheet, regions: u64, bytes: u64) {
    sheet.gauge(QUARANTINED_REGIONS, &[], regions);
    sheet.gauge(QUARANTINED_BYTES, &[], bytes);
}
