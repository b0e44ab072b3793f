//! Batches of gets and puts.

use std::thread;
use std::time::{Duration, Instant};

use device_sim::Kind;
use device_sim::memory::Span;
use device_sim::share::{self, Key};
use device_sim::stream::{Group, Mark, Piece, Stream, Task, Transfer};

use super::client::Client;
use super::memory::part;
use super::server::{KIND, Listed};
use super::*;
use crate::argument::ConstArray;

const MOST_UNPOLLED: usize = 4096;

type Operations = ConstArray<HixlOneSideOpDesc>;

pub(super) struct Connection {
    /// What the server had when it was made. Each is mapped by its first use.
    remote: Vec<(Listed, Option<Span>)>,
    stream: Stream,
    group: Group,
    unpolled: Table<Batch>,
}

struct Batch {
    end: Mark,
    /// The server's regions that it uses, which must all last until it is polled.
    regions: Vec<Key>,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Get,
    Put,
}

impl Connection {
    pub(super) fn new(remote: Vec<Listed>) -> Result<Self> {
        let (remote, group) = (remote.into_iter().map(|it| (it, None)).collect(), Group::default());
        let stream = Stream::new(&group)?;
        stream.stop_on_failure();
        Ok(Self { remote, stream, group, unpolled: Table::default() })
    }

    /// Its batches go on, and hold their memory meanwhile.
    pub(super) fn close(self) {
        let Self { stream, unpolled, .. } = self;
        if unpolled.any(|batch| batch.end.is_pending()) {
            thread::spawn(move || stream.synchronize(None));
        }
    }

    /// The region that has the `len` bytes at `address`, and those bytes unless it has gone.
    fn reach(&mut self, address: usize, len: usize) -> Result<(Key, Option<Span>)> {
        let has_them = |it: &Listed| {
            address.checked_sub(it.address).is_some_and(|at| at.saturating_add(len) <= it.size)
        };
        let Some((listed, mapped)) = self.remote.iter_mut().find(|(it, _)| has_them(it)) else {
            let message = format_args!(
                "{len} bytes at {address:#x} are in no region that the server had before connecting"
            );
            return Err(Failure::mistake(INVALID, message));
        };
        if mapped.is_none() {
            *mapped =
                share::reach(KIND, listed.key).ok().map(|it| Span::remote(it, listed.address));
        }
        Ok((listed.key, mapped.as_ref().and_then(|whole| part(whole, address, len))))
    }

    fn start(&mut self, batch: Batch, transfer: Option<Transfer>) -> usize {
        let lost = || Task::new(|_| Err(device_sim::Error::new(Kind::Gone, "a region has gone")));
        // Only a stream that has failed refuses, and `status` sees that.
        _ = self.stream.submit(transfer.map_or_else(lost, Task::copy));
        _ = self.stream.submit(Task::reach(batch.end.clone()));
        self.unpolled.insert(batch)
    }

    fn status(&self, batch: &Batch) -> HixlCompleteStatus {
        let has_failed = self.group.check().is_err() && self.stream.is_idle();
        match batch.end.reached_at() {
            Some(_) if batch.regions.iter().all(|key| key.is_offered(KIND)) => {
                HixlCompleteStatus::HIXL_COMPLETE_STATUS_COMPLETED
            }
            None if !has_failed => HixlCompleteStatus::HIXL_COMPLETE_STATUS_WAITING,
            _ => HixlCompleteStatus::HIXL_COMPLETE_STATUS_FAILED,
        }
    }
}

impl Client {
    fn connection(&mut self) -> Result<&mut Connection> {
        self.connection.as_mut().ok_or_else(|| Failure::mistake(INVALID, "it is not connected"))
    }

    fn local(&self, address: usize, len: usize) -> Result<Span> {
        self.regions.0.values().find_map(|it| part(&it.span, address, len)).ok_or_else(|| {
            let message = format_args!("{len} bytes at {address:#x} are in no local registration");
            Failure::mistake(INVALID, message)
        })
    }

    /// Pieces are copied from the last to the first, to show up a caller who relies on their order.
    fn start(&mut self, direction: Direction, count: u32, list: &Operations) -> Result<usize> {
        self.check_unspoiled()?;
        let unpolled = self.connection()?.unpolled.0.len();
        require!(unpolled < MOST_UNPOLLED, INVALID, "{unpolled} batches are unpolled");
        require!(!self.answers.is_empty(), INVALID, "it has not asked for the server's regions");
        require!(count > 0, INVALID, "the batch is empty");

        let (mut regions, mut pieces) = (Vec::new(), Vec::new());
        // SAFETY: the caller gave the count.
        for operation in unsafe { list.0.read(count as usize) }?.into_iter().rev() {
            let len = operation.len as usize;
            require!(len > 0, INVALID, "an operation has no bytes");
            let local = self.local(operation.local_buf.addr(), len)?;
            let (region, remote) = self.connection()?.reach(operation.remote_buf.addr(), len)?;
            if !regions.contains(&region) {
                regions.push(region);
            }
            pieces.push(remote.map(|remote| match direction {
                Direction::Get => Piece { to: local, from: remote },
                Direction::Put => Piece { to: remote, from: local },
            }));
        }
        let transfer = pieces.into_iter().collect::<Option<_>>().map(Transfer);
        Ok(self.connection()?.start(Batch { end: Mark::default(), regions }, transfer))
    }

    fn poll(&mut self, handle: usize) -> Result<HixlCompleteStatus> {
        let connection = self.connection()?;
        let status = connection.status(connection.unpolled.get(handle)?);
        if status != HixlCompleteStatus::HIXL_COMPLETE_STATUS_WAITING {
            connection.unpolled.remove(handle)?;
        }
        self.is_spoiled |= status == HixlCompleteStatus::HIXL_COMPLETE_STATUS_FAILED;
        Ok(status)
    }
}

fn run(client: Pointer, batch: usize, timeout_ms: u32) -> Result {
    let deadline = Instant::now() + Duration::from_millis(timeout_ms.into());
    loop {
        let status = fabric().client(client)?.poll(batch)?;
        match status {
            HixlCompleteStatus::HIXL_COMPLETE_STATUS_COMPLETED => return Ok(()),
            HixlCompleteStatus::HIXL_COMPLETE_STATUS_FAILED => {
                return Err(Failure::new(FAILED, "the batch failed"));
            }
            _ if Instant::now() < deadline => thread::sleep(Duration::from_micros(100)),
            _ => {
                fabric().client(client)?.is_spoiled = true;
                return Err(Failure::new(TIMEOUT, "the batch has not finished"));
            }
        }
    }
}

#[apply(export_hixl)]
fn HixlCSClientBatchGetAsync(
    client: Pointer,
    count: u32,
    list: Operations,
    handle: Out<Pointer>,
) -> Result {
    handle.set_address(fabric().client(client)?.start(Direction::Get, count, &list)?)
}

#[apply(export_hixl)]
fn HixlCSClientBatchPutAsync(
    client: Pointer,
    count: u32,
    list: Operations,
    handle: Out<Pointer>,
) -> Result {
    handle.set_address(fabric().client(client)?.start(Direction::Put, count, &list)?)
}

#[apply(export_hixl)]
fn HixlCSClientBatchGetSync(client: Pointer, count: u32, list: Operations, timeout: u32) -> Result {
    let batch = fabric().client(client)?.start(Direction::Get, count, &list)?;
    run(client, batch, timeout)
}

#[apply(export_hixl)]
fn HixlCSClientBatchPutSync(client: Pointer, count: u32, list: Operations, timeout: u32) -> Result {
    let batch = fabric().client(client)?.start(Direction::Put, count, &list)?;
    run(client, batch, timeout)
}

#[apply(export_hixl)]
fn HixlCSClientQueryCompleteStatus(
    client: Pointer,
    batch: Pointer,
    status: Out<HixlCompleteStatus>,
) -> Result {
    status.set(fabric().client(client)?.poll(batch.addr())?)
}
