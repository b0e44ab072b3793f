//! The environment variables.

use std::env;
use std::time::Duration;

use shmem_heap::Result;
use xlane_core::settings;

use crate::invalid;

const DEFAULT_SIZE: u64 = 1 << 30;

pub(crate) struct Settings {
    pub(crate) symmetric_size: u64,
    /// A PE may compute for hours while the others wait, so there is none unless one is asked for.
    pub(crate) timeout: Option<Duration>,
    pub(crate) debug: bool,
    version: bool,
    info: bool,
}

impl Settings {
    pub(crate) fn from_env() -> Result<Self> {
        let size = standard("SYMMETRIC_SIZE");
        let size = size.map(|found| found.parse(bytes, "a size such as 512M or 1.5G"));
        Ok(Self {
            symmetric_size: size.transpose()?.unwrap_or(DEFAULT_SIZE),
            timeout: settings::HEAP_TIMEOUT.get()?,
            debug: standard("DEBUG").is_some(),
            version: standard("VERSION").is_some(),
            info: standard("INFO").is_some(),
        })
    }

    /// What the variables ask to have printed at start-up.
    pub(crate) fn greeting(&self) -> String {
        let mut text = String::new();
        if self.version || self.info {
            text += concat!("xlane ", env!("CARGO_PKG_VERSION"), ", OpenSHMEM 1.5\n");
        }
        if self.info {
            let size = self.symmetric_size;
            let timeout = self.timeout.map(|time| humantime::format_duration(time).to_string());
            let timeout = timeout.as_deref().unwrap_or("none");
            text += &format!(
                "SHMEM_SYMMETRIC_SIZE  bytes in each PE's heap, with k, m, g or t (now {size})\n\
                 SHMEM_VERSION         if set, print the version at start-up\n\
                 SHMEM_INFO            if set, print this text at start-up\n\
                 SHMEM_DEBUG           if set, say why a call returned NULL or failure\n\
                 XLANE_HEAP_TIMEOUT    the longest wait before the job is ended (now {timeout})\n"
            );
        }
        text
    }
}

struct Variable {
    name: String,
    value: String,
}

impl Variable {
    fn named(name: String) -> Option<Self> {
        Some(Self { value: env::var_os(&name)?.to_string_lossy().into(), name })
    }

    fn parse<T>(self, parse: fn(&str) -> Option<T>, expected: &str) -> Result<T> {
        let Self { name, value } = self;
        let message = format_args!("{name} is {value:?}; set it to {expected}");
        parse(&value).ok_or_else(|| invalid(message))
    }
}

/// A variable of the specification, under its name or its deprecated one.
fn standard(name: &str) -> Option<Variable> {
    ["SHMEM", "SMA"].iter().find_map(|prefix| Variable::named(format!("{prefix}_{name}")))
}

/// As the specification has it, whatever follows the multiplier is ignored.
fn bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, scale) = match text.find(['k', 'm', 'g', 't']) {
        Some(at) => (&text[..at], 1024_f64.powi("kmgt".find(&text[at..=at])? as i32 + 1)),
        None => (&*text, 1.0),
    };
    let bytes = number.trim_end().parse::<f64>().ok()? * scale;
    (0.0..u64::MAX as f64).contains(&bytes).then(|| bytes.ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_the_specification_says() {
        for (text, size) in [
            ("0", 0),
            ("20m", 20 << 20),
            ("3.1M", 3_250_586),
            ("20kk", 20 << 10),
            (".5GB", 1 << 29),
        ] {
            assert_eq!(bytes(text), Some(size), "{text}");
        }
        for text in ["", "m", "-1", "12x", "nan", "inf", "1e30t", "½k"] {
            assert_eq!(bytes(text), None, "{text}");
        }
    }
}
