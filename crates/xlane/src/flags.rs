//! Flags that several commands share, and what they mean to the engine.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use hixl_exec::{Engine, EngineBuilder, metrics};
use serde::{Deserialize, Serialize};
use xlane_core::settings;

use crate::output::note;

/// How two engines may reach each other.
#[derive(Args, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Link {
    /// How the bytes travel; XLANE_TRANSPORT sets the default
    #[arg(long, value_enum, default_value_t = Transport::of_variable())]
    pub(crate) transport: Transport,
    /// How a caller's own memory is read on one host
    #[arg(long, value_enum, default_value_t)]
    pub(crate) caller_path: CallerPath,
    /// How an accelerator's memory is read by another on one host
    #[arg(long, value_enum, default_value_t)]
    pub(crate) device_path: DevicePath,
    #[command(flatten)]
    pub(crate) encryption: Encryption,
}

#[derive(Args, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Encryption {
    /// Encrypt TCP connections, as XLANE_TLS=1 does; both ends must
    #[arg(long)]
    pub(crate) tls: bool,
}

#[derive(Args)]
pub(crate) struct Metrics {
    /// Serve Prometheus metrics at HOST:PORT, or at a PORT of loopback; it asks for no secret
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
}

impl Metrics {
    /// Serves until the result is dropped. Standard output is left to the command's results.
    pub(crate) fn serve(&self) -> Result<Option<metrics::Server>> {
        let server = self.metrics.as_ref().map(metrics::serve).transpose()?;
        Ok(server.inspect(|it| note(format_args!("metrics at http://{}/metrics", it.address()))))
    }
}

impl Encryption {
    /// Without the flag, the variable decides.
    pub(crate) fn engine(self) -> EngineBuilder {
        if self.tls { Engine::builder().tls(true) } else { Engine::builder() }
    }
}

impl Link {
    pub(crate) fn engine(self) -> EngineBuilder {
        let transport = match self.transport {
            Transport::Auto => hixl_exec::Transport::Auto,
            Transport::Shm => hixl_exec::Transport::Shm,
            Transport::Tcp => hixl_exec::Transport::Tcp,
            Transport::Ucx => hixl_exec::Transport::Ucx,
            Transport::Hixl => hixl_exec::Transport::Hixl,
        };
        let caller_path = match self.caller_path {
            CallerPath::Auto => hixl_exec::CallerPath::Auto,
            CallerPath::Cma => hixl_exec::CallerPath::CrossMemory,
            CallerPath::Ring => hixl_exec::CallerPath::Ring,
        };
        let device_path = match self.device_path {
            DevicePath::Auto => hixl_exec::DevicePath::Auto,
            DevicePath::Ipc => hixl_exec::DevicePath::Ipc,
            DevicePath::Staged => hixl_exec::DevicePath::Staged,
        };
        let builder = self.encryption.engine();
        builder.transport(transport).caller_path(caller_path).device_path(device_path)
    }
}

#[derive(ValueEnum, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) enum Transport {
    /// Shared memory where the two processes can share it, else TCP
    #[default]
    Auto,
    /// Shared memory, on one host
    Shm,
    /// TCP, even on one host
    Tcp,
    /// UCX, which both ends must ask for; for host memory
    Ucx,
    /// Ascend's fabric, which both ends must ask for; for an NPU's memory
    Hixl,
}

impl Transport {
    /// A bad value is refused once the flags have been read.
    pub(crate) fn of_variable() -> Self {
        let named = |word: String| Self::from_str(word.trim(), true).ok();
        settings::TRANSPORT.shown().and_then(named).unwrap_or_default()
    }
}

#[derive(ValueEnum, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) enum CallerPath {
    /// By the size of the pieces and what the kernel allows
    #[default]
    Auto,
    /// Cross-memory attach: one copy, with process_vm_readv
    Cma,
    /// A shared ring: two copies, pipelined
    Ring,
}

#[derive(ValueEnum, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) enum DevicePath {
    /// By the size of the pieces and what the driver allows
    #[default]
    Auto,
    /// One copy, by the device, from memory that it has imported
    Ipc,
    /// Through pinned buffers and a shared ring
    Staged,
}

#[derive(ValueEnum, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Op {
    #[default]
    Read,
    Write,
}

/// A flag's value as it is typed.
pub(crate) fn spelling(value: &impl ValueEnum) -> impl fmt::Display {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

pub(crate) fn timeout(text: &str) -> Result<Duration> {
    let timeout = humantime::parse_duration(text)?;
    ensure!(!timeout.is_zero(), "a timeout must be longer than zero");
    Ok(timeout)
}

/// A peer may be silent for as long as `--timeout` allows, and always for as long as is usual.
pub(crate) fn peer_timeout(timeout: Duration) -> Result<Duration> {
    Ok(timeout.max(settings::PEER_TIMEOUT.get()?.unwrap_or(settings::USUAL_PEER_TIMEOUT)))
}
