//! What UCX is told, unless the environment says otherwise.

use std::env;
use std::ffi::CStr;

use xlane_core::{Error, ErrorKind, Result};

use super::library::{Version, any_is_set};

/// Each has its variable's name and, if it differs, the name by which UCX took it from a
/// program before 1.17.
const DEFAULTS: &[(&[&CStr], &CStr)] = &[
    // Or else it passes over shared memory, for an endpoint that can be forced closed.
    (&[c"MM_ERROR_HANDLING"], c"y"),
    // A parcel and its headers, for one system call.
    (&[c"TCP_TX_SEG_SIZE", c"TX_SEG_SIZE"], c"257k"),
    (&[c"TCP_RX_SEG_SIZE", c"RX_SEG_SIZE"], c"257k"),
    // Or else a connection to a host that has gone blocks for minutes.
    (&[c"TCP_CONN_NB", c"CONN_NB"], c"y"),
    // Or else an endpoint introduces itself as it is made, before the greetings of `parcels`.
    (&[c"RESOLVE_REMOTE_EP_ID"], c"off"),
    // Regions are registered whole, so the cache would only hook the process's `mmap` and `malloc`.
    (&[c"RCACHE_ENABLE"], c"n"),
];

pub(super) fn defaults(version: Version) -> impl Iterator<Item = (&'static CStr, &'static CStr)> {
    let is_open = |names: &[&CStr]| {
        !any_is_set(names.iter().map(|name| format!("UCX_{}", name.to_string_lossy())))
    };
    let open = DEFAULTS.iter().filter(move |(names, _)| is_open(names));
    open.map(move |&(names, value)| {
        (names[if version < (1, 17) { names.len() - 1 } else { 0 }], value)
    })
}

/// The segment sizes that the environment sets. UCX assumes that two ends have the same, and
/// overruns a buffer if they do not.
pub(super) fn segment_sizes() -> Result<String> {
    let variables = env::vars_os().filter_map(|(name, value)| {
        Some((name.into_string().ok()?, value.to_string_lossy().to_lowercase()))
    });
    describe_segments(variables)
}

fn describe_segments(variables: impl Iterator<Item = (String, String)>) -> Result<String> {
    let mut sizes = Vec::new();
    for (name, value) in variables {
        match name.strip_prefix("UCX_").and_then(|name| name.strip_suffix("SEG_SIZE")) {
            // A longer segment's length is cut to 16 bits, and the get succeeds with wrong bytes.
            Some("" | "MM_" | "POSIX_" | "SYSV_") if !is_below_64k(&value) => {
                let message = format_args!("{name} is {value}; UCX loses bytes from 64k up");
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
            Some("" | "MM_" | "POSIX_" | "SYSV_" | "TCP_TX_" | "TCP_RX_" | "TX_" | "RX_") => {
                sizes.push(format!("{name}={value}"));
            }
            _ => {}
        }
    }
    sizes.sort();
    Ok(sizes.join(" "))
}

fn is_below_64k(size: &str) -> bool {
    let size = size.trim_end_matches('b');
    let (digits, limit) = size.strip_suffix('k').map_or((size, 64 << 10), |digits| (digits, 64));
    digits.parse::<u32>().is_ok_and(|number| number < limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(variables: &[(&str, &str)]) -> Result<String> {
        describe_segments(variables.iter().map(|&(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn only_sizes_that_both_ends_must_share_are_described() {
        let set = [("UCX_TCP_TX_SEG_SIZE", "1m"), ("UCX_CMA_SEG_SIZE", "1m"), ("UCX_TLS", "tcp")];
        let set = [&set[..], &[("UCX_MM_SEG_SIZE", "63kb")]].concat();
        assert_eq!(describe(&set).unwrap(), "UCX_MM_SEG_SIZE=63kb UCX_TCP_TX_SEG_SIZE=1m");
    }

    #[test]
    fn a_shared_segment_that_would_lose_bytes_is_refused() {
        for size in ["64k", "65536", "1m"] {
            let refusal = describe(&[("UCX_POSIX_SEG_SIZE", size)]).unwrap_err().to_string();
            assert!(refusal.starts_with(&format!("UCX_POSIX_SEG_SIZE is {size};")), "{refusal}");
        }
    }
}
