//! What a network does wrong. It happens in the switch, so no host's kernel is told of it.

use super::Network;
use super::namespace::Namespace;
use crate::skip;

/// A fault of one host's wire, which heals when this is dropped.
#[derive(Debug)]
#[must_use = "the fault heals at once"]
pub struct Fault<'a> {
    switch: &'a Namespace,
    /// Scripts for the switch: one that prints the packets struck, and one that heals.
    count: String,
    cure: String,
}

impl Network {
    /// Whether faults can be made here. If not, the calling test is reported as skipped.
    pub fn can_fail(&self) -> bool {
        let probe = "nft 'table bridge probe { chain probe { numgen inc mod 2 == 0 counter; }; }'
                     nft delete table bridge probe
                     tc qdisc add dev lo root tbf rate 1gbit burst 1mb limit 1mb
                     tc qdisc delete dev lo root";
        let report = |why| skip(format_args!("cannot make faults: {why}"));
        crate::stand_in::is_peer() || self.switch.run(probe).map_err(report).is_ok()
    }

    /// Drops every IP packet to or from `host`. No reset, and no ICMP, tells anyone.
    pub fn partition(&self, host: usize) -> Fault<'_> {
        self.drop_packets(host, "")
    }

    /// Drops `percent` of the IP packets to or from `host`, at random.
    pub fn lose(&self, host: usize, percent: u32) -> Fault<'_> {
        for host in self.iter() {
            // Otherwise up to 45 packets cross the switch as one.
            host.namespace.run("ip link set wire gso_max_segs 1").unwrap();
        }
        self.drop_packets(host, &format!("numgen random mod 100 < {percent}"))
    }

    /// Lets `host` receive only so many bytes a second.
    pub fn throttle(&self, host: usize, rate: u64) -> Fault<'_> {
        let port = format!("dev port{}", self[host].number);
        let cause = format!("tc qdisc add {port} root tbf rate {rate}bps burst 128kb latency 50ms");
        let count = format!(r"tc -s qdisc show {port} | sed -n 's/.*overlimits \([0-9]*\).*/\1/p'");
        self.fault(&cause, count, format!("tc qdisc delete {port} root"))
    }

    fn drop_packets(&self, host: usize, condition: &str) -> Fault<'_> {
        let (table, address) = (format!("table bridge host{host}"), self[host].address());
        let cause = format!(
            "nft '{table} {{
                chain strike {{ {condition} counter drop; }}
                chain through {{
                    type filter hook forward priority 0
                    ip saddr {address} jump strike
                    ip daddr {address} jump strike
                }}
            }}'"
        );
        let count = format!(r"nft list {table} | sed -n 's/.*counter packets \([0-9]*\).*/\1/p'");
        self.fault(&cause, count, format!("nft delete {table}"))
    }

    fn fault(&self, cause: &str, count: String, cure: String) -> Fault<'_> {
        self.switch.run(cause).unwrap();
        Fault { switch: &self.switch, count, cure }
    }
}

impl Fault<'_> {
    /// How many times it has dropped a packet, or held one back.
    pub fn strikes(&self) -> u64 {
        self.switch.run(&self.count).unwrap().parse().unwrap()
    }

    /// Ends it, and asserts that it was felt.
    #[track_caller]
    pub fn heal(self) {
        assert!(self.strikes() > 0, "the fault touched no packet");
    }
}

impl Drop for Fault<'_> {
    fn drop(&mut self) {
        let cured = self.switch.run(&self.cure);
        assert!(cured.is_ok() || std::thread::panicking(), "{cured:?}");
    }
}
