//! `fsm-comm`.

mod cache;
mod names;
mod reports;
mod work;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fsm_comm::{
    Access, CacheId, ClusterId, Events, Exposed, Lease, LeaseTerms, RequestId, Role, Transfer,
};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

pub(crate) use self::cache::Cache;
use self::cache::{HeldPart, Part};
use self::names::{Key, Terms};
pub(crate) use self::names::{Remote, Spec};
use self::work::Detaching;
pub(crate) use self::work::Layers;
use crate::engine::Engine;
use crate::errors::{Failure, Result};
use crate::handle::Handle;
use crate::memory::Array;
use crate::owned::Owned;
use crate::peer::Receipt;
use crate::region::Region;
use crate::waiting::{aside, in_slices};
use crate::words::{Word, seconds};

struct Inner {
    cluster: Arc<fsm_comm::Cluster>,
    events: Option<Events>,
    exposed: Mutex<HashMap<String, Exposed>>,
}

#[pyclass(frozen, module = "xlane._native")]
pub(crate) struct Cluster {
    inner: Owned<Inner>,
    closed: AtomicBool,
}

impl Cluster {
    fn open(&self) -> Result<&Arc<fsm_comm::Cluster>> {
        let cluster = &self.inner.get()?.cluster;
        if self.closed.load(Ordering::Relaxed) {
            Err(Failure::closed(cluster.id()))
        } else {
            Ok(cluster)
        }
    }

    /// Makes a call that waits for no peer.
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&fsm_comm::Cluster) -> T + Send,
    ) -> Result<T> {
        let cluster = self.open()?;
        Ok(py.detach(|| call(cluster)))
    }

    /// Makes a call that waits for peers.
    fn ask<T: Send + 'static>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&fsm_comm::Cluster) -> T + Send + 'static,
    ) -> Result<T> {
        let cluster = self.open()?.clone();
        aside(py, move || call(&cluster))
    }
}

/// A value or an error for each.
fn each<'py, T, V: IntoPyObject<'py>>(
    py: Python<'py>,
    results: Vec<fsm_comm::Result<T>>,
    value: fn(T) -> V,
) -> Result<Vec<Py<PyAny>>> {
    let convert = |result| match result {
        Ok(found) => Ok(value(found).into_py_any(py)?),
        Err(error) => Ok(Failure::from(error).into_object(py)),
    };
    results.into_iter().map(convert).collect()
}

fn none(_: ()) -> Option<()> {
    None
}

fn transfer_handle(transfer: Transfer) -> (u64, Handle) {
    (transfer.id().0, Handle::new(Detaching::new(transfer, |transfer| _ = transfer.detach())))
}

fn lease_handle(lease: Lease) -> Handle {
    Handle::new(Detaching::new(lease, Lease::detach))
}

#[pymethods]
impl Cluster {
    #[new]
    fn new(
        py: Python<'_>,
        engine: &Engine,
        id: u64,
        role: &str,
        grace: f64,
        events: bool,
    ) -> Result<Self> {
        let builder = fsm_comm::Cluster::builder(engine.open()?, ClusterId(id), Role::parse(role)?)
            .grace(seconds(grace)?);
        let cluster = Arc::new(py.detach(|| builder.build())?);
        let inner =
            Inner { events: events.then(|| cluster.events()), cluster, exposed: Mutex::default() };
        Ok(Self { inner: Owned::new(inner), closed: false.into() })
    }

    fn role(&self, py: Python<'_>) -> Result<&'static str> {
        self.call(py, |cluster| cluster.role().word())
    }

    fn set_role(&self, py: Python<'_>, role: &str) -> Result<()> {
        let role = Role::parse(role)?;
        self.call(py, |cluster| cluster.set_role(role))
    }

    fn link(&self, py: Python<'_>, addresses: Vec<String>, timeout: f64) -> Result<Vec<Py<PyAny>>> {
        let timeout = seconds(timeout)?;
        each(py, self.ask(py, move |cluster| cluster.link_all(addresses, timeout))?, |peer| peer.0)
    }

    fn check(&self, py: Python<'_>, peers: Vec<u64>, timeout: f64) -> Result<Vec<Py<PyAny>>> {
        let (peers, timeout) = (peers.into_iter().map(ClusterId), seconds(timeout)?);
        each(py, self.ask(py, move |cluster| cluster.check_all(peers, timeout))?, none)
    }

    fn unlink(
        &self,
        py: Python<'_>,
        peers: Vec<u64>,
        timeout: f64,
        force: bool,
    ) -> Result<Vec<Py<PyAny>>> {
        let (peers, timeout) = (peers.into_iter().map(ClusterId), seconds(timeout)?);
        let results = match force {
            true => {
                self.call(py, |cluster| peers.map(|peer| cluster.force_unlink(peer)).collect())?
            }
            false => self.ask(py, move |cluster| cluster.unlink_all(peers, timeout))?,
        };
        each(py, results, none)
    }

    fn links(&self, py: Python<'_>) -> Result<Vec<Py<PyAny>>> {
        self.call(py, fsm_comm::Cluster::links)?
            .iter()
            .map(|link| Ok(reports::link(py, link)?))
            .collect()
    }

    fn stats<'py>(&self, py: Python<'py>, peer: u64) -> Result<Bound<'py, PyDict>> {
        Ok(reports::stats(py, &self.call(py, |cluster| cluster.stats(ClusterId(peer)))??)?)
    }

    fn register(
        &self,
        py: Python<'_>,
        id: u64,
        spec: &Spec,
        tensors: Vec<Py<Array>>,
    ) -> Result<Cache> {
        let tensors = tensors.iter().map(|tensor| tensor.get().clone()).collect();
        Cache::register(py, self.open()?, CacheId(id), spec, tensors)
    }

    fn expose(&self, py: Python<'_>, region: &Bound<'_, PyAny>, access: &str) -> Result<()> {
        let (region, access) = (Region::inside(region)?, Access::parse(access)?);
        let (region, exposed) = (region.get().open()?, &self.inner.get()?.exposed);
        self.call(py, |cluster| {
            let mut exposed = exposed.lock();
            exposed.remove(region.name()).map(Exposed::close).transpose()?;
            if !access.is_empty() {
                exposed.insert(region.name().into(), cluster.expose(region, access)?);
            }
            Ok(())
        })?
    }

    fn start(
        &self,
        py: Python<'_>,
        push: bool,
        local: Part,
        remote: &Remote,
        terms: Terms,
    ) -> Result<(u64, Handle)> {
        let (local, remote, options) = (local.hold()?, remote.0.clone(), terms.options()?);
        let started = self.call(py, move |cluster| match push {
            true => cluster.push(local.get(), remote, options),
            false => cluster.pull(remote, local.get(), options),
        });
        Ok(transfer_handle(started??))
    }

    fn push_layers(
        &self,
        py: Python<'_>,
        local: Part,
        remote: &Remote,
        terms: Terms,
    ) -> Result<(u64, Handle, Layers)> {
        let (local, remote, options) = (local.hold()?, remote.0.clone(), terms.options()?);
        let (push, layers) =
            self.call(py, move |cluster| cluster.push_layers(local.get(), remote, options))??;
        let (id, handle) = transfer_handle(push);
        Ok((id, handle, Layers::new(layers)))
    }

    fn cancel(&self, py: Python<'_>, request: u64) -> Result<()> {
        self.call(py, |cluster| cluster.cancel(RequestId(request)))
    }

    /// Ctrl-C is answered once the copy has ended, so that nothing lands after the exception.
    fn copy(
        &self,
        py: Python<'_>,
        source: Part,
        destinations: Vec<Part>,
        terms: Terms,
    ) -> Result<Receipt> {
        let (source, options) = (source.hold()?, terms.options()?);
        let destinations = destinations.iter().map(Part::hold).collect::<Result<Vec<_>>>()?;
        let copied = self.call(py, move |cluster| {
            cluster.copy(source.get(), destinations.iter().map(HeldPart::get), options)
        });
        Ok(copied??.into())
    }

    fn offer(
        &self,
        py: Python<'_>,
        key: Key,
        part: Part,
        duration: f64,
        readers: Option<u32>,
    ) -> Result<Handle> {
        let (part, terms) = (part.hold()?, LeaseTerms::new(seconds(duration)?));
        let terms = readers.map_or(terms, |readers| terms.readers(readers));
        Ok(lease_handle(
            self.call(py, move |cluster| cluster.offer(key.into(), part.get(), terms))??,
        ))
    }

    fn reserve(&self, py: Python<'_>, key: Key, part: Part, duration: f64) -> Result<Handle> {
        let (part, duration) = (part.hold()?, seconds(duration)?);
        Ok(lease_handle(
            self.call(py, move |cluster| cluster.reserve(key.into(), part.get(), duration))??,
        ))
    }

    fn withdraw(&self, py: Python<'_>, key: Key) -> Result<Option<Py<PyAny>>> {
        let ended = self.call(py, |cluster| cluster.withdraw(&key.into()))?;
        Ok(ended.map(|ended| reports::lease(py, &ended)).transpose()?)
    }

    fn renew(&self, py: Python<'_>, peer: u64, key: Key, timeout: f64) -> Result<()> {
        let timeout = seconds(timeout)?;
        Ok(self.ask(py, move |cluster| cluster.renew(ClusterId(peer), &key.into(), timeout))??)
    }

    fn release(&self, py: Python<'_>, peer: u64, key: Key, timeout: f64) -> Result<()> {
        let timeout = seconds(timeout)?;
        Ok(self.ask(py, move |cluster| cluster.release(ClusterId(peer), &key.into(), timeout))??)
    }

    /// A closed cluster still gives its last events.
    fn events(&self, py: Python<'_>, timeout: f64) -> Result<Vec<Py<PyAny>>> {
        let events = self.inner.get()?.events.as_ref();
        let events = events.ok_or_else(|| Failure::invalid("make the Cluster with events=True"))?;
        let first = in_slices(py, seconds(timeout)?, |slice| {
            let open = self.open();
            events.recv(slice).map(Ok).or_else(|| open.err().map(Err))
        })?;
        let all = first.transpose()?.into_iter().chain(events.drain());
        Ok(all.filter_map(|event| reports::event(py, &event)).collect::<PyResult<_>>()?)
    }

    fn close(&self, py: Python<'_>) {
        if let Some(inner) = self.inner.if_ours() {
            py.detach(|| {
                inner.cluster.close();
                inner.exposed.lock().clear();
            });
            self.closed.store(true, Ordering::Relaxed);
        }
    }
}
