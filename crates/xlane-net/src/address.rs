use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::sync::mpsc;
use std::{fmt, thread};

use serde::{Deserialize, Serialize};
use xlane_core::{Deadline, Error, ErrorKind, Result};

/// A host and a port: `10.0.0.7:7000`, `[::1]:7000` or `prefill-0:7000`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    host: Box<str>,
    port: u16,
}

impl Address {
    /// The host's name or IP address, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The address to give peers for a listener that is `bound` here.
    ///
    /// `chosen` is a host with or without a port. Without it, a wildcard, which no peer can dial,
    /// becomes the address of the first interface that is not loopback.
    #[doc(hidden)]
    pub fn advertised(bound: SocketAddr, chosen: Option<&str>) -> Result<Self> {
        let Some(text) = chosen.map(str::trim) else {
            let wildcard = bound.ip().is_unspecified();
            let outward = || SocketAddr::new(outward_ip(bound.is_ipv6()), bound.port());
            return Ok(if wildcard { outward() } else { bound }.into());
        };
        let mut address: Self = match text.parse::<IpAddr>() {
            Ok(ip) => SocketAddr::new(ip, 0).into(),
            Err(_) if text.ends_with(']') || !text.contains(':') => format!("{text}:0").parse()?,
            Err(_) => text.parse()?,
        };
        if address.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified()) {
            return Err(invalid(text, "peers cannot dial a wildcard, so advertise a real host"));
        }
        if address.port == 0 {
            address.port = bound.port();
        }
        Ok(address)
    }

    /// The socket addresses that this names, of which there is at least one.
    #[doc(hidden)]
    pub fn resolve(&self, deadline: Deadline) -> Result<Vec<SocketAddr>> {
        if let Ok(ip) = self.host.parse() {
            return Ok(vec![SocketAddr::new(ip, self.port)]);
        }
        // The resolver has no timeout of its own, so it runs where it can be left behind.
        let (answer, answered) = mpsc::channel();
        let Self { host, port } = self.clone();
        let look_up = move || drop(answer.send((&*host, port).to_socket_addrs()));
        let thread = thread::Builder::new().name("xlane-resolve".into());
        thread.spawn(look_up).map_err(|cause| Error::io("cannot start the resolver", cause))?;

        let failed = |kind, why: &dyn fmt::Display| {
            Error::new(kind, format_args!("cannot resolve {}: {why}; check the name", self.host))
        };
        match answered.recv_timeout(deadline.remaining()) {
            Ok(Ok(found)) if found.len() > 0 => Ok(found.collect()),
            Ok(Ok(_)) => Err(failed(ErrorKind::Unreachable, &"it has no address")),
            Ok(Err(cause)) => Err(failed(ErrorKind::Unreachable, &cause)),
            Err(_) => Err(failed(ErrorKind::Timeout, &"no answer by the deadline")),
        }
    }
}

fn outward_ip(ipv6: bool) -> IpAddr {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let usable = interfaces.iter().filter(|it| !it.is_loopback() && !it.is_link_local());
    // An IPv6 wildcard accepts IPv4 as well.
    let reachable = usable.map(|it| it.ip()).filter(|ip| ipv6 || ip.is_ipv4());
    let loopback = if ipv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
    reachable.min_by_key(|ip| ip.is_ipv6() != ipv6).unwrap_or(loopback)
}

fn invalid(text: &str, why: &str) -> Error {
    Error::new(ErrorKind::InvalidArgument, format_args!("bad address {text:?}: {why}"))
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.contains("://") {
            return Err(invalid(text, "write HOST:PORT, with no scheme in front"));
        }
        let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
            return Err(invalid(text, "it has no port; write HOST:PORT"));
        };
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let is_ipv6 = |host: &str| {
            let (ip, zone) = host.split_once('%').unwrap_or((host, "none"));
            ip.parse::<Ipv6Addr>().is_ok() && is_name(zone)
        };
        let host = match bracketed {
            Some(host) if is_ipv6(host) => host,
            None if is_name(host) => host,
            None if host.contains(':') => {
                return Err(invalid(text, "put an IPv6 address in brackets, as in [::1]:7000"));
            }
            _ => return Err(invalid(text, "the host is not a name or an IP address")),
        };
        let port = port.parse().map_err(|_| invalid(text, "the port is not in 0 to 65535"))?;
        Ok(Self { host: host.into(), port })
    }
}

fn is_name(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    (1..=255).contains(&text.len()) && text.bytes().all(allowed)
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let host = match address {
            SocketAddr::V6(v6) if v6.scope_id() != 0 => format!("{}%{}", v6.ip(), v6.scope_id()),
            _ => address.ip().to_string(),
        };
        Self { host: host.into(), port: address.port() }
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn valid_addresses_print_as_they_were_written() {
        for text in ["127.0.0.1:0", "[::1]:7000", "[fe80::1%eth0]:1", "prefill-0.local:65535"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, cause) in [
            ("prefill", "no port"),
            ("[::1]", "no port"),
            ("::1:7000", "brackets"),
            ("tcp://a:1", "scheme"),
            (":7000", "host"),
            ("a b:1", "host"),
            ("a:65536", "port is not"),
        ] {
            let error = text.parse::<Address>().unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn an_advertised_address_can_be_dialled() {
        let advertised = |chosen| Address::advertised("0.0.0.0:9".parse().unwrap(), chosen);
        for (chosen, expected) in
            [("node", "node:9"), ("node:80", "node:80"), ("::1", "[::1]:9"), ("[::1]", "[::1]:9")]
        {
            assert_eq!(advertised(Some(chosen)).unwrap().to_string(), expected);
        }
        assert!(advertised(Some("0.0.0.0")).is_err());
        assert!(!advertised(None).unwrap().host().parse::<Ipv4Addr>().unwrap().is_unspecified());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn whatever_parses_survives_printing(text in r"\[?[a-f0-9:.%é ]{0,8}\]?:[0-9]{0,5}") {
            if let Ok(address) = text.parse::<Address>() {
                prop_assert_eq!(address.to_string().parse(), Ok(address));
            }
        }
    }
}
