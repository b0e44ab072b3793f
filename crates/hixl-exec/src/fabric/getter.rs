//! A thread that owns one client, and gets one round at a time. It holds the round's jobs and their
//! memory until the fabric has let go, so stopping either is as certain as on any other path.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use xlane_core::{CopyRange, Error, ErrorKind, Result};

use super::queue::{Fetch, Round, Server};
use super::{Batch, Carrier, Client, Registration};
use crate::link::Link;
use crate::outcome::Stop;
use crate::plan::Chunk;
use crate::transfer::HeldJob;
use crate::wire::Frame;

/// How often a round asks whether it is still wanted.
const SLICE: Duration = Duration::from_millis(1);
/// A healthy round ends far sooner, so stopping a transfer seldom costs a client and a server.
const GRACE: Duration = Duration::from_millis(20);
/// The waits that a closed client gets. Tries are counted, not time, in case this process is paused.
const CLOSE_WAITS: u32 = 20;
const CLOSE_WAIT: Duration = Duration::from_millis(100);
/// How many servers in a row may fail a round before its transfers do. The pause between them also
/// gives the link time to notice that its peer has gone.
const TRIES: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Getter {
    link: Arc<Link>,
    carrier: Arc<Carrier>,
    round: Round,
    gets: Vec<CopyRange>,
    failures: u32,
}

/// A chunk that the fabric may be writing.
struct Flight<'a> {
    /// First, so that it is dropped while the memory is still held.
    local: Arc<dyn Registration>,
    held: HeldJob<'a>,
    fetch: &'a Fetch,
    chunk: Chunk,
}

impl Getter {
    pub(super) fn new(link: Arc<Link>, carrier: Arc<Carrier>) -> Self {
        Self { link, carrier, round: Round::new(), gets: Vec::new(), failures: 0 }
    }

    pub(super) fn run(mut self) {
        while let Some(server) = self.link.gets.await_server(&self.round) {
            // Failures count against the transfers that met them, and not against the next.
            if self.round.iter().all(|(fetch, _)| fetch.job.has_ended()) {
                self.failures = 0;
            }
            if let Err(why) = self.use_server(&server) {
                self.failed(&server, why);
            }
        }
    }

    /// Gets rounds with one client, for as long as that can be used.
    fn use_server(&mut self, server: &Server) -> Result<()> {
        let (carrier, link) = (self.carrier.clone(), self.link.clone());
        let mut client = None::<Box<dyn Client>>;
        while link.gets.fill(&mut self.round, server, carrier.fabric.round_bytes()) {
            let fresh = match client.map_or_else(|| carrier.fabric.connect(&server.address), Ok) {
                // A server that has been replaced is expected to fail.
                Err(_) if !link.gets.is_current(server) => return Ok(()),
                fresh => fresh?,
            };
            client = self.get_round(fresh, server)?;
            if client.is_some() {
                self.count_round();
            }
        }
        if let Some(idle) = client {
            dismiss(idle, ());
        }
        Ok(())
    }

    /// Gives the client back if the round is here, and nothing if it was interrupted.
    fn get_round(
        &mut self,
        mut client: Box<dyn Client>,
        server: &Server,
    ) -> Result<Option<Box<dyn Client>>> {
        let prepared = self.round.iter().try_for_each(|(fetch, _)| prepare(&mut *client, fetch));
        // A write that has failed may still be landing on the device.
        while self.round.iter().filter_map(|(it, _)| it.job.station()).any(|it| it.is_fenced()) {
            thread::sleep(SLICE);
        }
        let flights: Vec<_> = self.round.iter().filter_map(Flight::hold).collect();
        let start = |flight: &Flight| flight.start(&mut *client, &mut self.gets);
        let started = prepared.and_then(|()| flights.iter().try_for_each(start));
        let arrived = started.and_then(|()| self.wait(&mut *client, &flights, server));
        if arrived == Ok(true) {
            return Ok(Some(client));
        }

        let is_news = self.link.lose(server);
        let memory = flights.iter().map(|it| (it.local.clone(), it.held.backing().clone()));
        if !dismiss(client, memory.collect::<Vec<_>>()) {
            flights.iter().for_each(|it| it.held.jam());
            drop(flights);
            self.fail_round(&Error::new(ErrorKind::Stuck, "the fabric has not let go"));
            return Ok(None);
        }
        // A server that had already been replaced is expected to fail.
        if is_news { arrived.map(|_| None) } else { Ok(None) }
    }

    fn wait(&self, client: &mut dyn Client, flights: &[Flight], server: &Server) -> Result<bool> {
        let started = Instant::now();
        while !client.wait(SLICE)? {
            let is_unwanted = flights.iter().any(|it| !it.held.is_wanted());
            if (is_unwanted && started.elapsed() > GRACE) || !self.link.gets.is_current(server) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A chunk that could not be held is counted too: its job has ended, or is about to.
    fn count_round(&mut self) {
        self.failures = 0;
        for (fetch, chunk) in self.round.drain(..) {
            let got = fetch.got.fetch_add(chunk.len, Ordering::AcqRel) + chunk.len;
            // Unless it can still be held, some of its chunks may have been left out.
            if got == fetch.job.plan.bytes() && fetch.job.hold().is_ok() {
                self.link.send(&Frame::Taken { id: fetch.job.id });
            }
        }
    }

    fn failed(&mut self, server: &Server, why: Error) {
        tracing::debug!(peer = %self.link.peer.address, "the fabric failed: {why}");
        self.link.lose(server);
        self.failures += 1;
        if self.failures < TRIES {
            return thread::sleep(RETRY_PAUSE);
        }
        self.failures = 0;
        self.fail_round(&why);
    }

    fn fail_round(&mut self, why: &Error) {
        self.round.drain(..).for_each(|(fetch, _)| fetch.job.stop(why.clone()));
    }
}

impl<'a> Flight<'a> {
    fn hold((fetch, chunk): &'a (Arc<Fetch>, Chunk)) -> Option<Self> {
        let held = fetch.job.hold().ok()?;
        let local = held.node().enrolment.as_ref()?.registration().ok()?;
        Some(Self { local, held, fetch, chunk: *chunk })
    }

    fn start(&self, client: &mut dyn Client, gets: &mut Vec<CopyRange>) -> Result<()> {
        let (Fetch { job, address, key, .. }, local) = (self.fetch, self.held.node().place.address);
        // The source's address is the peer's word, and only the peer can check it.
        let absolute = |at: CopyRange| CopyRange {
            src: address.wrapping_add(at.src),
            dst: local + at.dst,
            ..at
        };
        gets.clear();
        gets.extend(job.plan.ranges_of(self.chunk).map(absolute));
        client.start(Batch { local: &*self.local, key, gets })
    }
}

/// Holds nothing while the client works, so stopping the fetch does not wait for it.
fn prepare(client: &mut dyn Client, fetch: &Fetch) -> Result<()> {
    let kept = |held: HeldJob| {
        held.node().enrolment.as_ref()?.registration().ok().filter(|it| it.keeps_memory())
    };
    let local = fetch.job.hold().ok().and_then(kept);
    local.map_or(Ok(()), |local| client.prepare(&*local, &fetch.key))
}

/// Closes `client`, and says whether it has let go. If not, `memory` is kept until it does.
fn dismiss(mut client: Box<dyn Client>, memory: impl Send + 'static) -> bool {
    if (0..CLOSE_WAITS).any(|_| client.close(CLOSE_WAIT)) {
        return true;
    }
    // If no thread can be had, they are kept for ever.
    let mut kept = ManuallyDrop::new((client, memory));
    let _ = thread::Builder::new().name("xlane-stuck".into()).spawn(move || {
        while !kept.0.close(CLOSE_WAIT) {
            thread::sleep(CLOSE_WAIT);
        }
        drop(ManuallyDrop::into_inner(kept));
    });
    false
}
