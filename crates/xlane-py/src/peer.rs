use std::time::Duration;

use hixl_exec::{Options, Path, Pending, Piece, Priority};
use pyo3::prelude::*;
use pyo3::types::PyString;
use xlane_core::Deadline;

use crate::errors::{Failure, Result};
use crate::handle::{Handle, Operation};
use crate::memory::{with_bytes, with_pieces};
use crate::owned::Owned;
use crate::region::Region;
use crate::waiting::{SLICE, aside, in_slices};
use crate::words::{Word, seconds};

/// How long a peer has to take the last messages of a link that is closed.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// A transfer that is done: every byte has arrived.
#[pyclass(frozen, module = "xlane")]
pub(crate) struct Receipt {
    /// The bytes that moved.
    #[pyo3(get)]
    bytes: u64,
    path: Option<Path>,
}

#[pymethods]
impl Receipt {
    /// How they moved: "pooled", "cma", "ring", "tcp", "ucx", "hixl", "ipc" or "local". None if
    /// there were none.
    #[getter]
    fn path(&self) -> Option<String> {
        self.path.map(|path| path.to_string())
    }

    fn __repr__(&self) -> String {
        format!(
            "<xlane.Receipt: {} bytes, by {}>",
            self.bytes,
            self.path().as_deref().unwrap_or("no path")
        )
    }
}

impl From<hixl_exec::Receipt> for Receipt {
    fn from(receipt: hixl_exec::Receipt) -> Self {
        Self { bytes: receipt.bytes, path: Some(receipt.path) }
    }
}

impl From<fsm_comm::Receipt> for Receipt {
    fn from(receipt: fsm_comm::Receipt) -> Self {
        Self { bytes: receipt.bytes, path: receipt.path }
    }
}

/// A peer's region, for one life of that peer.
#[pyclass(frozen, module = "xlane")]
pub(crate) struct RemoteRegion {
    region: hixl_exec::RemoteRegion,
    /// The name that it was looked up by.
    #[pyo3(get)]
    name: String,
}

#[pymethods]
impl RemoteRegion {
    /// Its size.
    #[getter]
    fn nbytes(&self) -> u64 {
        self.region.len()
    }

    fn __repr__(&self) -> String {
        format!("<xlane.RemoteRegion {:?}: {} bytes>", self.name, self.nbytes())
    }
}

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Peer {
    peer: Owned<hixl_exec::Peer>,
    #[pyo3(get)]
    address: String,
    #[pyo3(get)]
    transport: &'static str,
    #[pyo3(get)]
    encrypted: bool,
}

/// The arguments of a read or a write: whether it writes, the local region, the remote one, the
/// pieces, the timeout, the notification and the priority.
pub(crate) type Call<'py> = (
    bool,
    Bound<'py, PyAny>,
    Bound<'py, PyAny>,
    Bound<'py, PyAny>,
    f64,
    Option<Bound<'py, PyAny>>,
    Option<Bound<'py, PyString>>,
);

impl Peer {
    pub(crate) fn new(peer: hixl_exec::Peer) -> Self {
        let (address, transport) = (peer.address().to_string(), peer.transport().word());
        Self { encrypted: peer.is_encrypted(), peer: Owned::new(peer), address, transport }
    }

    pub(crate) fn transfer(&self, py: Python<'_>, call: Call<'_>) -> Result<Receipt> {
        finish(py, self.begin(py, call, Some(SLICE))?).map(Receipt::from)
    }

    /// Starts a transfer and, with `patience`, waits so long for it, all without the interpreter lock.
    fn begin(
        &self,
        py: Python<'_>,
        call: Call<'_>,
        patience: Option<Duration>,
    ) -> Result<Pending<hixl_exec::Receipt>> {
        let (write, local, remote, pieces, timeout, notify, priority) = call;
        let (peer, local) = (self.peer.get()?, Region::inside(&local)?);
        let not_remote =
            |_| Failure::wrong_type("a RemoteRegion, from Peer.region, is needed", &remote);
        let (local, remote) =
            (local.get().open()?, &remote.cast::<RemoteRegion>().map_err(not_remote)?.get().region);
        let notify = notify.map(|payload| with_bytes(&payload, <[u8]>::to_vec)).transpose()?;
        let timeout = wait_for_room(py, peer, notify.as_deref(), seconds(timeout)?)?;
        let mut options = Options::new(timeout);
        if let Some(priority) = priority {
            options = options.priority(Priority::parse(&priority.to_cow()?)?);
        }
        if let Some(payload) = notify {
            options = options.notify(payload);
        }
        let begin = |pieces: &[Piece]| match patience {
            Some(patience) => peer.attempt(write, (local, remote), pieces, options, patience),
            None if write => peer.start_write(local, remote, pieces, options),
            None => peer.start_read(local, remote, pieces, options),
        };
        Ok(with_pieces(&pieces, |pieces| py.detach(|| begin(pieces)))??)
    }
}

/// The engine would wait too, but not answer Ctrl-C. Returns what is left of `timeout`.
fn wait_for_room(
    py: Python<'_>,
    peer: &hixl_exec::Peer,
    notification: Option<&[u8]>,
    timeout: Duration,
) -> Result<Duration> {
    if peer.has_room(notification, Duration::ZERO) {
        return Ok(timeout);
    }
    let deadline = Deadline::after(timeout);
    in_slices(py, timeout, |slice| peer.has_room(notification, slice).then_some(()))?;
    Ok(deadline.remaining())
}

/// Waits for an operation. If Ctrl-C ends the wait, the operation has stopped by then.
fn finish<T: Send + Sync>(py: Python<'_>, pending: Pending<T>) -> Result<T> {
    let finished = |slice| pending.finishes_within(slice).then_some(());
    if !pending.is_finished()
        && let Err(interrupt) = in_slices(py, Duration::MAX, finished)
    {
        py.detach(|| drop(pending));
        return Err(interrupt);
    }
    Ok(pending.wait()?)
}

#[pymethods]
impl Peer {
    fn region(&self, py: Python<'_>, name: String, timeout: f64) -> Result<RemoteRegion> {
        let (peer, timeout) = (self.peer.get()?.clone(), seconds(timeout)?);
        Ok(aside(py, move || {
            peer.region(&name, timeout).map(|region| RemoteRegion { region, name })
        })??)
    }

    fn start(&self, py: Python<'_>, call: Call<'_>) -> Result<Handle> {
        let convert = |py: Python<'_>, receipt| Ok(Py::new(py, Receipt::from(receipt))?.into_any());
        Ok(Handle::new(Operation::new(self.begin(py, call, None)?, convert)))
    }

    fn notify(&self, py: Python<'_>, payload: &Bound<'_, PyAny>, timeout: f64) -> Result<()> {
        let (peer, timeout) = (self.peer.get()?, seconds(timeout)?);
        let payload = with_bytes(payload, <[u8]>::to_vec)?;
        let timeout = wait_for_room(py, peer, Some(&payload), timeout)?;
        finish(py, py.detach(|| peer.start_notify(&payload, timeout))?)
    }

    fn check(&self) -> Result<()> {
        Ok(self.peer.get()?.check()?)
    }

    fn close(&self, py: Python<'_>) {
        if let Some(peer) = self.peer.if_ours() {
            // The link is closed even if the peer does not hear of it.
            let _ = py.detach(|| peer.disconnect(LAST_WORDS));
        }
    }
}
