//! The thread in rank 0 that collects each round and answers it. It is always listening, so a rank
//! that dies is reported at once, whatever rank 0 itself is doing.

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use xlane_core::{Deadline, Error, ErrorKind, Rank, Result};

use super::wire::{FORMAT, Hello, Reply, Request, VERSION};
use super::{PART_BYTES, gone};
use crate::{Connection, Listener, Secret, Server, descriptors};

/// How long one frame may take, once it has begun.
const FRAME_TIMEOUT: Duration = Duration::from_secs(10);

/// The hub's thread, which stops when this is dropped.
#[derive(Debug)]
pub(super) struct Hub {
    door: Door,
    thread: Option<JoinHandle<()>>,
}

/// The way in to the hub's thread.
#[derive(Clone, Debug)]
struct Door {
    arrivals: mpsc::Sender<Arrival>,
    bell: Arc<OwnedFd>,
}

enum Arrival {
    Rank(Hello, Connection),
    Stop,
}

struct Meeting {
    /// Listens until every rank has joined. The address is then free for the next meeting.
    server: Option<Server>,
    seats: Vec<Seat>,
    descriptor: Option<OwnedFd>,
    arrivals: mpsc::Receiver<Arrival>,
    bell: Arc<OwnedFd>,
}

#[derive(Default)]
struct Seat {
    connection: Option<Connection>,
    request: Option<Request>,
}

fn soon() -> Deadline {
    Deadline::after(FRAME_TIMEOUT)
}

impl Hub {
    /// Starts the meeting with rank 0 in its seat, and gives that rank's connection.
    pub(super) fn start(
        listener: Listener,
        secret: Secret,
        id: u128,
        ranks: u32,
    ) -> Result<(Self, Connection)> {
        let failed = |cause| Error::io("cannot start the rendezvous", cause);
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).map_err(|e| failed(e.into()))?);
        let (sender, arrivals) = mpsc::channel();
        let door = Door { arrivals: sender, bell: bell.clone() };
        let theirs = door.clone();
        let server = Server::start(vec![listener], secret, move |caller| {
            if let Err(error) = theirs.greet(caller, id) {
                tracing::info!("a caller did not join the rendezvous: {error}");
            }
        })?;
        let (ours, its) = UnixStream::pair().map_err(failed)?;
        let mut seats = Vec::from_iter((0..ranks).map(|_| Seat::default()));
        seats[0].connection = Some(Connection::new(its.into(), true));
        let meeting = Meeting { server: Some(server), seats, descriptor: None, arrivals, bell };
        let thread = thread::Builder::new().name("xlane-hub".into());
        let thread = Some(thread.spawn(|| meeting.hold()).map_err(failed)?);
        Ok((Self { door, thread }, Connection::new(ours.into(), true)))
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.door.enter(Arrival::Stop);
        drop(self.thread.take().map(JoinHandle::join));
    }
}

impl Door {
    fn greet(&self, mut caller: Connection, meeting: u128) -> Result<()> {
        caller.agree_on_version(FORMAT, VERSION, soon())?;
        let hello: Hello = caller.receive(soon())?;
        if hello.meeting != meeting {
            return caller.send(&Reply::NotNow, soon());
        }
        self.enter(Arrival::Rank(hello, caller));
        Ok(())
    }

    fn enter(&self, arrival: Arrival) {
        // Either fails only once the meeting is over.
        let _ = self.arrivals.send(arrival);
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

impl Meeting {
    fn hold(mut self) {
        let Err(error) = self.serve();
        let failed = Reply::Failed(error);
        self.server = None;
        for connection in self.seats.iter_mut().filter_map(|seat| seat.connection.as_mut()) {
            let _ = connection.send(&failed, Deadline::after(Duration::ZERO));
        }
        for arrival in self.arrivals.try_iter() {
            if let Arrival::Rank(_, mut late) = arrival {
                let _ = late.send(&failed, Deadline::after(Duration::ZERO));
            }
        }
    }

    fn serve(&mut self) -> Result<Infallible> {
        self.welcome()?;
        loop {
            self.turn()?;
        }
    }

    fn turn(&mut self) -> Result<()> {
        let (has_arrivals, speakers) = self.wait();
        speakers.into_iter().try_for_each(|rank| self.hear(rank))?;
        if self.seats.iter().all(|seat| seat.request.is_some()) {
            self.answer()?;
        }
        if has_arrivals {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
            while let Ok(arrival) = self.arrivals.try_recv() {
                match arrival {
                    Arrival::Rank(hello, connection) => self.seat(hello, connection)?,
                    Arrival::Stop => return Err(gone(Rank(0))),
                }
            }
        }
        Ok(())
    }

    /// Sleeps until the bell rings or ranks speak, and says which.
    fn wait(&self) -> (bool, Vec<Rank>) {
        let seated = (0..).map(Rank).zip(&self.seats);
        let (ranks, mut sockets): (Vec<_>, Vec<_>) = seated
            .filter_map(|(rank, seat)| Some((rank, seat.connection.as_ref()?)))
            .map(|(rank, connection)| (rank, PollFd::new(connection, PollFlags::IN)))
            .unzip();
        sockets.push(PollFd::new(&self.bell, PollFlags::IN));
        let _ = poll(&mut sockets, None);
        let is_ready = |socket: &PollFd<'_>| !socket.revents().is_empty();
        let speakers = ranks.into_iter().zip(&sockets).filter(|(_, socket)| is_ready(socket));
        (sockets.last().is_some_and(is_ready), speakers.map(|(rank, _)| rank).collect())
    }

    fn seat(&mut self, Hello { rank, ranks, .. }: Hello, mut caller: Connection) -> Result<()> {
        let ours = self.seats.len();
        let message = match self.seats.get_mut(rank.index()).filter(|_| ranks as usize == ours) {
            Some(Seat { connection: vacancy @ None, .. }) => {
                *vacancy = Some(caller);
                return self.welcome();
            }
            Some(_) => format!("two processes say that they are rank {rank}"),
            None => {
                format!("rank {rank} counts {ranks} ranks in the job, and rank 0 counts {ours}")
            }
        };
        let error = Error::new(ErrorKind::Mismatch, message);
        let _ = caller.send(&Reply::Failed(error.clone()), soon());
        Err(error)
    }

    fn welcome(&mut self) -> Result<()> {
        if self.seats.iter().any(|seat| seat.connection.is_none()) {
            return Ok(());
        }
        self.server = None;
        self.tell_all(|connection| connection.send(&Reply::Welcome, soon()))
    }

    fn hear(&mut self, rank: Rank) -> Result<()> {
        let Some(connection) = &mut self.seats[rank.index()].connection else { return Ok(()) };
        let request = connection.receive(soon()).map_err(|error| blame(rank, error))?;
        match request {
            Request::GiveUp => return Err(self.lateness()),
            Request::Descriptor { root } if root == rank => {
                let received = descriptors::receive(connection.as_fd(), soon());
                self.descriptor = Some(received.map_err(|error| blame(rank, error))?.1);
            }
            _ => {}
        }
        self.seats[rank.index()].request = Some(request);
        Ok(())
    }

    fn lateness(&self) -> Error {
        let joining = self.server.is_some();
        let is_late =
            |seat: &Seat| if joining { seat.connection.is_none() } else { seat.request.is_none() };
        let late = (0..).map(Rank).zip(&self.seats).filter(|(_, seat)| is_late(seat));
        let late = Rank::list(late.map(|(rank, _)| rank));
        let what = if joining { "join the job" } else { "reach the rendezvous" };
        let refusal = self.server.as_ref().and_then(Server::disagreement);
        let hint = refusal.map(|why| format!("; a caller was turned away, as {why}"));
        let hint = hint.unwrap_or_default();
        Error::new(ErrorKind::Timeout, format_args!("{late} did not {what} by the deadline{hint}"))
    }

    fn answer(&mut self) -> Result<()> {
        let requests = Vec::from_iter(self.seats.iter_mut().filter_map(|seat| seat.request.take()));
        let root_of = |request: &Request| match request {
            Request::Descriptor { root } => Some(*root),
            _ => None,
        };
        if let Some(odd) = requests.iter().position(|it| root_of(it) != root_of(&requests[0])) {
            let message = format_args!("ranks 0 and {odd} make different calls of the rendezvous");
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        if let Some(descriptor) = self.descriptor.take() {
            return self.tell_all(|connection| {
                connection.send(&Reply::Descriptor, soon())?;
                descriptors::send(connection.as_fd(), 0, descriptor.as_fd(), soon())
            });
        }
        let replies = batches(requests);
        self.tell_all(|connection| replies.iter().try_for_each(|it| connection.send(it, soon())))
    }

    /// A rank that has died is passed over, and noticed in the next turn.
    fn tell_all(&mut self, mut tell: impl FnMut(&mut Connection) -> Result<()>) -> Result<()> {
        let connections = self.seats.iter_mut().filter_map(|seat| seat.connection.as_mut());
        (0..).map(Rank).zip(connections).try_for_each(|(rank, connection)| match tell(connection) {
            Err(error) if error.kind() != ErrorKind::Disconnected => Err(blame(rank, error)),
            _ => Ok(()),
        })
    }
}

/// The gathered parts, in as few replies as keep within a frame.
fn batches(requests: Vec<Request>) -> Vec<Reply> {
    let (mut batches, mut bytes) = (vec![Vec::new()], 0);
    for request in requests {
        let Request::Gather(part) = request else { continue };
        if bytes > PART_BYTES.max() as usize {
            batches.push(Vec::new());
            bytes = 0;
        }
        bytes += part.len();
        batches.last_mut().expect("there is a first batch").push(part);
    }
    batches.into_iter().map(Reply::Parts).collect()
}

fn blame(rank: Rank, error: Error) -> Error {
    match error.kind() {
        ErrorKind::Disconnected => gone(rank),
        _ => error.context(format_args!("the rendezvous cannot talk to rank {rank}")),
    }
}
