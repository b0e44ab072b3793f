//! The built-in policies as text.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use xlane_core::{Error, ErrorKind, Result};

use super::Builtin;

impl FromStr for Builtin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = || {
            let message = format_args!(
                "{text:?} is not a policy; use priority, global-priority, shares[:MS], \
                 process-shares[:MS], deadline[:K], laxity, fair[:MS] or feedback[:MS]"
            );
            Error::new(ErrorKind::InvalidArgument, message)
        };
        let (name, number) = match text.split_once(':') {
            Some((name, number)) => {
                (name, Some(number.parse().ok().filter(|&n: &u32| n > 0).ok_or_else(bad)?))
            }
            None => (text, None),
        };
        let millis = |default| Duration::from_millis(number.unwrap_or(default).into());
        Ok(match (name, number) {
            ("priority", None) => Self::HighestPriority,
            ("global-priority", None) => Self::HighestPriorityAcrossDevices,
            ("shares", _) => Self::Shares(millis(20)),
            ("process-shares", _) => Self::ProcessShares(millis(20)),
            ("deadline", _) => Self::EarliestDeadline(number.unwrap_or(1)),
            ("laxity", None) => Self::Laxity,
            ("fair", _) => Self::Fair(millis(4)),
            ("feedback", _) => Self::Feedback(millis(2)),
            _ => return Err(bad()),
        })
    }
}

impl fmt::Display for Builtin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HighestPriority => f.write_str("priority"),
            Self::HighestPriorityAcrossDevices => f.write_str("global-priority"),
            Self::Shares(period) => write!(f, "shares:{}", period.as_millis()),
            Self::ProcessShares(period) => write!(f, "process-shares:{}", period.as_millis()),
            Self::EarliestDeadline(k) => write!(f, "deadline:{k}"),
            Self::Laxity => f.write_str("laxity"),
            Self::Fair(slice) => write!(f, "fair:{}", slice.as_millis()),
            Self::Feedback(slice) => write!(f, "feedback:{}", slice.as_millis()),
        }
    }
}
