//! Where a device is on the fabric, and where its server listens.

use std::ffi::{CStr, c_char};
use std::net::{IpAddr, SocketAddr};

use super::*;
use crate::argument::{FromC, In};

/// A description that makes sense.
pub(super) struct Endpoint {
    pub(super) protocol: CommProtocol,
    pub(super) device: Device,
    /// In one line. Two ends must agree on every one.
    pub(super) facts: String,
}

impl Endpoint {
    /// # Safety
    /// `desc` is null or points to a description.
    pub(super) unsafe fn read(desc: *const EndpointDesc) -> Result<Self> {
        // SAFETY: the contract is the same.
        let desc = unsafe { In::from_c(desc) };
        let In(EndpointDesc { protocol, commAddr: address, loc, raws }) =
            desc.ok_or_else(|| Failure::mistake(INVALID, "an endpoint is null"))?;
        check_zeroed("an endpoint", &raws)?;
        if loc.locType != EndpointLocType::ENDPOINT_LOC_TYPE_DEVICE {
            return Err(Failure::new(FAILED, format_args!("{:?} is not simulated", loc.locType)));
        }

        // SAFETY: every field of these unions is plain numbers, and the caller zeroed the rest.
        let (place, id, v4, v6) = unsafe {
            (loc.value.device, address.value.id, address.value.addr, address.value.addr6)
        };
        let is_roce = protocol == CommProtocol::COMM_PROTOCOL_ROCE;
        let address = match address.r#type {
            CommAddrType::COMM_ADDR_TYPE_IP_V4 if is_roce => IpAddr::from(v4).to_string(),
            CommAddrType::COMM_ADDR_TYPE_IP_V6 if is_roce => IpAddr::from(v6).to_string(),
            CommAddrType::COMM_ADDR_TYPE_ID if protocol == CommProtocol::COMM_PROTOCOL_HCCS => {
                id.to_string()
            }
            other => {
                let message = format_args!("{other:?} is no address for {protocol:?}");
                return Err(Failure::mistake(INVALID, message));
            }
        };
        let facts = format!("{protocol:?} {address} {place:?}");
        Ok(Self { protocol, device: place.devPhyId, facts })
    }
}

/// # Safety
/// `ip` is null or a C string.
pub(super) unsafe fn socket_address(ip: *const c_char, port: u32) -> Result<SocketAddr> {
    // SAFETY: the contract is the same.
    let text = unsafe { <&CStr>::from_c(ip) }.unwrap_or_default().to_string_lossy();
    let address = text.parse().ok().zip(u16::try_from(port).ok().filter(|&port| port != 0));
    address.map(|(ip, port)| SocketAddr::new(ip, port)).ok_or_else(|| {
        Failure::mistake(INVALID, format_args!("{text:?} and {port} are no IP address and port"))
    })
}
