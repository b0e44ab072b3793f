//! Three ranks meet, and tell each other their names.
//!
//! They are threads here for brevity. Under a launcher, each process has `Job::from_env` instead.

use std::thread;
use std::time::Duration;

use xlane_net::rendezvous::{Job, Rendezvous, UniqueId};
use xlane_net::{Deadline, Rank, Result, Secret};

const NAMES: [&str; 3] = ["prefill-0", "prefill-1", "decode"];

fn main() -> Result<()> {
    let (id, secret) = (UniqueId::generate()?, Secret::new(Secret::generate()?)?);
    let deadline = Deadline::after(Duration::from_secs(30));

    let meet = |rank: Rank| -> Result<()> {
        let job = Job::new(id.clone(), rank, NAMES.len() as u32)?;
        let mut meeting = Rendezvous::join(&job, "names", &secret, deadline)?;
        let names = meeting.all_gather(&NAMES[rank.index()].to_owned(), deadline)?;
        assert_eq!(names, NAMES);
        println!("rank {rank} has met {names:?}");
        Ok(())
    };
    thread::scope(|scope| {
        let ranks = [0, 1, 2].map(|rank| scope.spawn(move || meet(Rank(rank))));
        ranks.into_iter().try_for_each(|rank| rank.join().expect("a rank does not panic"))
    })
}
