//! Turns routes into the engine's reads, a bounded number at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use hixl_exec::{Options, Path, Peer, Pending, Receipt, RemoteRegion};
use rustc_hash::FxHashMap;
use xlane_core::{ErrorKind, Priority};

use super::bell::{Bell, Token};
use super::{Machine, Memory};
use crate::layout::{Batch, Route};
use crate::machine::{LinkId, Opening};
use crate::{Error, RequestId, Result};

/// What one lane has in the engine at once: enough to keep it busy, and far below the number at
/// which starting a read would wait.
const READS_IN_FLIGHT: usize = 256;
const PIECES_IN_FLIGHT: usize = 1 << 18;

/// A ticket comes with its pool, so redeeming it asks the peer only if that could not be sent.
const REDEEM_TIMEOUT: Duration = Duration::from_secs(1);

/// Urgent reads do not wait for the room that bulk ones take.
type LaneId = (LinkId, Priority);

#[derive(Default)]
struct Lane {
    /// The routes that have pieces left, each with its request and its first layer.
    routes: VecDeque<(RequestId, u32, Box<Route>)>,
    reads: usize,
    pieces: usize,
}

/// One request.
struct Reader {
    lane: LaneId,
    peer: Peer,
    local: Arc<[Memory]>,
    remote: Vec<Option<RemoteRegion>>,
    deadline: Instant,
    /// By first layer.
    fetches: FxHashMap<u32, Fetch>,
    reads: FxHashMap<u64, Read>,
    failed: bool,
    stopping: bool,
    /// Why its memory cannot be used again.
    stuck: Option<Error>,
}

struct Fetch {
    layers: Range<u32>,
    /// Its reads, and one more while its route has pieces left.
    unfinished: usize,
    path: Option<Path>,
}

struct Read {
    pending: Pending<Receipt>,
    first_layer: u32,
    pieces: usize,
}

pub(super) struct Reads {
    bell: Arc<Bell>,
    readers: FxHashMap<RequestId, Reader>,
    lanes: FxHashMap<LaneId, Lane>,
    batch: Batch,
    last_read: u64,
}

impl Reads {
    pub(super) fn new(bell: Arc<Bell>) -> Self {
        let (readers, lanes, batch, last_read) = Default::default();
        Self { bell, readers, lanes, batch, last_read }
    }

    pub(super) fn open(
        &mut self,
        request: RequestId,
        peer: &Peer,
        opening: Opening<Memory>,
    ) -> Result<()> {
        let Opening { link, tickets, memory, deadline, priority } = opening;
        let redeem = |ticket: &Vec<u8>| {
            (!ticket.is_empty()).then(|| peer.redeem(ticket, REDEEM_TIMEOUT)).transpose()
        };
        let reader = Reader {
            lane: (link, priority),
            peer: peer.clone(),
            local: memory,
            remote: tickets.iter().map(redeem).collect::<Result<_, _>>()?,
            deadline,
            fetches: FxHashMap::default(),
            reads: FxHashMap::default(),
            failed: false,
            stopping: false,
            stuck: None,
        };
        self.readers.insert(request, reader);
        Ok(())
    }

    pub(super) fn fetch(
        &mut self,
        request: RequestId,
        layers: Range<u32>,
        route: Box<Route>,
        machine: &mut Machine,
    ) {
        let Some(reader) = self.readers.get_mut(&request) else { return };
        let (lane, first_layer) = (reader.lane, layers.start);
        reader.fetches.insert(first_layer, Fetch { layers, unfinished: 1, path: None });
        self.lanes.entry(lane).or_default().routes.push_back((request, first_layer, route));
        self.fill(lane, machine);
    }

    pub(super) fn poll(&mut self, request: RequestId, id: u64, machine: &mut Machine) {
        let Some(reader) = self.readers.get_mut(&request) else { return };
        let Some(read) = reader.reads.get_mut(&id) else { return };
        let Poll::Ready(result) = self.bell.poll(&mut read.pending, Token::Read(request, id))
        else {
            return;
        };
        let (first_layer, pieces, lane_id) = (read.first_layer, read.pieces, reader.lane);
        reader.reads.remove(&id);
        reader.settle(
            request,
            first_layer,
            result.map(|receipt| Some(receipt.path)).map_err(Error::from),
            machine,
        );
        let lane = self.lanes.get_mut(&lane_id).expect("a lane with a read in it");
        (lane.reads, lane.pieces) = (lane.reads - 1, lane.pieces - pieces);
        self.end_if_stopped(request, machine);
        self.fill(lane_id, machine);
    }

    pub(super) fn stop(&mut self, request: RequestId, machine: &mut Machine) {
        let Some(reader) = self.readers.get_mut(&request) else {
            return machine.stopped(request, None);
        };
        reader.stopping = true;
        reader.reads.values().for_each(|read| read.pending.start_cancel());
        self.end_if_stopped(request, machine);
    }

    pub(super) fn is_reading_from(&self, link: LinkId) -> bool {
        [Priority::Bulk, Priority::Urgent]
            .iter()
            .any(|&lane| self.lanes.contains_key(&(link, lane)))
    }

    fn end_if_stopped(&mut self, request: RequestId, machine: &mut Machine) {
        let reader = &self.readers[&request];
        if reader.stopping && reader.reads.is_empty() {
            machine.stopped(request, self.readers.remove(&request).and_then(|reader| reader.stuck));
        }
    }

    /// Starts reads while the lane has room.
    fn fill(&mut self, id: LaneId, machine: &mut Machine) {
        let Self { bell, readers, lanes, batch, last_read } = self;
        let lane = lanes.get_mut(&id).expect("a lane with work in it");
        while lane.reads < READS_IN_FLIGHT
            && lane.pieces < PIECES_IN_FLIGHT
            && let Some(&mut (request, first_layer, ref mut route)) = lane.routes.front_mut()
        {
            let Some(reader) = readers.get_mut(&request).filter(|reader| reader.is_reading())
            else {
                lane.routes.pop_front();
                continue;
            };
            if !route.next_batch(batch) {
                lane.routes.pop_front();
                reader.settle(request, first_layer, Ok(None), machine);
                continue;
            }
            reader.fetches.get_mut(&first_layer).expect("a fetch with a route").unfinished += 1;
            *last_read += 1;
            let result = match reader.start(batch) {
                Ok(mut pending) => {
                    match bell.poll(&mut pending, Token::Read(request, *last_read)) {
                        Poll::Ready(result) => {
                            result.map(|receipt| Some(receipt.path)).map_err(Error::from)
                        }
                        Poll::Pending => {
                            let pieces = batch.pieces.len();
                            (lane.reads, lane.pieces) = (lane.reads + 1, lane.pieces + pieces);
                            reader.reads.insert(*last_read, Read { pending, first_layer, pieces });
                            continue;
                        }
                    }
                }
                Err(error) => Err(error),
            };
            reader.settle(request, first_layer, result, machine);
        }
        if lane.reads == 0 {
            lanes.remove(&id);
        }
    }
}

impl Reader {
    fn is_reading(&self) -> bool {
        !self.failed && !self.stopping
    }

    fn start(&self, batch: &Batch) -> Result<Pending<Receipt>> {
        let unlent = || Error::new(ErrorKind::Protocol, "the source did not lend all its regions");
        let remote = self.remote[batch.source_region].as_ref().ok_or_else(unlent)?;
        let timeout = self.deadline.saturating_duration_since(Instant::now());
        let options = Options::new(timeout).priority(self.lane.1);
        Ok(self.peer.start_read(
            &self.local[batch.destination_region],
            remote,
            &batch.pieces,
            options,
        )?)
    }

    /// Counts off one part of a fetch: a read, or the end of its route.
    fn settle(
        &mut self,
        request: RequestId,
        first_layer: u32,
        result: Result<Option<Path>>,
        machine: &mut Machine,
    ) {
        match result {
            Ok(path) => {
                let fetch = self.fetches.get_mut(&first_layer).expect("an unfinished fetch");
                fetch.path = path.or(fetch.path);
                fetch.unfinished -= 1;
                if fetch.unfinished == 0 {
                    machine.fetched(request, fetch.layers.clone(), fetch.path);
                }
            }
            Err(error) => {
                self.failed = true;
                if error.kind() == ErrorKind::Stuck {
                    self.stuck = Some(error.clone());
                }
                machine.abort(request, error);
            }
        }
    }
}
