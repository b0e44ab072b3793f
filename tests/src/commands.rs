//! Everything that a node can be told to do.

use std::ops::Range;
use std::time::Duration;

use hixl_exec::{Access, Error, Path, Rank, Result, Transport};
use serde_bytes::Bytes;

use crate::frame::{Runs, decode, encode};
use crate::server::Server;
use crate::stand_in::{Control, Report};
use crate::vocabulary::*;
use crate::{Node, Pattern};

/// Makes each signature a method of [`Node`] that calls its namesake on the child's [`Server`].
/// An argument that can be long is sent `as` something that is copied whole.
macro_rules! commands {
    ($($(#[$doc:meta])* fn $name:ident($($arg:ident: $type:ty $(as $wrap:path)?),*) $(-> $reply:ty)?;)*) => {
        impl Node {
            $($(#[$doc])* #[track_caller] pub fn $name(&self, $($arg: $type),*) $(-> $reply)? {
                $($(let $arg = $wrap($arg);)?)*
                self.call(stringify!($name), &($($arg,)*))
            })*
        }

        impl Server {
            pub(crate) fn obey(&mut self, command: &[u8]) -> Vec<u8> {
                match decode(command) {
                    $(stringify!($name) => {
                        let (_, ($($arg,)*)): (&str, _) = decode(command);
                        encode(&self.$name($($arg),*))
                    })*
                    unknown => unreachable!("there is no command called {unknown}"),
                }
            }
        }
    };
}

commands! {
    /// Registers a new region, which is blank unless the caller allocated it on a device.
    fn provide(name: &str, backing: Backing, size: u64, access: Access) -> Result<()>;
    /// Registers part of [`KV`] under another name.
    fn view(name: &str, range: Range<u64>, access: Access) -> Result<()>;
    /// Closes a region or a view.
    fn close(name: &str);
    /// The same, where it may fail.
    fn try_close(name: &str) -> Result<()>;
    /// Closes [`KV`] and registers it again: the very same buffer, or else new memory of its kind.
    fn recycle();
    /// Grants part of [`KV`], and gives the ticket.
    fn grant(ranges: Vec<Range<u64>>, access: Access) -> Result<Vec<u8>>;
    /// Revokes every grant.
    fn revoke();
    /// Revokes one.
    fn revoke_ticket(ticket: &[u8]);

    /// Has the commands below that speak of [`KV`] use this region instead.
    fn turn_to(name: &str);
    /// Fills all of [`KV`].
    fn fill(pattern: Pattern);
    /// Fills part of [`KV`].
    fn fill_range(pattern: Pattern, range: Range<u64>);
    /// Whether even one byte of [`KV`] is of `pattern`.
    fn contains(pattern: Pattern) -> bool;
    /// The first byte of [`KV`] that is not what `runs` would bring from a source full of
    /// `pattern`: its offset and its value.
    fn mismatch(pattern: Pattern, runs: Vec<Run> as Runs) -> Option<(u64, u8)>;

    /// Copies between two of the node's own regions.
    fn copy(src: &str, dst: &str, runs: Vec<Run>, timeout: Duration) -> Result<Receipt>;

    /// Opens a device, and gives its name.
    fn open_device(unit: Unit) -> Result<String>;
    /// Whether the first device takes many pieces of device memory in one call.
    fn batches_device_copies() -> bool;
    /// The name of the device that a region is on.
    fn device_of(name: &str) -> String;
    /// The closed regions whose device memory is still held, and their bytes.
    fn quarantined() -> (u64, u64);
    /// Steers the node's stand-in.
    fn steer(control: Control);
    /// What the node's stand-in has seen so far.
    fn report() -> Report;
    /// Closes the engine, and drops all that could hold anything of a device's.
    fn close_all();

    /// Makes a link.
    fn connect(address: &str, timeout: Duration) -> Result<PeerId>;
    /// The links that are up, whichever end dialled.
    fn peers() -> Vec<PeerId>;
    /// What a link is.
    fn transport(peer: PeerId) -> Transport;
    /// Says what ended a link, if anything has.
    fn check(peer: PeerId) -> Result<()>;
    /// Closes a link.
    fn disconnect(peer: PeerId, timeout: Duration) -> Result<()>;
    /// Looks up a peer's region.
    fn look_up(peer: PeerId, name: &str, timeout: Duration) -> Result<RemoteId>;
    /// Redeems a peer's ticket.
    fn redeem(peer: PeerId, ticket: &[u8], timeout: Duration) -> Result<RemoteId>;
    /// Drops one handle on a peer.
    fn drop_peer(peer: PeerId);
    /// Drops one handle on a remote region.
    fn drop_remote(remote: RemoteId);
    /// Drops every handle on a peer or a remote region.
    fn drop_handles();
    /// Closes the engine, and leaves the process running.
    fn close_engine();

    /// Makes a transfer with the blocking call.
    fn run(transfer: Transfer) -> Result<Receipt>;
    /// Makes `transfers` in rotation until one fails. Gives how many were done, and the failure.
    fn run_until_failure(transfers: Vec<Transfer>) -> (usize, Error);
    /// Starts a transfer.
    fn start(transfer: Transfer) -> Result<PendingId>;
    /// Starts a transfer `times` over, and lets them all run unwatched.
    fn start_detached(transfer: Transfer, times: u64) -> Result<()>;
    /// Whether a transfer has ended.
    fn is_finished(pending: PendingId) -> bool;
    /// Cancels a transfer.
    fn cancel(pending: PendingId);
    /// Drops the handle of a transfer.
    fn abandon(pending: PendingId);
    /// Waits for the result of a transfer.
    fn wait(pending: PendingId) -> Result<Receipt>;
    /// How many of this node's writes are done.
    fn writes_done() -> u64;

    /// Sends a notification, and waits until it has arrived.
    fn notify(peer: PeerId, payload: &[u8] as Bytes::new, timeout: Duration) -> Result<()>;
    /// Waits for a notification, and takes all that have come.
    fn notifications(timeout: Duration) -> Vec<ByteBuf>;
    /// Queues a message on a channel.
    fn send(peer: PeerId, payload: &[u8] as Bytes::new, timeout: Duration) -> Result<()>;
    /// Takes one message from that channel.
    fn receive(timeout: Duration) -> Option<ByteBuf>;

    /// Becomes rank 0 of `addresses`, each of which has `size` bytes in [`KV`].
    fn start_executor(addresses: Vec<String>, size: u64, workers: usize);
    /// Starts a batch, on a thread of its own, with [`KV`] as the local region.
    fn start_batch(op: Op, tasks: Vec<Task>) -> PendingId;
    /// Whether a batch has ended.
    fn is_batch_finished(batch: PendingId) -> bool;
    /// Waits for a batch, and gives the bytes that it moved.
    fn wait_for_batch(batch: PendingId) -> Result<u64, TaskError>;
    /// Has the executor accept whatever pool `rank` has now.
    fn refresh(rank: Rank);

    /// Starts a cluster, with no cache.
    fn start_cluster(id: u64, grace: Duration);
    /// Has the cluster see all of [`KV`] as blocks of [`CACHE_BLOCK`] bytes.
    fn open_cache();
    /// Closes that cache.
    fn close_cache();
    /// Links the cluster with another.
    fn link_cluster(address: &str, timeout: Duration) -> Result<()>;
    /// Unlinks it by force.
    fn unlink_cluster(peer: u64);
    /// Whether such a link is up.
    fn is_linked(peer: u64) -> bool;
    /// Offers blocks for a read, or reserves them for a write.
    fn lease(op: Op, key: u64, blocks: Vec<u32>, duration: Duration) -> Result<()>;
    /// Whether a lease has ended by the timeout.
    fn lease_ends_within(key: u64, timeout: Duration) -> bool;
    /// Withdraws a lease unless it has ended, and says how it did.
    fn end_lease(key: u64) -> Ending;
    /// Makes and withdraws so many leases.
    fn churn_leases(count: u64);
    /// Tells a peer that its lease is not needed.
    fn release(peer: u64, key: u64, timeout: Duration) -> Result<()>;
    /// Starts to pull a peer's lease, or to push to it.
    fn request(op: Op, peer: u64, key: u64, blocks: Vec<u32>, timeout: Duration) -> Result<()>;
    /// Cancels such a request.
    fn cancel_request(key: u64);
    /// Waits for its result.
    fn wait_for_request(key: u64) -> Result<Path>;

    /// The bytes that the node has allocated and not freed.
    fn heap_bytes() -> u64;
    /// Loses something for good, so that a test can show that it would notice.
    fn leak(leak: Leak);
    /// The processor time that all of the node's threads have used.
    fn cpu_time() -> Duration;
    /// Why the kernel does not let this node call `process_vm_readv` on `pid`, if it does not.
    fn may_read(pid: u32) -> Result<(), String>;
    /// Has the kernel refuse other nodes' `process_vm_readv` from now on.
    fn forbid_reading();
    /// Sets the limit on open descriptors, and says whether the system allowed that.
    fn limit_descriptors(most: u64) -> bool;
}
