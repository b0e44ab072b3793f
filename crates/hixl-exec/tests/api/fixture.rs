use std::time::{Duration, Instant};

use hixl_exec::{
    Access, CallerPath, Engine, EngineBuilder, Error, ErrorKind, HostMemory, Path, Peer, Piece,
    Region, RemoteRegion, Secret, Transport,
};

pub(crate) const LONG: Duration = Duration::from_secs(60);
/// Set when [`ucx`](crate::ucx) runs the tests again.
pub(crate) const ON_UCX: &str = "XLANE_TEST_ON_UCX";

pub(crate) fn paths() -> Vec<Path> {
    match std::env::var_os(ON_UCX) {
        Some(_) => vec![Path::Ucx],
        None => vec![Path::Pooled, Path::CrossMemory, Path::Ring, Path::Tcp],
    }
}

pub(crate) fn settings() -> EngineBuilder {
    Engine::builder().secret(Secret::new("api tests").unwrap())
}

/// Two linked engines with a region each: ours zeroed, and theirs holding [`pattern`].
pub(crate) struct Pair {
    pub(crate) peer: Peer,
    pub(crate) local: Region,
    pub(crate) target: Region,
    pub(crate) remote: RemoteRegion,
    pub(crate) ours: Engine,
    pub(crate) theirs: Engine,
}

impl Pair {
    pub(crate) fn new(path: Path, len: u64) -> Self {
        Self::with(settings, path, len)
    }

    pub(crate) fn with(settings: fn() -> EngineBuilder, path: Path, len: u64) -> Self {
        let settings = match path {
            Path::Tcp => settings().transport(Transport::Tcp),
            Path::Ucx => settings().transport(Transport::Ucx),
            Path::Ring => settings().caller_path(CallerPath::Ring),
            _ => settings().caller_path(CallerPath::CrossMemory),
        };
        let (ours, theirs) = (settings.clone().build().unwrap(), settings.build().unwrap());
        let region = |engine: &Engine| {
            let memory =
                if path == Path::Pooled { HostMemory::shared } else { HostMemory::private };
            engine.register_memory("kv", memory(len).unwrap(), Access::READ_WRITE).unwrap()
        };
        let (local, target) = (region(&ours), region(&theirs));
        target.write_at(0, &pattern(len)).unwrap();
        let peer = ours.connect(theirs.address(), LONG).unwrap();
        let remote = peer.region("kv", LONG).unwrap();
        Self { peer, local, target, remote, ours, theirs }
    }
}

pub(crate) fn pattern(len: u64) -> Vec<u8> {
    (0..len).map(|n| (n % 251) as u8 + 1).collect()
}

pub(crate) fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len() as usize];
    region.read_at(0, &mut bytes).unwrap();
    bytes
}

pub(crate) fn piece(local: u64, remote: u64, len: u64) -> Piece {
    Piece { local, remote, len }
}

#[track_caller]
pub(crate) fn kind<T: std::fmt::Debug>(result: Result<T, impl Into<Error>>) -> ErrorKind {
    result.map_err(Into::into).unwrap_err().kind()
}

#[track_caller]
pub(crate) fn eventually(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + LONG;
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}
