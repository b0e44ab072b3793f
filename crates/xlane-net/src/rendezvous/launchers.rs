//! Reading a job out of the environment that a launcher gives its processes.

use std::str::FromStr;

use xlane_core::{Error, ErrorKind, Rank, Result, settings};

use super::{Job, UniqueId};
use crate::Address;

pub(super) const RANK: &str = settings::RANK.name;
pub(super) const RANKS: &str = settings::RANKS.name;
pub(super) const JOB: &str = settings::JOB.name;
/// Where rank 0 listens, in place of what the launcher's variables suggest.
const ADDRESS: &str = settings::RENDEZVOUS.name;

/// Derived ports lie below those that Linux gives to outgoing connections, and clear of torch's
/// defaults, 29400 and 29500.
const PORTS: std::ops::Range<u16> = 20_000..29_000;

struct Launcher {
    name: &'static str,
    rank: &'static str,
    ranks: &'static str,
    /// These tell the job from every other on a host. Those that are unset are left out.
    identity: &'static [&'static str],
    is_on_one_host: fn(&Environment<'_>, u32) -> bool,
    first_host: fn(&Environment<'_>) -> Option<String>,
}

/// Innermost first: `srun` may start `mpirun` or torchrun, whose ranks inherit its variables.
const LAUNCHERS: [Launcher; 3] = [
    Launcher {
        name: "torchrun",
        rank: "RANK",
        ranks: "WORLD_SIZE",
        identity: &[
            "MASTER_ADDR",
            "MASTER_PORT",
            "TORCHELASTIC_RUN_ID",
            "TORCHELASTIC_RESTART_COUNT",
        ],
        is_on_one_host: |env, ranks| env.is("LOCAL_WORLD_SIZE", ranks),
        first_host: |env| env.get("MASTER_ADDR"),
    },
    Launcher {
        name: "mpirun",
        rank: "OMPI_COMM_WORLD_RANK",
        ranks: "OMPI_COMM_WORLD_SIZE",
        identity: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri"],
        is_on_one_host: |env, ranks| env.is("OMPI_COMM_WORLD_LOCAL_SIZE", ranks),
        first_host: |_| None,
    },
    Launcher {
        name: "srun",
        rank: "SLURM_PROCID",
        // A batch script has SLURM_PROCID and SLURM_NTASKS too, but is no rank of a step.
        ranks: "SLURM_STEP_NUM_TASKS",
        identity: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        is_on_one_host: |env, _| env.is("SLURM_STEP_NUM_NODES", 1),
        first_host: |env| env.get("SLURM_STEP_NODELIST").map(|list| first_of_slurm_list(&list)),
    },
];

struct Environment<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Environment<'_> {
    fn get(&self, name: &str) -> Option<String> {
        self.0(name).filter(|value| !value.trim().is_empty())
    }

    fn is(&self, name: &str, number: u32) -> bool {
        self.parse(name) == Ok(number)
    }

    fn parse<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<T> {
        let text = self.get(name).ok_or_else(|| invalid(format!("{name} is not set")))?;
        text.trim().parse().map_err(|cause| invalid(format!("{name} is {text:?}: {cause}")))
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

/// The job that the variables describe, if they describe one.
pub(super) fn detect(variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Job>> {
    let env = Environment(variable);
    let is_set = |name| env.get(name).is_some();
    let (launcher, job) = if [RANK, RANKS, JOB].into_iter().any(is_set) {
        let id = || match is_set(JOB) || !is_set(ADDRESS) {
            true => env.parse(JOB),
            // Ranks that are started by hand are of one job if they come to one place.
            false => UniqueId::derived(&[ADDRESS]).at(env.parse(ADDRESS)?),
        };
        let job = || Job::new(id()?, Rank(env.parse(RANK)?), env.parse(RANKS)?);
        ("xlane run", job())
    } else if let Some(found) = LAUNCHERS.iter().find(|it| is_set(it.rank) && is_set(it.ranks)) {
        (found.name, found.job(&env))
    } else {
        return Ok(None);
    };
    job.map(Some).map_err(|error| error.context(format_args!("in the environment of {launcher}")))
}

impl Launcher {
    fn job(&self, env: &Environment<'_>) -> Result<Job> {
        let (rank, ranks) = (Rank(env.parse(self.rank)?), env.parse(self.ranks)?);
        let facts = Vec::from_iter(self.identity.iter().filter_map(|name| env.get(name)));
        let id = UniqueId::derived(&facts);
        let id = if env.get(ADDRESS).is_some() {
            id.at(env.parse(ADDRESS)?)?
        } else if ranks == 1 {
            UniqueId::generate()?
        } else if facts.is_empty() {
            let names = self.identity.join(", ");
            return Err(invalid(format!("none of {names} names the job; set {ADDRESS}=HOST:PORT")));
        } else if (self.is_on_one_host)(env, ranks) {
            id
        } else {
            let address = self.address(env, &id)?;
            id.at(address)?
        };
        Job::new(id, rank, ranks)
    }

    fn address(&self, env: &Environment<'_>, id: &UniqueId) -> Result<Address> {
        let host = (self.first_host)(env).ok_or_else(|| {
            invalid(format!("the ranks are on several hosts; set {ADDRESS} to rank 0's HOST:PORT"))
        })?;
        let mut port = PORTS.start + (id.token % PORTS.len() as u128) as u16;
        // That one is torch's own store's.
        port += u16::from(env.is("MASTER_PORT", port.into()));
        let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
        if is_bare_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") }.parse()
    }
}

/// The first host of a list such as `rack[2-3]-node[007-010,015],login1`.
fn first_of_slurm_list(list: &str) -> String {
    let mut host = String::new();
    let mut rest = list.trim();
    loop {
        let end = rest.find(['[', ',']).unwrap_or(rest.len());
        host += &rest[..end];
        let Some((numbers, after)) =
            rest[end..].strip_prefix('[').and_then(|it| it.split_once(']'))
        else {
            return host;
        };
        host.extend(numbers.chars().take_while(char::is_ascii_digit));
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TORCHRUN: &str = "RANK=1 WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=29500";
    const MPIRUN: &str = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 PMIX_NAMESPACE=a@1";
    const SRUN: &str = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_JOB_ID=77 SLURM_STEP_ID=0";

    /// The first mention of a variable counts.
    fn read(variables: &str) -> Result<Option<Job>> {
        detect(&|name| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into())
        })
    }

    fn job(variables: &str) -> Job {
        read(variables).unwrap().unwrap()
    }

    #[test]
    fn ranks_on_one_host_take_no_port() {
        for (variables, rank, ranks) in [
            (format!("{TORCHRUN} LOCAL_WORLD_SIZE=4"), 1, 4),
            (format!("{MPIRUN} OMPI_COMM_WORLD_LOCAL_SIZE=3"), 2, 3),
            (format!("{SRUN} SLURM_STEP_NUM_NODES=1"), 5, 8),
        ] {
            let job = job(&variables);
            assert_eq!((job.rank(), job.ranks(), job.id.address), (Rank(rank), ranks, None));
        }
    }

    #[test]
    fn the_innermost_launcher_counts() {
        assert_eq!(job(&format!("{SRUN} {TORCHRUN}")).rank(), Rank(1));
        let ours = Job::new(UniqueId::generate().unwrap(), Rank(6), 7).unwrap();
        let variables = ours.variables().map(|(name, value)| format!("{name}={value}")).join(" ");
        assert_eq!(job(&format!("{SRUN} {TORCHRUN} {variables}")), ours);
    }

    #[test]
    fn a_batch_script_is_no_rank() {
        assert_eq!(read("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_JOB_ID=77"), Ok(None));
    }

    #[test]
    fn ranks_share_an_id_that_other_jobs_and_restarts_do_not() {
        let id = |more| job(&format!("{more} {TORCHRUN}")).id;
        assert_eq!(id("RANK=0"), id("RANK=3"));
        assert_ne!(id("RANK=0").token, id("MASTER_PORT=29501").token);
        assert_ne!(id("RANK=0").token, id("TORCHELASTIC_RESTART_COUNT=1").token);
    }

    #[test]
    fn the_port_of_torchs_store_is_never_taken() {
        // One in 9,000 of these would derive the store's own port.
        let mut avoided = 0;
        for run in 0..30_000 {
            let port = PORTS.start + (run % 9000) as u16;
            let id = job(&format!("MASTER_PORT={port} TORCHELASTIC_RUN_ID={run} {TORCHRUN}")).id;
            avoided += u32::from(id.token % 9000 == run % 9000);
            let address = id.address.unwrap();
            assert!(address.host() == "head" && address.port() != port, "{address}");
        }
        assert!(avoided > 0);
    }

    #[test]
    fn several_hosts_meet_at_the_first_or_where_told() {
        let host = |variables: String| job(&variables).id.address.unwrap().host().to_owned();
        let nodes = "SLURM_STEP_NUM_NODES=5 SLURM_STEP_NODELIST=r[2-3]-n[007-010,015],login";
        assert_eq!(host(format!("{SRUN} {nodes}")), "r2-n007");
        assert_eq!(host(format!("{SRUN} SLURM_STEP_NODELIST=a,b")), "a");
        assert_eq!(host(format!("MASTER_ADDR=::1 {TORCHRUN}")), "::1");
        assert_eq!(host(format!("{MPIRUN} XLANE_RENDEZVOUS=there:9")), "there");
        assert_eq!(host("XLANE_RANK=1 XLANE_RANKS=2 XLANE_RENDEZVOUS=there:9".into()), "there");
    }

    #[test]
    fn each_mistake_is_named() {
        for (variables, cause) in [
            (MPIRUN.into(), "mpirun: the ranks are on several hosts; set XLANE_RENDEZVOUS"),
            ("XLANE_RANK=0".into(), "XLANE_JOB is not set"),
            ("RANK=0 WORLD_SIZE=2".into(), "none of MASTER_ADDR"),
            (format!("RANK=4 {TORCHRUN}"), "no rank 4 among 4"),
            (format!("WORLD_SIZE=two {TORCHRUN}"), "WORLD_SIZE is \"two\""),
        ] {
            let error = read(&variables).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
