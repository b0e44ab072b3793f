//! Ports and clients on the fabric, used without the engine.

use std::net::Ipv4Addr;

use xlane_device::hixl::{Client, Endpoint, Port, Protocol, Registration};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(60);

fn open(rig: &Rig, endpoint: Endpoint) -> Result<Arc<Port>> {
    let (device, loopback) = (xlane_device::open(rig.id())?, Ipv4Addr::LOCALHOST.into());
    Port::open(&device, &[endpoint], loopback, loopback)
}

fn port(rig: &Rig) -> Arc<Port> {
    open(rig, Endpoint::new().protocol(Protocol::Hccs)).unwrap()
}

fn connect(destination: &Registration, source: &Registration) -> Client {
    Client::connect(destination.port(), &source.key(), TIMEOUT).unwrap()
}

fn whole(src: &Arc<dyn Memory>, dst: &Arc<dyn Memory>) -> CopyRange {
    CopyRange { src: src.address(), dst: dst.address(), len: src.size() }
}

fn finish(client: &mut Client) {
    while !client.poll().unwrap() {
        std::thread::yield_now();
    }
}

#[apply(on_the_stand_in!)]
fn a_client_refuses_what_would_break_a_rule() {
    let (here, there) = (Rig::open(npu(0)), Rig::open(npu(1)));
    let (far, own, late) = (there.upload(b"far"), here.upload(b"own"), there.upload(b"new"));
    let (source, destination) = (port(&there).register(&far), port(&here).register(&own));
    let (source, destination) = (source.unwrap(), destination.unwrap());
    let (mut client, key, get) = (connect(&destination, &source), source.key(), whole(&far, &own));

    fails(destination.port().register(&far), ErrorKind::InvalidArgument, "is on ascend:1");
    let newer = source.port().register(&late).unwrap().key();
    fails(client.get(&destination, &newer, &[whole(&late, &own)]), ErrorKind::Stale, "not know");
    fails(Client::connect(destination.port(), &newer, TIMEOUT), ErrorKind::Revoked, "no longer");
    for bad in [CopyRange { src: get.src + 1, ..get }, CopyRange { dst: u64::MAX, ..get }] {
        fails(client.get(&destination, &key, &[get, bad]), ErrorKind::OutOfBounds, "3 bytes");
    }

    (0..4096).for_each(|_| client.get(&destination, &key, &[get]).unwrap());
    fails(client.get(&destination, &key, &[get]), ErrorKind::LimitExceeded, "4096");
    finish(&mut client);
    assert_eq!(here.read(&own), b"far");
}

#[apply(on_the_stand_in!)]
fn memory_may_be_registered_inside_other_memory_but_not_across_its_edge() {
    let rig = Rig::open(npu(0));
    let (all, port) = (rig.upload(b"abcdefgh"), port(&rig));
    // SAFETY: the owner keeps the bytes.
    let part = |at, len| unsafe {
        rig.accelerator().borrow_memory(all.address() + at, len, all.clone()).unwrap()
    };
    let outer = port.register(&part(0, 6)).unwrap();
    fails(port.register(&part(4, 4)), ErrorKind::AlreadyExists, "register the whole first");

    let [from, to] = [part(0, 2), part(4, 2)];
    let [source, destination] = [&from, &to].map(|it| port.register(it).unwrap());
    drop(outer);
    let mut client = connect(&destination, &source);
    client.get(&destination, &source.key(), &[whole(&from, &to)]).unwrap();
    finish(&mut client);
    assert_eq!(rig.read(&all), b"abcdabgh");
}

#[apply(on_the_stand_in!)]
fn a_port_says_why_it_does_not_open() {
    let rig = Rig::open(npu(1));
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let number = taken.local_addr().unwrap().port();
    let on_it = open(&rig, Endpoint::new().device(1).port(number));
    fails(on_it, ErrorKind::Device, &format!("cannot listen on 127.0.0.1:{number} for ascend:1"));

    if Path::new("/etc/hccn.conf").exists() {
        return eprintln!("SKIPPED: this machine gives its NPUs addresses");
    }
    let roce = open(&rig, Endpoint::new().protocol(Protocol::Roce));
    fails(roce, ErrorKind::InvalidArgument, "`device=1,address=IP` in XLANE_HIXL_ENDPOINTS");
}
