use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use hixl_exec::{Access, CallerPath, DevicePath, Secret, Transport};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::{Failure, Result};
use crate::handle::{Handle, Operation};
use crate::memory::{self, Array};
use crate::owned::Owned;
use crate::peer::Peer;
use crate::region::Region;
use crate::waiting::in_slices;
use crate::words::{Word, seconds};

/// The arguments `secret` and `tls`.
pub(crate) type Credentials<'a> = (Option<Bound<'a, PyBytes>>, Option<bool>);

pub(crate) fn secret((text, tls): Credentials<'_>) -> Result<Secret> {
    let secret = text.map_or_else(Secret::load, |text| Secret::new(text.as_bytes()))?;
    Ok(tls.into_iter().fold(secret, Secret::with_tls))
}

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Engine {
    engine: Owned<hixl_exec::Engine>,
    closed: AtomicBool,
    #[pyo3(get)]
    address: String,
}

impl Engine {
    pub(crate) fn open(&self) -> Result<&hixl_exec::Engine> {
        let engine = self.engine.get()?;
        if self.closed.load(Ordering::Relaxed) {
            Err(Failure::closed("the engine"))
        } else {
            Ok(engine)
        }
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn new(
        py: Python<'_>,
        listen: String,
        advertise: Option<String>,
        credentials: Credentials<'_>,
        threads: Option<usize>,
        peer_timeout: Option<f64>,
        paths: (Option<String>, String, String),
    ) -> Result<Self> {
        let mut builder = hixl_exec::Engine::builder()
            .listen(listen)
            .caller_path(CallerPath::parse(&paths.1)?)
            .device_path(DevicePath::parse(&paths.2)?);
        if let Some(transport) = &paths.0 {
            builder = builder.transport(Transport::parse(transport)?);
        }
        if let Some(address) = advertise {
            builder = builder.advertise(address);
        }
        builder = builder.secret(secret(credentials)?);
        if let Some(threads) = threads {
            builder = builder.threads(threads);
        }
        if let Some(timeout) = peer_timeout {
            builder = builder.peer_timeout(seconds(timeout)?);
        }
        let engine = py.detach(|| builder.build())?;
        Ok(Self {
            address: engine.address().to_string(),
            engine: Owned::new(engine),
            closed: false.into(),
        })
    }

    /// Zeroed memory that no peer can name.
    fn memory(
        &self,
        py: Python<'_>,
        nbytes: u64,
        device: &str,
        pinned_for: Option<&str>,
    ) -> Result<Array> {
        memory::allocate(py, self.open()?, nbytes, device, pinned_for)
    }

    fn alloc(
        &self,
        py: Python<'_>,
        name: &str,
        nbytes: u64,
        access: &str,
        device: &str,
    ) -> Result<Region> {
        Access::parse(access)?;
        self.register(py, name, &self.memory(py, nbytes, device, None)?, access)
    }

    fn register(&self, py: Python<'_>, name: &str, array: &Array, access: &str) -> Result<Region> {
        Region::new(py, self.open()?, name, array.as_bytes()?, Access::parse(access)?)
    }

    fn start_connect(&self, address: &str, timeout: f64) -> Result<Handle> {
        let pending = self.open()?.start_connect(address, seconds(timeout)?)?;
        Ok(Handle::new(Operation::new(pending, |py, peer| {
            Ok(Py::new(py, Peer::new(peer))?.into_any())
        })))
    }

    fn peers(&self, py: Python<'_>) -> Result<Vec<Peer>> {
        let engine = self.open()?;
        Ok(py.detach(|| engine.peers()).into_iter().map(Peer::new).collect())
    }

    fn notifications(&self, py: Python<'_>, timeout: f64) -> Result<Vec<(String, Py<PyBytes>)>> {
        let wait = |slice| match self.open().map(|engine| engine.notifications(slice)) {
            Ok(none) if none.is_empty() => None,
            result => Some(result),
        };
        let messages = in_slices(py, seconds(timeout)?, wait)?.transpose()?.unwrap_or_default();
        let pair = |message: hixl_exec::Message| {
            (message.peer.address().to_string(), PyBytes::new(py, &message.payload).unbind())
        };
        Ok(messages.into_iter().map(pair).collect())
    }

    fn stats(&self, py: Python<'_>) -> Result<BTreeMap<&'static str, u64>> {
        let engine = self.open()?;
        let stats = py.detach(|| engine.stats());
        macro_rules! named {
            ($($field:ident)+) => { [$((stringify!($field), stats.$field)),+] };
        }
        Ok(BTreeMap::from(named!(
            reads writes failures bytes_read bytes_written bytes_received bytes_copied
            notifications pending peers regions grants quarantined_regions quarantined_bytes
        )))
    }

    fn close(&self, py: Python<'_>) {
        if let Some(engine) = self.engine.if_ours() {
            self.closed.store(true, Ordering::Relaxed);
            py.detach(|| engine.close());
        }
    }
}
