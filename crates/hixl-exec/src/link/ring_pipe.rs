//! The shared rings of a link on one host.
//!
//! One file holds them all: the layout's version, a block of counters for each end of each pipe,
//! and then the bytes. A ring takes memory only as it is first used.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use xlane_core::{Memory, Result};
use xlane_device::host::{HostMemory, Stores, View, ViewMut, gather, scatter};

use super::pipe::peer_gone;
use crate::lockfree::attendance::Attendance;
use crate::lockfree::ring::{Ring, Stretch};
use crate::wire::{self, violation};

/// The bytes in each direction of the control, urgent and bulk pipes.
const CAPACITIES: [u64; PIPES] = [256 << 10, 512 << 10, 1 << 20];
pub(super) const PIPES: usize = 3;
/// Counters are this far apart, so that no two share a pair of cache lines.
const SPACING: u64 = 128;
const BYTES_AT: u64 = 4096;
const FILE_BYTES: u64 = BYTES_AT + 2 * (CAPACITIES[0] + CAPACITIES[1] + CAPACITIES[2]);

const _: () = assert!(SPACING + PIPES as u64 * 2 * End::COUNTERS * SPACING <= BYTES_AT);

pub(super) struct RingPipe {
    file: Arc<HostMemory>,
    capacity: u64,
    ours: End,
    theirs: End,
    consumed_seen: AtomicU64,
    hung_up: AtomicBool,
}

/// Where one end's counters are, and the ring that it sends on.
#[derive(Clone, Copy)]
struct End {
    counters_at: u64,
    bytes_at: u64,
}

impl End {
    const COUNTERS: u64 = 4;
}

impl RingPipe {
    pub(super) fn create_file() -> Result<HostMemory> {
        let file = HostMemory::shared_sparse(FILE_BYTES)?;
        file.atomic(0).expect("new memory is writable").store(wire::VERSION, Ordering::Relaxed);
        Ok(file)
    }

    /// The pipes in `file`, from the side of the end that dialled or of the other.
    pub(super) fn open(file: HostMemory, dialled: bool) -> Result<[Self; PIPES]> {
        wire::check_version("the shared rings", file.load(0).unwrap_or(0))?;
        if file.size() != FILE_BYTES {
            return Err(violation(format_args!("its rings have {} bytes", file.size())));
        }
        let file = Arc::new(file);
        Ok(std::array::from_fn(|pipe| {
            let capacity = CAPACITIES[pipe];
            let end = |side: bool| End {
                counters_at: SPACING * (1 + End::COUNTERS * (2 * pipe as u64 + u64::from(side))),
                bytes_at: BYTES_AT
                    + 2 * CAPACITIES[..pipe].iter().sum::<u64>()
                    + capacity * u64::from(side),
            };
            let (ours, theirs) = (end(dialled), end(!dialled));
            let (consumed_seen, hung_up) = Default::default();
            Self { file: file.clone(), capacity, ours, theirs, consumed_seen, hung_up }
        }))
    }

    pub(super) fn send(&self, bell: BorrowedFd<'_>, parts: &[View<'_>]) -> Result<u64> {
        let fill = |room: Stretch| gather(parts, room.moved, self.bytes(self.ours, room));
        let sent = self.ring(self.ours).produce(fill).map_err(|_| corrupt())?;
        if sent > 0 {
            self.wake_peer(bell);
        }
        Ok(sent)
    }

    pub(super) fn receive(
        &self,
        bell: BorrowedFd<'_>,
        parts: &[ViewMut<'_>],
        stores: Stores,
    ) -> Result<u64> {
        // Read first: whatever the peer sent before it left is then found below.
        let hung_up = self.hung_up.load(Ordering::Acquire);
        let ring = self.ring(self.theirs);
        let drain =
            |at: Stretch| scatter(self.bytes(self.theirs, at).view(), parts, at.moved, stores);
        match ring.consume(drain).map_err(|_| corrupt())? {
            0 if hung_up => Err(peer_gone()),
            0 => Ok(0),
            received => {
                if ring.relieves_producer() {
                    self.wake_peer(bell);
                }
                Ok(received)
            }
        }
    }

    pub(super) fn has_input(&self) -> bool {
        let Ring { produced, consumed, .. } = self.ring(self.theirs);
        produced.load(Ordering::Relaxed) != consumed.load(Ordering::Relaxed)
    }

    pub(super) fn attend(&self, polled: bool) {
        let attendance = self.attendance(self.ours);
        if polled { attendance.arrive() } else { attendance.leave() }
    }

    pub(super) fn answer_bell(&self, bell: BorrowedFd<'_>) {
        loop {
            match recv(bell, &mut [0; 256], RecvFlags::DONTWAIT) {
                Ok((1.., _)) => {}
                Err(Errno::AGAIN) => return,
                _ => return self.hung_up.store(true, Ordering::Release),
            }
        }
    }

    fn wake_peer(&self, bell: BorrowedFd<'_>) {
        if self.attendance(self.theirs).needs_bell() {
            // A full socket has a wake-up in it already, and a broken one signals by itself.
            let _ = send(bell, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
    }

    fn ring(&self, sender: End) -> Ring<'_> {
        Ring {
            produced: self.counter(sender, 0),
            consumed: self.counter(sender, 1),
            starved: self.counter(sender, 2),
            consumed_seen: &self.consumed_seen,
            capacity: self.capacity,
        }
    }

    fn attendance(&self, end: End) -> Attendance<'_> {
        Attendance(self.counter(end, 3))
    }

    fn counter(&self, end: End, index: u64) -> &AtomicU64 {
        self.file.atomic(end.counters_at + index * SPACING).expect("the file's size was checked")
    }

    fn bytes(&self, sender: End, stretch: Stretch) -> ViewMut<'_> {
        let file = self.file.view_mut().expect("rings are mapped for writing");
        file.slice(sender.bytes_at + stretch.offset, stretch.len)
    }
}

fn corrupt() -> xlane_core::Error {
    violation("a shared ring's counters are corrupt")
}
