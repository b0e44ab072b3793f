//! Reads and writes on each path between two engines in one process, beside a local copy.
//!
//! `xlane bench transfer` measures the same between real processes, and at full size.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput};
use hixl_exec::{
    Access, CallerPath, CopyRange, Engine, HostMemory, Path, Piece, Region, Result, Secret,
    Transport,
};

const BYTES: u64 = 32 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

fn main() -> Result<()> {
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    let pattern: Vec<u8> = (0..BYTES).map(|n| (n % 251) as u8 + 1).collect();

    for (name, count, len) in [("ping", 1, 4096), ("small", BYTES / 4096, 4096), ("big", 1, BYTES)]
    {
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Bytes(count * len));
        let ranges: Vec<_> = (0..count)
            .map(|n| CopyRange { src: n * 7919 % count * len, dst: n * len, len })
            .collect();
        let pieces = |piece: fn(&CopyRange) -> Piece| ranges.iter().map(piece).collect::<Vec<_>>();
        let reads = pieces(|at| Piece { local: at.dst, remote: at.src, len: at.len });
        let writes = pieces(|at| Piece { local: at.src, remote: at.dst, len: at.len });

        for path in [Path::Local, Path::Pooled, Path::CrossMemory, Path::Ring, Path::Tcp] {
            let (sender, receiver) = (engine(path)?, engine(path)?);
            let src = region(if path == Path::Local { &receiver } else { &sender }, "src", path)?;
            let dst = region(&receiver, "dst", path)?;
            src.write_at(0, &pattern)?;

            let mut measure = |op: &str, transfer: &dyn Fn() -> Result<hixl_exec::Receipt>| {
                group.bench_function(BenchmarkId::new(op, path), |b| {
                    let mut arrived = vec![0; (count * len) as usize];
                    dst.write_at(0, &arrived).expect("room in the region");
                    b.iter(|| assert_eq!(transfer().map(|receipt| receipt.path), Ok(path)));
                    dst.read_at(0, &mut arrived).expect("room in the region");
                    let sent = ranges.iter().map(|at| &pattern[at.src as usize..][..len as usize]);
                    assert!(arrived.chunks(len as usize).eq(sent));
                });
            };
            if path == Path::Local {
                measure("copy", &|| receiver.copy(&src, &dst, &ranges, TIMEOUT));
                continue;
            }
            let to_sender = receiver.connect(sender.address(), TIMEOUT)?;
            let to_receiver = sender.connect(receiver.address(), TIMEOUT)?;
            let far_src = to_sender.region("src", TIMEOUT)?;
            let far_dst = to_receiver.region("dst", TIMEOUT)?;
            measure("read", &|| to_sender.read(&dst, &far_src, &reads, TIMEOUT));
            measure("write", &|| to_receiver.write(&src, &far_dst, &writes, TIMEOUT));
        }
        group.finish();
    }
    criterion.final_summary();
    Ok(())
}

fn engine(path: Path) -> Result<Engine> {
    let settings = Engine::builder().secret(Secret::new("benchmark")?);
    match path {
        Path::Tcp => settings.transport(Transport::Tcp).build(),
        Path::Ring => settings.caller_path(CallerPath::Ring).build(),
        _ => settings.caller_path(CallerPath::CrossMemory).build(),
    }
}

fn region(engine: &Engine, name: &str, path: Path) -> Result<Region> {
    let allocate = if path == Path::Pooled { HostMemory::shared } else { HostMemory::private };
    engine.register_memory(name, allocate(BYTES)?, Access::READ_WRITE)
}
