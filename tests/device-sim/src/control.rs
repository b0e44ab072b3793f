//! How a test steers the simulation.

use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard};
use serde::{Deserialize, Serialize};

use crate::ledger;

/// One setting. Each is also an environment variable, read at the first call: the face's prefix,
/// an underscore, and the name given here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Control {
    /// `SEED=n`: seeds the delays of the streams created from now on. The default is 0.
    Seed(u64),
    /// `MAX_DELAY_US=n`: the longest delay before a task. The default is 200 microseconds.
    MaxDelay(Duration),
    /// `COPY_RATE=n`: bytes a second, for each device and direction in a process. The default, 0,
    /// sets no limit.
    CopyRate(u64),
    /// `FAIL_CALL=n`: fails the n-th call from now, counting from 1; or none, for 0.
    FailCall(u64),
    /// `FAIL_CALL=function:n`: the same, counting only the calls to one function.
    FailCallTo(String, u64),
    /// `FAIL_TASK=n`: fails the n-th copy, batch, fill or kernel that is given to a stream from
    /// now, counting from 1; or none, for 0. It is accepted, and fails when its turn comes.
    FailTask(u64),
    /// `STALL=off|abortable|hung`: holds every stream, or releases them.
    Stall(Stall),
    /// `DEVICES=n`: how many devices there are. The default is 2.
    Devices(u32),
    /// `DRIVER=true|false`: whether a driver is installed.
    Driver(bool),
    /// `DEVICE_MEMORY=n`: the bytes that a process may take of each device. The default is 64 GiB.
    DeviceMemory(u64),
    /// `PIN_ANY_MEMORY=true|false`: whether host memory that the runtime did not allocate can be
    /// registered, which old kernels do not allow.
    PinAnyMemory(bool),
    /// `FORGIVE=`: strikes out the violations so far, which the test made on purpose.
    Forgive,
}

/// Whether streams make progress. A long copy can be held part of the way through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stall {
    /// They run.
    Off,
    /// They stand still, and an abort discards their work.
    Abortable,
    /// They stand still, and an abort fails. Once released, their work still touches its memory.
    Hung,
}

impl Control {
    /// The name and the value of its variable.
    pub fn to_variable(&self) -> (&'static str, String) {
        match self {
            Self::Seed(seed) => ("SEED", seed.to_string()),
            Self::MaxDelay(delay) => ("MAX_DELAY_US", delay.as_micros().to_string()),
            Self::CopyRate(rate) => ("COPY_RATE", rate.to_string()),
            Self::FailCall(n) => ("FAIL_CALL", n.to_string()),
            Self::FailCallTo(function, n) => ("FAIL_CALL", format!("{function}:{n}")),
            Self::FailTask(n) => ("FAIL_TASK", n.to_string()),
            Self::Stall(stall) => ("STALL", format!("{stall:?}").to_lowercase()),
            Self::Devices(count) => ("DEVICES", count.to_string()),
            Self::Driver(present) => ("DRIVER", present.to_string()),
            Self::DeviceMemory(bytes) => ("DEVICE_MEMORY", bytes.to_string()),
            Self::PinAnyMemory(allowed) => ("PIN_ANY_MEMORY", allowed.to_string()),
            Self::Forgive => ("FORGIVE", String::new()),
        }
    }

    pub(crate) fn from_variable(name: &str, value: &str) -> Option<Self> {
        Some(match (name, value) {
            ("SEED", _) => Self::Seed(value.parse().ok()?),
            ("MAX_DELAY_US", _) => Self::MaxDelay(Duration::from_micros(value.parse().ok()?)),
            ("COPY_RATE", _) => Self::CopyRate(value.parse().ok()?),
            ("FAIL_CALL", _) => match value.split_once(':') {
                Some((function, n)) => Self::FailCallTo(function.into(), n.parse().ok()?),
                None => Self::FailCall(value.parse().ok()?),
            },
            ("FAIL_TASK", _) => Self::FailTask(value.parse().ok()?),
            ("STALL", "off") => Self::Stall(Stall::Off),
            ("STALL", "abortable") => Self::Stall(Stall::Abortable),
            ("STALL", "hung") => Self::Stall(Stall::Hung),
            ("DEVICES", _) => Self::Devices(value.parse().ok()?),
            ("DRIVER", _) => Self::Driver(value.parse().ok()?),
            ("DEVICE_MEMORY", _) => Self::DeviceMemory(value.parse().ok()?),
            ("PIN_ANY_MEMORY", _) => Self::PinAnyMemory(value.parse().ok()?),
            ("FORGIVE", "") => Self::Forgive,
            _ => return None,
        })
    }

    pub(crate) fn apply(self) {
        let mut now = SETTINGS.write();
        match self {
            Self::Seed(seed) => now.seed = seed,
            Self::MaxDelay(delay) => now.max_delay = delay,
            Self::CopyRate(rate) => now.copy_rate = rate,
            Self::FailCall(n) => (now.failing_function, now.calls_left) = (None, n),
            Self::FailCallTo(name, n) => (now.failing_function, now.calls_left) = (Some(name), n),
            Self::FailTask(n) => now.tasks_left = n,
            Self::Stall(stall) => now.stall = stall,
            Self::Devices(count) => now.devices = count,
            Self::Driver(present) => now.has_driver = present,
            Self::DeviceMemory(bytes) => now.device_memory = bytes,
            Self::PinAnyMemory(allowed) => now.pin_any_memory = allowed,
            Self::Forgive => ledger::forgive(),
        }
    }
}

/// What the controls have set.
#[derive(Debug)]
pub struct Settings {
    /// See [`Control::Devices`].
    pub devices: u32,
    /// See [`Control::Driver`].
    pub has_driver: bool,
    /// See [`Control::DeviceMemory`].
    pub device_memory: u64,
    pub(crate) pin_any_memory: bool,
    pub(crate) seed: u64,
    pub(crate) max_delay: Duration,
    pub(crate) copy_rate: u64,
    pub(crate) stall: Stall,
    failing_function: Option<String>,
    calls_left: u64,
    tasks_left: u64,
}

static SETTINGS: RwLock<Settings> = RwLock::new(Settings {
    devices: 2,
    has_driver: true,
    device_memory: 64 << 30,
    pin_any_memory: true,
    seed: 0,
    max_delay: Duration::from_micros(200),
    copy_rate: 0,
    stall: Stall::Off,
    failing_function: None,
    calls_left: 0,
    tasks_left: 0,
});

/// The present settings. Take a field and let go.
pub fn settings() -> RwLockReadGuard<'static, Settings> {
    SETTINGS.read_recursive()
}

pub(crate) fn call_fails(function: &str) -> bool {
    let mut now = SETTINGS.write();
    now.failing_function.as_ref().is_none_or(|name| name == function)
        && count_down(&mut now.calls_left)
}

pub(crate) fn task_fails() -> bool {
    count_down(&mut SETTINGS.write().tasks_left)
}

fn count_down(left: &mut u64) -> bool {
    std::mem::replace(left, left.saturating_sub(1)) == 1
}
