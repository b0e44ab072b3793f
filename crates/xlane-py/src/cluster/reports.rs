//! From the crate's reports to the classes in `xlane._reports`.

use fsm_comm::{Event, Key, LeaseEnd, LeaseReport, LinkInfo, LinkStats, Phase, Report, Request};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyRange};

use crate::errors::Failure;
use crate::peer::Receipt;
use crate::words::{Word, snake_case};

type Made = PyResult<Py<PyAny>>;

fn make<'py>(py: Python<'py>, class: &str, fields: impl PyCallArgs<'py>) -> Made {
    Ok(py.import("xlane._reports")?.call_method1(class, fields)?.unbind())
}

fn key(py: Python<'_>, key: &Key) -> Made {
    make(py, "Key", (key.name(), key.model()))
}

fn error(py: Python<'_>, error: Option<&fsm_comm::Error>) -> Option<Py<PyAny>> {
    error.map(|error| Failure::from(error.clone()).into_object(py))
}

pub(super) fn link(py: Python<'_>, link: &LinkInfo) -> Made {
    let (peer, role) = (link.peer.map(|peer| peer.0), link.role.map(Word::word));
    let (state, error) = (snake_case(link.state), error(py, link.error.as_ref()));
    make(py, "LinkInfo", (peer, role, &link.address, state, link.open_requests, error))
}

fn request(py: Python<'_>, request: &Request) -> Made {
    let Request { id, peer, operation, asked_here, cache, blocks, .. } = request;
    let named = request.key.as_ref().map(|named| key(py, named)).transpose()?;
    make(
        py,
        "Request",
        (
            id.0,
            peer.0,
            snake_case(operation),
            asked_here,
            named,
            cache.map(|cache| cache.0),
            &**blocks,
        ),
    )
}

pub(super) fn report(py: Python<'_>, report: &Report) -> Made {
    let receipt = report.outcome.as_ref().ok().copied().map(Receipt::from);
    let error = error(py, report.outcome.as_ref().err());
    make(py, "Report", (request(py, &report.request)?, receipt, error, report.untrusted_blocks()))
}

pub(super) fn lease(py: Python<'_>, lease: &LeaseReport) -> Made {
    let (end, error) = match &lease.end {
        LeaseEnd::Failed(cause) => ("failed".into(), error(py, Some(cause))),
        end => (snake_case(end), None),
    };
    let (named, untrusted) = (key(py, &lease.key)?, lease.untrusted_blocks());
    make(
        py,
        "LeaseReport",
        (named, lease.cache.0, &*lease.blocks, lease.reservation, end, error, untrusted),
    )
}

/// `None` for a kind that the package has no class for.
pub(super) fn event(py: Python<'_>, event: &Event) -> Option<Made> {
    Some(match event {
        Event::Link(info) => link(py, info),
        Event::Accepted(accepted) => {
            request(py, accepted).and_then(|accepted| make(py, "Accepted", (accepted,)))
        }
        Event::Layers { request, layers, .. } => {
            PyRange::new(py, layers.start as isize, layers.end as isize)
                .and_then(|layers| make(py, "LayersArrived", (request.0, layers)))
        }
        Event::Finished(finished) => report(py, finished),
        Event::LeaseEnded(ended) => lease(py, ended),
        _ => return None,
    })
}

pub(super) fn stats<'py>(py: Python<'py>, stats: &LinkStats) -> PyResult<Bound<'py, PyDict>> {
    let by_phase = PyDict::new(py);
    for &name in Phase::ALL {
        let phase = stats.phase(name);
        let [min, max, total] = [phase.min, phase.max, phase.total].map(|time| time.as_secs_f64());
        let [p50, p90, p99] =
            [50.0, 90.0, 99.0].map(|percent| phase.percentile(percent).as_secs_f64());
        let fields = (phase.count, phase.errors, phase.bytes, min, max, total, p50, p90, p99);
        by_phase.set_item(snake_case(name), make(py, "PhaseStats", fields)?)?;
    }
    Ok(by_phase)
}
