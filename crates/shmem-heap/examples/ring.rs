//! Passes a token round the ranks, and sums what each saw.
//!
//! `xlane run -n 4 -- target/release/examples/ring`, or under torchrun, `mpirun` or `srun`. With no
//! launcher it is a ring of one.

use shmem_heap::{Compare, Heap, Op, Rank, Result, Signal};

fn main() -> Result<()> {
    let heap = Heap::builder().build()?;
    let (me, ranks) = (heap.rank(), heap.ranks());
    let token = heap.host().calloc::<u32>(1)?;
    let arrived = heap.host().calloc::<u64>(1)?;

    let pass = |value| {
        heap.put_signal(&token, &[value], &arrived, Signal::Set(1), Rank((me.0 + 1) % ranks))
    };
    if me == Rank(0) {
        pass(1)?;
    }
    heap.wait_until(&arrived, Compare::Eq(1))?;
    let seen = heap.to_vec(&token, me)?[0];
    if me != Rank(0) {
        pass(seen + 1)?;
    }

    let mut sum = [0];
    heap.world().all_reduce(&[seen], &mut sum, Op::Sum)?;
    assert_eq!(sum[0], ranks * (ranks + 1) / 2);
    println!("rank {me} of {ranks} saw {seen}, and all together saw {}", sum[0]);
    heap.finalize()
}
