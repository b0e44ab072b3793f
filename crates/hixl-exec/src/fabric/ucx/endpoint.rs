//! A client: one endpoint, on a worker of its own, so that closing it disturbs no other.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use xlane_core::{CopyRange, Result};

use super::context::{Context, Mapping, pointer};
use super::layers::Layers;
use super::messages::Inbox;
use super::parcels::{ANSWER, ASK, GREETING, Parcels, Row};
use super::sys::*;
use super::worker::Worker;
use crate::fabric::{Batch, Client};

pub(super) struct Endpoint {
    /// Null once it has been closed.
    raw: *mut ucp_ep,
    layers: Layers,
    /// Those that have not been seen to complete, oldest first.
    requests: VecDeque<*mut c_void>,
    /// The peer's keys, and the questions, that they use.
    keys: Vec<*mut ucp_rkey>,
    questions: Vec<Box<[Row]>>,
    /// The questions from this one on wait for the server's greeting, as do these gets.
    unsent: usize,
    unstarted: Vec<Gets>,
    is_connected: bool,
    /// The worker's own.
    address: Vec<u8>,
    worker: Worker,
    /// After the worker, whose callbacks use it.
    news: Box<News>,
}

// SAFETY: the pointers belong to the worker, which goes with them.
unsafe impl Send for Endpoint {}

/// A batch, with the registration of its destination.
struct Gets {
    local: *mut ucp_mem,
    key: Box<[u8]>,
    ranges: Box<[CopyRange]>,
}

#[derive(Default)]
struct News {
    is_greeted: Cell<bool>,
    /// The first failure.
    status: Cell<ucs_status_t>,
    parcels: RefCell<Parcels>,
}

impl News {
    /// Says whether all is still well.
    fn note(&self, status: ucs_status_t) -> bool {
        self.status.update(|first| if first == UCS_OK { status } else { first });
        self.status.get() == UCS_OK
    }

    fn track(&self, started: ucs_status_ptr_t, requests: &mut VecDeque<*mut c_void>) {
        match status_of(started) {
            Some(status) => _ = self.note(status),
            None => requests.push_back(started),
        }
    }
}

impl Inbox for News {
    fn receive(&self, kind: u32, _sender: Option<*mut ucp_ep>, header: &[u8], body: &[u8]) {
        if kind == GREETING {
            return self.is_greeted.set(true);
        }
        // SAFETY: destinations are held until every parcel has come, or `close` has forgotten them.
        if !unsafe { self.parcels.borrow_mut().deliver(header, body) } {
            self.note(UCS_ERR_MESSAGE_TRUNCATED);
        }
    }
}

unsafe extern "C" fn on_failure(news: *mut c_void, _: *mut ucp_ep, why: ucs_status_t) {
    // SAFETY: this is an endpoint's `news`, and the thread is the one that drives its worker.
    unsafe { &*news.cast::<News>() }.note(why);
}

impl Endpoint {
    /// # Safety
    ///
    /// `server` is what a worker gave as its address. UCX trusts it, and the keys, to be well formed.
    pub(super) unsafe fn connect(context: &Arc<Context>, server: &[u8]) -> Result<Self> {
        let (layers, requests, keys, questions, unsent, is_connected, news) = Default::default();
        let (raw, worker) = (ptr::null_mut(), Worker::new(context)?);
        let address = worker.address()?;
        let mut it = Self {
            raw,
            layers,
            requests,
            keys,
            questions,
            unsent,
            unstarted: Vec::new(),
            is_connected,
            address,
            worker,
            news,
        };
        let arg = (&raw const *it.news).cast_mut().cast();
        let handler = ucp_err_handler_t { cb: Some(on_failure), arg };
        // SAFETY: `news` is boxed, and outlives the worker. The caller answers for the address.
        unsafe {
            it.worker.listen::<GREETING, _>(&*it.news)?;
            it.worker.listen::<ANSWER, _>(&*it.news)?;
            it.raw = context.api.connect(it.worker.raw, server, handler)?;
            it.layers = Layers::of(context.api, it.raw);
        }
        tracing::debug!("UCX has made an endpoint: {:?}", it.layers);
        Ok(it)
    }

    fn get(&mut self, local: *mut ucp_mem, packed_key: &[u8], gets: &[CopyRange]) -> Result<()> {
        let (api, mut key) = (self.worker.api(), ptr::null_mut());
        // SAFETY: a client that has been closed is not started, and the key is the peer's own.
        let read =
            unsafe { (api.ucp_ep_rkey_unpack)(self.raw, packed_key.as_ptr().cast(), &mut key) };
        api.check("use the peer's key", read)?;
        self.keys.push(key);

        let params = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
            memory_type: UCS_MEMORY_TYPE_HOST,
            memh: local,
            ..Default::default()
        };
        gets.iter().try_for_each(|get| {
            let (dst, len) = (pointer(get.dst), get.len as usize);
            // SAFETY: the destination is within `local`, and is held until the request has ended.
            self.track(unsafe { (api.ucp_get_nbx)(self.raw, dst, len, get.src, key, &params) })
        })
    }

    /// Sends the questions that wait, if the server has greeted this end.
    fn ask(&mut self) -> Result<()> {
        let params = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_FLAGS,
            flags: UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_EAGER,
            ..Default::default()
        };
        let send = self.worker.api().ucp_am_send_nbx;
        while let Some(rows) =
            self.questions.get(self.unsent).filter(|_| self.news.is_greeted.get())
        {
            let (body, len) = (rows.as_ptr().cast(), size_of_val(&**rows));
            self.unsent += 1;
            // SAFETY: the endpoint is live, and the question is kept until the request has ended.
            self.track(unsafe { send(self.raw, ASK, ptr::null(), 0, body, len, &params) })?;
        }
        Ok(())
    }

    /// Drives the worker until the server has greeted this end, or the endpoint fails.
    fn meet(&mut self, patience: Duration) -> Result<()> {
        let Self { raw, is_connected, address, requests, worker, news, .. } = self;
        let (api, params) = (worker.api(), ucp_request_param_t::default());
        worker.wait(patience, || {
            // SAFETY: the endpoint is live.
            if let Some(status) = (!*is_connected).then(|| unsafe { api.greet(*raw) }).flatten() {
                *is_connected = true;
                let (send, body, len) =
                    (api.ucp_am_send_nbx, address.as_ptr().cast(), address.len());
                if news.note(status) {
                    // SAFETY: the endpoint is live, and `address` outlives the worker's use of it.
                    let sent = unsafe { send(*raw, GREETING, ptr::null(), 0, body, len, &params) };
                    news.track(sent, requests);
                }
            }
            news.is_greeted.get() || news.status.get() != UCS_OK
        })?;
        self.check()
    }

    fn track(&mut self, started: ucs_status_ptr_t) -> Result<()> {
        self.news.track(started, &mut self.requests);
        self.check()
    }

    fn check(&self) -> Result<()> {
        self.worker.api().check("get", self.news.status.get())
    }

    /// Drives the worker until nothing is awaited, or an open endpoint fails. Says whether nothing is.
    fn settle(&mut self, patience: Duration) -> Result<bool> {
        let Self { raw, requests, worker, news, .. } = self;
        let (api, mut is_settled) = (worker.api(), false);
        worker.wait(patience, || {
            // SAFETY: a request is live until it is freed, which is when it leaves the list.
            while requests.pop_front_if(|&mut it| unsafe { reap(api, it, news) }).is_some() {}
            is_settled = requests.is_empty() && news.parcels.borrow().is_complete();
            is_settled || (!raw.is_null() && news.status.get() != UCS_OK)
        })?;
        if is_settled {
            self.release();
        }
        Ok(is_settled)
    }

    /// Call once the worker will do nothing more for any request.
    fn release(&mut self) {
        let api = self.worker.api();
        // SAFETY: each is live, as is its worker.
        unsafe {
            self.requests.drain(..).for_each(|request| (api.ucp_request_free)(request));
            self.keys.drain(..).for_each(|key| (api.ucp_rkey_destroy)(key));
        }
        self.questions.clear();
        self.unstarted.clear();
        self.unsent = 0;
    }
}

/// Frees `request`, which is live, if it has ended.
unsafe fn reap(api: &Api, request: *mut c_void, news: &News) -> bool {
    // SAFETY: the caller answers for the request.
    let status = unsafe { (api.ucp_request_check_status)(request) };
    if status != UCS_INPROGRESS {
        news.note(status);
        // SAFETY: as above.
        unsafe { (api.ucp_request_free)(request) };
    }
    status != UCS_INPROGRESS
}

impl Client for Endpoint {
    fn start(&mut self, batch: Batch<'_>) -> Result<()> {
        // A get on an endpoint that has failed can crash UCX.
        self.check()?;
        if self.layers.need_parcels(self.worker.api().version()) {
            self.questions.push(self.news.parcels.borrow_mut().ask(batch.gets));
            return self.ask();
        }
        let local: &Mapping = (batch.local as &dyn Any).downcast_ref().expect("UCX registered it");
        if self.news.is_greeted.get() || !self.layers.are_software() {
            return self.get(local.raw, batch.key, batch.gets);
        }
        let (key, ranges) = (batch.key.into(), batch.gets.into());
        self.unstarted.push(Gets { local: local.raw, key, ranges });
        Ok(())
    }

    fn wait(&mut self, patience: Duration) -> Result<bool> {
        if self.unsent < self.questions.len() || !self.unstarted.is_empty() {
            self.meet(patience)?;
            if self.news.is_greeted.get() {
                let unstarted = std::mem::take(&mut self.unstarted);
                unstarted.iter().try_for_each(|it| self.get(it.local, &it.key, &it.ranges))?;
            }
            return self.ask().map(|()| false);
        }
        let is_settled = self.settle(patience)?;
        self.check().map(|()| is_settled)
    }

    fn close(&mut self, patience: Duration) -> bool {
        self.news.parcels.borrow_mut().forget();
        if !self.raw.is_null() {
            let (op_attr_mask, flags) = (UCP_OP_ATTR_FIELD_FLAGS, UCP_EP_CLOSE_FLAG_FORCE);
            let params = ucp_request_param_t { op_attr_mask, flags, ..Default::default() };
            let raw = std::mem::take(&mut self.raw);
            // SAFETY: the endpoint is live, and is not used again.
            let _ = self.track(unsafe { (self.worker.api().ucp_ep_close_nbx)(raw, &params) });
        }
        if self.layers.are_software() {
            // A close can wait for ever for room in a dead peer's shared queue, and need not.
            let _ = self.settle(Duration::ZERO);
            self.release();
            return true;
        }
        self.settle(patience) == Ok(true)
    }
}
