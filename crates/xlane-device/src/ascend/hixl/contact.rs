//! What a peer must know to reach a port, and one registration there.

use std::ffi::CString;
use std::fs;
use std::net::{IpAddr, SocketAddr};

use acl_sys::aclrtDevAttr;
use acl_sys::hixl::*;
use serde::{Deserialize, Serialize};
use xlane_core::{Error, Result};

use super::{Ascend, Endpoint, Protocol, invalid};
use crate::ascend::error::call;

const VERSION: u64 = 1;
/// Where `hccn_tool` keeps the NPUs' addresses, as lines of `address_N=IP`.
const NETWORK_FILE: &str = "/etc/hccn.conf";

/// An NPU's place on the fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    /// `None` for HCCS.
    address: Option<IpAddr>,
    pub(super) device: u32,
    super_device: u32,
    server: u32,
    super_pod: u32,
}

impl Place {
    /// Gives the defaults to what `settings` leave out.
    pub(super) fn of(ascend: &Ascend, settings: &Endpoint) -> Result<Self> {
        let device = ascend.description.location as u32;
        let configured = || address_in(&fs::read_to_string(NETWORK_FILE).ok()?, device);
        let address = match (settings.protocol, settings.address.or_else(configured)) {
            (Some(Protocol::Hccs), _) => None,
            (Some(Protocol::Roce), None) => {
                return Err(invalid(format_args!(
                    "RoCE needs the IP address of NPU {device}, which {NETWORK_FILE} lacks; put \
                     `device={device},address=IP` in {}",
                    Endpoint::VARIABLE
                )));
            }
            (_, address) => address,
        };
        let _visit = ascend.enter()?;
        let given_or = |given: Option<u32>, attribute| {
            given.unwrap_or_else(|| {
                let mut value = 0;
                // SAFETY: `value` outlives the call. Only an NPU in a super-pod has an answer.
                let asked = unsafe {
                    call!(ascend.acl, aclrtGetDeviceInfo(ascend.ordinal, attribute, &mut value))
                };
                asked.map_or(0, |()| value as u32)
            })
        };
        let Endpoint { super_device, server, super_pod, .. } = *settings;
        Ok(Self {
            address,
            device,
            super_device: given_or(super_device, aclrtDevAttr::ACL_DEV_ATTR_SUPER_POD_DEVICE_ID),
            server: given_or(server, aclrtDevAttr::ACL_DEV_ATTR_SUPER_POD_SERVER_ID),
            super_pod: given_or(super_pod, aclrtDevAttr::ACL_DEV_ATTR_SUPER_POD_ID),
        })
    }

    pub(super) fn protocol(&self) -> Protocol {
        if self.address.is_some() { Protocol::Roce } else { Protocol::Hccs }
    }

    /// The unions are written in place, so that their other bytes stay zero.
    pub(super) fn describe(&self) -> EndpointDesc {
        let protocol = match self.protocol() {
            Protocol::Hccs => CommProtocol::COMM_PROTOCOL_HCCS,
            Protocol::Roce => CommProtocol::COMM_PROTOCOL_ROCE,
        };
        let mut desc = EndpointDesc { protocol, ..Default::default() };
        let CommAddr { r#type, value } = &mut desc.commAddr;
        match self.address {
            None => (*r#type, value.id) = (CommAddrType::COMM_ADDR_TYPE_ID, self.device),
            Some(IpAddr::V4(ip)) => {
                (*r#type, value.addr) = (CommAddrType::COMM_ADDR_TYPE_IP_V4, ip.octets());
            }
            Some(IpAddr::V6(ip)) => {
                (*r#type, value.addr6) = (CommAddrType::COMM_ADDR_TYPE_IP_V6, ip.octets());
            }
        }
        desc.loc.locType = EndpointLocType::ENDPOINT_LOC_TYPE_DEVICE;
        desc.loc.value.device = EndpointLocDevice {
            devPhyId: self.device,
            superDevId: self.super_device,
            serverIdx: self.server,
            superPodIdx: self.super_pod,
        };
        desc
    }
}

fn address_in(file: &str, device: u32) -> Option<IpAddr> {
    let name = format!("address_{device}=");
    file.lines().find_map(|line| line.trim().strip_prefix(&name)?.parse().ok())
}

/// One life of one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Contact {
    pub(super) life: u64,
    pub(super) listener: SocketAddr,
    pub(super) place: Place,
}

/// A port numbers its registrations from 1.
pub(super) type Serial = u64;

impl Contact {
    /// HIXL's name for a registration. No other server's has it, even at the same address.
    pub(super) fn tag(&self, serial: Serial) -> CString {
        text(format_args!("xlane-{:016x}-{serial}", self.life))
    }
}

pub(super) fn text(value: impl ToString) -> CString {
    CString::new(value.to_string()).expect("numbers and addresses have no NUL")
}

/// Names a [`Registration`](super::Registration) to other processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub(super) contact: Contact,
    pub(super) serial: Serial,
    /// The port's newest registration when the key was made. A client that connects with the key
    /// can use every one up to that.
    pub(super) newest: Serial,
}

impl Key {
    /// The physical number of the NPU that has the memory.
    pub fn device(&self) -> u32 {
        self.contact.place.device
    }

    /// The key, for sending.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(&(VERSION, self)).expect("a key always encodes into a vector")
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let bad = |_| invalid("these bytes are not a whole HIXL key");
        match postcard::take_from_bytes(bytes).map_err(bad)? {
            (VERSION, key) => postcard::from_bytes(key).map_err(bad),
            (theirs, _) => Err(Error::version_mismatch("HIXL keys", VERSION, theirs)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_found_by_its_devices_whole_number() {
        let file = "address_10=192.0.2.10\nnetmask_1=255.255.255.0\naddress_1=192.0.2.1\r\n";
        assert_eq!([1, 0].map(|it| address_in(file, it)), [Some([192, 0, 2, 1].into()), None]);
    }

    #[test]
    fn a_key_that_is_cut_or_of_another_version_is_refused() {
        let place = Place { address: None, device: 1, super_device: 2, server: 3, super_pod: 4 };
        let contact = Contact { life: u64::MAX, listener: "[::1]:7100".parse().unwrap(), place };
        let key = Key { contact, serial: 5, newest: 6 };
        let mut bytes = key.to_bytes();
        assert_eq!(Key::from_bytes(&bytes), Ok(key));
        assert!((0..bytes.len()).all(|len| Key::from_bytes(&bytes[..len]).is_err()));
        bytes[0] = 9;
        assert!(Key::from_bytes(&bytes).unwrap_err().to_string().contains("version 9"));
    }
}
