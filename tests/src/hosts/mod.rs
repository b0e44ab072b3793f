//! Several hosts on this machine, each a network namespace with a wire to one switch.
//!
//! They have no name outside the processes that hold them, and those end with the test, however it
//! ends. Nothing here can reach or change the machine's own network.
//!
//! ```no_run
//! # use xlane_tests::hosts::Network;
//! let Some(network) = Network::of(2) else { return };
//! let ping = network[0].command("ping").args(["-c1", network[1].address()]).status();
//! assert!(ping.unwrap().success());
//! ```

mod faults;
mod namespace;

use std::ffi::OsStr;
use std::ops::Deref;
use std::process::Command;

pub use faults::Fault;
use namespace::Namespace;

use crate::skip;
use crate::stand_in::is_peer;

/// Hosts that reach each other. It dereferences to them.
#[derive(Debug)]
pub struct Network {
    hosts: Vec<Host>,
    switch: Namespace,
}

/// One host. It shares the machine's files and processes, and its name is its address.
#[derive(Debug)]
pub struct Host {
    number: u8,
    address: String,
    namespace: Namespace,
}

impl Network {
    /// Hosts at 192.0.2.1 and up. It gives `None`, and reports a skip, where that is forbidden.
    pub fn of(hosts: u8) -> Option<Self> {
        if is_peer() {
            // It is on its way to its body, and its host has been made already.
            let hosts = (1..=hosts).map(|number| Host::new(number, Namespace::default())).collect();
            return Some(Self { hosts, switch: Namespace::default() });
        }
        let build = || {
            let switch = Namespace::outermost()?;
            switch.run("ip link add switch up type bridge")?;
            let hosts = (1..=hosts).map(|number| Host::plugged_into(&switch, number));
            Ok(Self { hosts: hosts.collect::<Result<_, String>>()?, switch })
        };
        build().map_err(|why: String| skip(format_args!("cannot make hosts: {why}"))).ok()
    }

    /// Pulls a host's wire, calls `end_programs`, and puts a new host at its address. As after a
    /// power cut, no peer is told, and the new host knows nothing of the old one's connections.
    pub fn reboot(&mut self, host: usize, end_programs: impl FnOnce()) {
        let number = self.hosts[host].number;
        self.switch.run(&format!("ip link delete port{number}")).unwrap();
        end_programs();
        self.hosts[host] = Host::plugged_into(&self.switch, number).unwrap();
    }
}

impl Deref for Network {
    type Target = [Host];

    fn deref(&self) -> &[Host] {
        &self.hosts
    }
}

impl Host {
    fn new(number: u8, namespace: Namespace) -> Self {
        Self { number, address: format!("192.0.2.{number}"), namespace }
    }

    fn plugged_into(switch: &Namespace, number: u8) -> Result<Self, String> {
        let host = Self::new(number, switch.nest()?);
        let (address, pid) = (&host.address, host.namespace.pid());
        switch.run(&format!(
            "ip link add port{number} up master switch type veth \
             peer name wire address 02:00:00:00:00:{number:02x} netns {pid}"
        ))?;
        host.namespace.run(&format!(
            "hostname {address}
             ip address add {address}/24 dev wire
             ip link set lo up
             ip link set wire up
             until ip link show wire | grep -q 'state UP'; do sleep 0.01; done"
        ))?;
        // The kernel tells the switch of a new carrier in its own time.
        switch.run(&format!(
            "until ip -details link show port{number} | grep -q forwarding; do sleep 0.01; done"
        ))?;
        Ok(host)
    }

    /// Its IPv4 address, on the interface `wire`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The words to put before a program's own, so that it runs here. It keeps its process id, and
    /// is killed if the thread that started it ends first.
    pub fn wrapper(&self) -> Vec<String> {
        self.namespace.wrapper()
    }

    /// The [`wrapper`](Self::wrapper) for a program that is on another of the hosts already.
    pub fn neighbours_wrapper(&self) -> Vec<String> {
        let is_for_users = |word: &String| word == "--user" || word == "--preserve-credentials";
        self.wrapper().into_iter().filter(|word| !is_for_users(word)).collect()
    }

    /// A command that runs `program` under the [`wrapper`](Self::wrapper).
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.namespace.command(program)
    }
}
