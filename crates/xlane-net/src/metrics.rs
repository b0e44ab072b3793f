//! This process's metrics for Prometheus: [as text](render), or [served](serve) over HTTP.
//! `docs/operations.md` in the repository lists them.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};
pub use xlane_core::metrics::render;
use xlane_core::{Deadline, Error, Result};

use crate::socket::{try_read, try_write};
use crate::{Address, Listener};

/// How long a caller has to ask, and to take the answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// One more caller takes the place of the oldest.
const MOST_CALLERS: usize = 64;
const REQUEST_BYTES: usize = 16 << 10;

/// Answers `GET /metrics` until it is dropped.
#[derive(Debug)]
#[must_use = "dropping the server stops it"]
pub struct Server {
    address: Address,
    listener: Arc<Listener>,
    thread: Option<JoinHandle<()>>,
}

/// Serves the metrics at `address`: a `HOST:PORT`, or a bare port on loopback. Port 0 takes any free
/// one. Callers prove no secret, and nothing is encrypted.
///
/// ```
/// let server = xlane_net::metrics::serve(0)?;
/// println!("http://{}/metrics", server.address());
/// # Ok::<(), xlane_core::Error>(())
/// ```
pub fn serve(address: impl ToString) -> Result<Server> {
    let address = address.to_string();
    let is_port = address.trim().parse::<i64>().is_ok();
    let address = if is_port { format!("127.0.0.1:{}", address.trim()) } else { address };
    let listener = address.parse().and_then(|address| Listener::tcp(&address));
    let listener = Arc::new(listener.map_err(|why| why.context("cannot serve metrics"))?);
    let bound: SocketAddr = listener.bound().expect("a TCP listener has an address");
    let (theirs, thread) = (listener.clone(), thread::Builder::new().name("xlane-metrics".into()));
    let thread = thread.spawn(move || answer_callers(&theirs));
    let thread = thread.map_err(|cause| Error::io("cannot start a thread for metrics", cause))?;
    Ok(Server { address: bound.into(), listener, thread: Some(thread) })
}

impl Server {
    /// Where it listens.
    pub fn address(&self) -> &Address {
        &self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.listener.stop();
        drop(self.thread.take().map(JoinHandle::join));
    }
}

/// It waits on no one caller, so none can hold up another.
fn answer_callers(listener: &Listener) {
    let mut callers = VecDeque::<Caller>::new();
    loop {
        let mut sockets = vec![PollFd::new(&listener.socket, PollFlags::IN)];
        sockets.extend(callers.iter().map(|it| PollFd::new(&it.socket, it.interest())));
        let timeout = callers.front().and_then(|it| Timespec::try_from(it.until.remaining()).ok());
        let _ = poll(&mut sockets, timeout.as_ref());
        if sockets[0].revents().contains(PollFlags::HUP) {
            return;
        }
        callers.retain_mut(|caller| caller.advance().is_ok() && !caller.until.has_passed());
        if let Some(socket) = listener.accept() {
            if callers.len() == MOST_CALLERS {
                callers.pop_front();
            }
            let (stage, until) = (Stage::Asking(Vec::new()), Deadline::after(PATIENCE));
            callers.push_back(Caller { socket, stage, until });
        }
    }
}

struct Caller {
    socket: OwnedFd,
    stage: Stage,
    until: Deadline,
}

enum Stage {
    Asking(Vec<u8>),
    /// What it has yet to take of the answer.
    Taking(VecDeque<u8>),
    /// To close a socket with bytes unread would reset it, and could lose the answer.
    Leaving,
}

impl Caller {
    fn interest(&self) -> PollFlags {
        if matches!(self.stage, Stage::Taking(_)) { PollFlags::OUT } else { PollFlags::IN }
    }

    /// Fails once the caller has gone.
    fn advance(&mut self) -> Result<()> {
        let (socket, mut bytes) = (self.socket.as_fd(), [0; 4096]);
        match &mut self.stage {
            Stage::Asking(request) => {
                let count = try_read(socket, &mut bytes)?;
                request.extend(&bytes[..count]);
                if let Some(answer) = (count > 0).then(|| answer(request)).flatten() {
                    self.stage = Stage::Taking(answer.into_bytes().into());
                }
            }
            Stage::Taking(answer) => {
                let count = try_write(socket, answer.as_slices().0)?;
                answer.drain(..count);
                if answer.is_empty() {
                    let _ = shutdown(socket, Shutdown::Write);
                    self.stage = Stage::Leaving;
                }
            }
            Stage::Leaving => drop(try_read(socket, &mut bytes)?),
        }
        Ok(())
    }
}

/// The answer, once enough of the `request` has come.
fn answer(request: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(request);
    let is_whole = text.contains("\n\r\n") || text.contains("\n\n");
    let mut words = text.split([' ', '?']);
    let (method, path) = (words.next()?, words.next());
    let (status, body) = match (method, path) {
        _ if request.len() > REQUEST_BYTES => ("431 Request Header Fields Too Large", None),
        _ if !is_whole => return None,
        ("GET" | "HEAD", Some("/metrics")) => ("200 OK", Some(render())),
        ("GET" | "HEAD", _) => ("404 Not Found", None),
        _ => ("405 Method Not Allowed", None),
    };
    let body = body.unwrap_or_else(|| format!("{status}; try GET /metrics\n"));
    Some(format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == "HEAD" { "" } else { &body }
    ))
}
