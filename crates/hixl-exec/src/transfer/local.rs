//! Copies between two regions of one engine.

use std::sync::Arc;

use xlane_core::{CopyRange, Error, ErrorKind, Priority, RangeSet, Result};

use super::direct::Direct;
use super::{BLOCKING_BYTES, DirectJob, Job, Spec, fetch};
use crate::Receipt;
use crate::engine::Core;
use crate::memory::Node;
use crate::outcome::Outcome;
use crate::pending::{Pending, TimeLimit};
use crate::plan::Plan;
use crate::stats::{Event, Flow};

pub(crate) fn copy(
    core: &Core,
    src: &Arc<Node>,
    dst: &Arc<Node>,
    ranges: impl ExactSizeIterator<Item = CopyRange>,
    priority: Priority,
    limit: TimeLimit,
) -> Result<Receipt> {
    core.check_owns(src).and(core.check_owns(dst))?;
    let plan = Plan::new(ranges, &src.bounds, &dst.bounds)?;
    check_apart(src, dst, &plan)?;
    let spec = Spec { id: 0, priority, node: dst.clone(), plan };
    let source = Direct::local(src.clone(), &spec);
    let receipt = run(core, spec, source, limit)?;
    core.counters.record(Event::Moved(Flow::Copied, receipt.path, receipt.bytes));
    Ok(receipt)
}

fn run(core: &Core, spec: Spec, source: Direct, limit: TimeLimit) -> Result<Receipt> {
    if let Some(copied) = fetch::try_now(&spec, Some(&source), BLOCKING_BYTES) {
        return copied.map(|path| spec.plan.receipt(path));
    }

    let outcome = Outcome::new();
    let result = outcome.clone();
    let job =
        Job::new(spec, move |job, ended| result.finish(ended.map(|path| job.plan.receipt(path))));
    outcome.depend_on(job.clone());
    // A local source never falls back.
    DirectJob::start(core, None, job, source, |_| ());
    Pending::new(outcome, limit, None).wait()
}

/// Chunks are copied in no particular order, so a byte that is both read and written would give
/// a result that depends on luck.
fn check_apart(src: &Node, dst: &Node, plan: &Plan) -> Result<()> {
    let (from, to) = (src.place.address, dst.place.address);
    let is_disjoint = from + src.bounds.size <= to || to + dst.bounds.size <= from;
    if is_disjoint || src.site.device() != dst.site.device() {
        return Ok(());
    }
    let written: RangeSet =
        plan.ranges().iter().map(|at| to + at.dst..to + at.dst + at.len).collect();
    let clashes = |at: &&CopyRange| written.overlaps(&(from + at.src..from + at.src + at.len));
    plan.ranges().iter().find(clashes).map_or(Ok(()), |CopyRange { src, len, .. }| {
        let message = format_args!("the {len} bytes read at offset {src} are also being written");
        Err(Error::new(ErrorKind::InvalidArgument, message))
    })
}
