//! What a user can say about an NPU's place on the fabric.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use xlane_core::{Error, Result, settings};

use super::invalid;

/// How bytes travel between two NPUs. Both must use the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Protocol {
    /// The NPUs' own interconnect, inside a server or a super-pod.
    Hccs,
    /// RDMA over Ethernet, through each NPU's network port.
    Roce,
}

/// Settings for one NPU on the fabric, or for all. What none of them gives has a default.
///
/// As text, each is its method's name and a value: `device=3,protocol=roce,address=192.0.2.13`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Endpoint {
    pub(super) device: Option<u32>,
    pub(super) protocol: Option<Protocol>,
    pub(super) address: Option<IpAddr>,
    pub(super) port: Option<u16>,
    pub(super) super_device: Option<u32>,
    pub(super) server: Option<u32>,
    pub(super) super_pod: Option<u32>,
    pub(super) traffic_class: Option<u8>,
    pub(super) service_level: Option<u8>,
}

/// Gives each setting a method, a name in text, and its part in merging.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        impl Endpoint {
            $($(#[$doc])* pub fn $name(self, $name: $type) -> Self {
                Self { $name: Some($name), ..self }
            })*

            fn set(self, name: &str, value: &str) -> Result<Self> {
                let bad = |why: &dyn fmt::Display| invalid(format_args!("{name}={value}: {why}"));
                let names = [$(stringify!($name)),*];
                match name {
                    $(stringify!($name) => Ok(self.$name(value.parse().map_err(|it| bad(&it))?)),)*
                    _ => Err(bad(&format_args!("the settings are {}", names.join(", ")))),
                }
            }

            fn or(self, other: Self) -> Self {
                Self { $($name: self.$name.or(other.$name)),* }
            }
        }
    };
}

settings! {
    /// Makes these the settings of one NPU, by its physical number: the `N` of `/dev/davinciN`.
    device: u32,
    /// The default is RoCE if the NPU has an address, and otherwise HCCS.
    protocol: Protocol,
    /// The IP address of the NPU's own network port, for RoCE. The default is in `/etc/hccn.conf`.
    address: IpAddr,
    /// The host's TCP port on which HIXL listens. Unless these settings name a device, each NPU
    /// adds its physical number. The default, or 0, is any free port.
    port: u16,
    /// The NPU's id in its super-pod. The default is the driver's answer, or 0 if it has none.
    super_device: u32,
    /// The index of its server in the super-pod, with a default likewise.
    server: u32,
    /// The index of the super-pod, with a default likewise.
    super_pod: u32,
    /// The traffic class of RoCE packets. The default is 132.
    traffic_class: u8,
    /// The service level of RoCE packets. The default is 4.
    service_level: u8,
}

impl Endpoint {
    /// The environment variable that [`from_environment`](Self::from_environment) reads.
    #[doc(hidden)]
    pub const VARIABLE: &str = settings::HIXL_ENDPOINTS.name;

    /// Settings for every NPU, which are all the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The settings in `XLANE_HIXL_ENDPOINTS`, where `;` parts one from the next.
    #[doc(hidden)]
    pub fn from_environment() -> Result<Vec<Self>> {
        let parse = |text: &str| text.split_terminator(';').map(str::parse).collect::<Result<_>>();
        Ok(settings::HIXL_ENDPOINTS.get_with(parse)?.unwrap_or_default())
    }

    /// What `all` say of one NPU. Those that name it come first, and then later ones.
    pub(super) fn merge(all: &[Self], device: u32) -> Result<Self> {
        let merged = |named| {
            let matching = all.iter().rev().filter(|it| it.device == named);
            matching.cloned().fold(Self::new(), Self::or)
        };
        let (own, mut common) = (merged(Some(device)), merged(None));
        if let (None, Some(first @ 1..)) = (own.port, common.port) {
            let port = u64::from(first) + u64::from(device);
            let past = |_| invalid(format_args!("port {first} gives NPU {device} port {port}"));
            common.port = Some(port.try_into().map_err(past)?);
        }
        Ok(own.or(common))
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut settings = text.split(',').map(str::trim).filter(|it| !it.is_empty());
        settings.try_fold(Self::new(), |endpoint, setting| match setting.split_once('=') {
            Some((name, value)) => endpoint.set(name.trim(), value.trim()),
            None => Err(invalid(format_args!("{setting:?} is not NAME=VALUE"))),
        })
    }
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_named = |it: &Self| it.to_string().eq_ignore_ascii_case(text);
        [Self::Hccs, Self::Roce]
            .into_iter()
            .find(is_named)
            .ok_or_else(|| invalid("use hccs or roce"))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Hccs => "HCCS",
            Self::Roce => "RoCE",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(text: &str, device: u32) -> Result<Endpoint> {
        Endpoint::merge(&text.split(';').map(str::parse).collect::<Result<Vec<_>>>()?, device)
    }

    #[test]
    fn a_devices_own_settings_come_before_the_common_ones() {
        let text = "device=1, port=9, address=::1; protocol=hccs,port=7100; protocol = RoCE;";
        let common = Endpoint::new().protocol(Protocol::Roce);
        assert_eq!(merged(text, 2), Ok(common.clone().port(7102)));
        assert_eq!(merged(text, 1), Ok(common.device(1).port(9).address("::1".parse().unwrap())));
    }

    #[test]
    fn a_bad_setting_is_named_with_its_cure() {
        for (text, message) in [
            ("roce", "\"roce\" is not NAME=VALUE"),
            ("protocol=tcp", "protocol=tcp: use hccs or roce"),
            ("adress=::1", "adress=::1: the settings are device, protocol, address, port"),
            ("port=65536", "port=65536: number too large"),
            ("port=65535", "port 65535 gives NPU 1 port 65536"),
        ] {
            let error = merged(text, 1).unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
