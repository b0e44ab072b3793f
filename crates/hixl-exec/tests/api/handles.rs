use std::net::TcpListener;
use std::pin::{Pin, pin};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use hixl_exec::{ErrorKind, Options, Path, Peer, Piece, Priority};

use crate::fixture::{LONG, Pair, contents, eventually, kind, paths, pattern, piece, settings};

const SIZE: u64 = 1 << 20;

/// The same megabyte so many times over that it cannot finish before a test has stopped it.
fn endless() -> Vec<Piece> {
    vec![piece(0, 0, SIZE); 1 << 20]
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (Waker::from(Arc::new(Unpark(thread::current()))), pin!(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn a_whole_exchange_can_be_awaited_with_no_runtime() {
    for path in paths() {
        let Pair { local, ours, theirs, .. } = &Pair::new(path, SIZE);
        let exchange = async {
            let peer = ours.start_connect(theirs.address(), LONG)?.await?;
            let remote = peer.region("kv", LONG)?;
            let receipt = peer.start_read(local, &remote, &[piece(0, 0, SIZE)], LONG)?.await?;
            peer.start_notify(b"read", LONG)?.await?;
            peer.start_disconnect(LONG).await.map(|()| receipt)
        };
        assert_eq!(block_on(exchange).unwrap().path, path);
        assert!(contents(local) == pattern(SIZE));
        assert_eq!(theirs.notifications(Duration::ZERO).len(), 1);
    }
}

#[test]
fn a_timeout_runs_though_nobody_waits() {
    let Pair { peer, local, remote, .. } = &Pair::new(Path::Pooled, SIZE);
    let read = peer.start_read(local, remote, &endless(), Duration::from_millis(20)).unwrap();
    eventually(|| read.is_finished());
    assert_eq!(kind(block_on(read)), ErrorKind::Timeout);
}

#[test]
fn cancelling_or_dropping_a_read_stops_its_bytes() {
    for (path, drops) in paths().into_iter().flat_map(|path| [(path, false), (path, true)]) {
        let Pair { peer, local, remote, .. } = &Pair::new(path, SIZE);
        let read = peer.start_read(local, remote, &endless(), LONG).unwrap();
        eventually(|| contents(local)[0] != 0);
        assert!(!read.finishes_within(Duration::from_millis(1)));
        if drops {
            drop(read);
        } else {
            read.cancel();
            assert_eq!(kind(read.wait()), ErrorKind::Cancelled);
        }
        local.write_at(0, &vec![0; SIZE as usize]).unwrap();
        // Chunks of the first read that were still on their way come before these.
        peer.read(local, remote, &[piece(0, 0, SIZE / 2)], LONG).unwrap();
        assert!(contents(local)[SIZE as usize / 2..].iter().all(|&byte| byte == 0), "{path}");
    }
}

#[test]
fn a_detached_transfer_keeps_its_link_and_completes() {
    let Pair { peer, local, target, remote, ours, theirs } = Pair::new(Path::Tcp, SIZE);
    let options = Options::new(LONG).notify("done");
    peer.start_write(&local, &remote, &[piece(0, 0, SIZE); 50], options).unwrap().detach();
    drop(peer);
    assert_eq!(theirs.notifications(LONG).len(), 1);
    assert!(contents(&target).iter().all(|&byte| byte == 0));
    eventually(|| ours.peers().is_empty());
}

#[test]
fn a_connect_that_gets_no_answer_can_time_out_or_be_cancelled() {
    let (engine, silent) = (settings().build().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let connect = |timeout| engine.start_connect(silent.local_addr().unwrap(), timeout).unwrap();
    assert_eq!(kind(block_on(connect(Duration::from_millis(20)))), ErrorKind::Timeout);
    let cancelled = connect(LONG);
    cancelled.cancel();
    assert_eq!(kind(cancelled.wait()), ErrorKind::Cancelled);
}

#[test]
fn a_waker_may_call_back_into_the_engine() {
    struct Disconnect(Peer, mpsc::Sender<()>);
    impl Wake for Disconnect {
        fn wake(self: Arc<Self>) {
            self.0.start_disconnect(LONG).detach();
            self.1.send(()).unwrap();
        }
    }
    let Pair { peer, local, remote, theirs, .. } = &Pair::new(Path::Tcp, SIZE);
    let (wakes, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(Disconnect(peer.clone(), wakes)));
    let reads = [(); 2].map(|()| peer.start_read(local, remote, &endless(), LONG).unwrap());
    let [mut first, second] = reads;
    assert!(Pin::new(&mut first).poll(&mut Context::from_waker(&waker)).is_pending());
    peer.disconnect(LONG).unwrap();
    woken.recv_timeout(LONG).unwrap();
    assert_eq!([first, second].map(|read| kind(read.wait())), [ErrorKind::Disconnected; 2]);
    eventually(|| theirs.peers().is_empty());
}

#[test]
fn each_priority_gets_through_an_endless_run_of_the_other() {
    use Priority::{Bulk, Urgent};
    for (path, [first, second]) in
        paths().into_iter().flat_map(|path| [(path, [Bulk, Urgent]), (path, [Urgent, Bulk])])
    {
        let Pair { peer, local, remote, .. } = &Pair::new(path, SIZE);
        let options = |priority| Options::new(LONG).priority(priority);
        let endless = peer.start_read(local, remote, &endless(), options(first)).unwrap();
        eventually(|| contents(local)[0] != 0);
        peer.read(local, remote, &[piece(0, 0, SIZE); 16], options(second)).unwrap();
        assert!(!endless.is_finished());
    }
}

#[test]
fn a_task_is_woken_by_a_message_and_by_the_end_of_a_link() {
    struct Tell(mpsc::Sender<()>);
    impl Wake for Tell {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }
    let Pair { peer, ours, theirs, .. } = &Pair::new(Path::Tcp, 1);
    let (tell, told) = mpsc::channel();
    let waker = Waker::from(Arc::new(Tell(tell)));
    let (context, channel) = (&mut Context::from_waker(&waker), theirs.channel(1));

    assert!(channel.poll_recv(context).is_pending());
    ours.channel(1).send(peer, b"hello", LONG).unwrap();
    told.recv_timeout(LONG).unwrap();
    let Poll::Ready(Some(message)) = channel.poll_recv(context) else { panic!("no message") };
    assert_eq!(message.payload, b"hello");

    drop(message.peer.closed());
    let mut closed = pin!(message.peer.closed());
    assert!(closed.as_mut().poll(context).is_pending());
    peer.disconnect(LONG).unwrap();
    told.recv_timeout(LONG).unwrap();
    assert_eq!(closed.poll(context), Poll::Ready(Ok(())));
    assert_eq!(kind(message.peer.check()), ErrorKind::Disconnected);

    assert!(channel.poll_recv(context).is_pending());
    theirs.close();
    told.recv_timeout(LONG).unwrap();
    assert!(matches!(channel.poll_recv(context), Poll::Ready(None)));
}
