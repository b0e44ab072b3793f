//! Tells the cluster's thread what is ready, so that it never looks at what is not.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use crossbeam::queue::SegQueue;
use hixl_exec::Pending;

use crate::RequestId;
use crate::machine::LinkId;

#[derive(Clone, Copy, Debug)]
pub(super) enum Token {
    Clock,
    Mail,
    Dialled(LinkId),
    Closed(LinkId),
    Read(RequestId, u64),
}

#[derive(Default)]
pub(super) struct Bell {
    ready: SegQueue<Token>,
    listener: OnceLock<Thread>,
}

struct Clapper(Arc<Bell>, Token);

impl Wake for Clapper {
    fn wake(self: Arc<Self>) {
        self.0.ring(self.1);
    }
}

impl Bell {
    /// Makes this thread the one that is woken.
    pub(super) fn listen(&self) {
        self.listener.get_or_init(thread::current);
    }

    pub(super) fn ring(&self, token: Token) {
        self.ready.push(token);
        self.listener.get().map(Thread::unpark);
    }

    pub(super) fn next(&self) -> Option<Token> {
        self.ready.pop()
    }

    /// Sleeps until there is a token, or until the `alarm`.
    pub(super) fn wait(&self, alarm: Option<Instant>) {
        match alarm {
            _ if !self.ready.is_empty() => {}
            Some(alarm) => thread::park_timeout(alarm.saturating_duration_since(Instant::now())),
            None => thread::park(),
        }
    }

    pub(super) fn waker(self: &Arc<Self>, token: Token) -> Waker {
        Arc::new(Clapper(self.clone(), token)).into()
    }

    /// The result of `pending` if it has one. If not, `token` will be rung when it does.
    pub(super) fn poll<T>(
        self: &Arc<Self>,
        pending: &mut Pending<T>,
        token: Token,
    ) -> Poll<hixl_exec::Result<T>> {
        Pin::new(pending).poll(&mut Context::from_waker(&self.waker(token)))
    }
}
