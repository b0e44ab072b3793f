//! Names that look like xlane's and are not. They are only warned of, since they may belong to a
//! newer release.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fmt};

use tracing::subscriber::NoSubscriber;

use super::{ALL, ALLOW_UNKNOWN, lossy};

const PREFIX: &str = "XLANE_";
/// For the project's own tests.
const TEST_PREFIX: &str = "XLANE_TEST_";

static IS_CLAIMED: AtomicBool = AtomicBool::new(false);

/// An unknown variable. It displays as a warning, which leaves out the value: that may be a secret.
#[derive(Debug)]
pub struct Stray {
    /// Its name.
    pub name: String,
}

/// The environment's unknown variables, for a caller with its own way to report them. From then
/// on, [`report_strays`] does nothing.
pub fn claim_strays() -> Vec<Stray> {
    IS_CLAIMED.store(true, Ordering::Relaxed);
    let allowed = env::var_os(ALLOW_UNKNOWN.name).unwrap_or_default();
    among(env::vars_os().map(|(name, value)| (lossy(&name), lossy(&value))), &lossy(&allowed))
}

/// Warns of each unknown variable, once in a process: through `tracing`, or on standard error if
/// nothing listens to that.
pub fn report_strays() {
    if IS_CLAIMED.swap(true, Ordering::Relaxed) {
        return;
    }
    for stray in claim_strays() {
        if tracing::dispatcher::get_default(|current| current.is::<NoSubscriber>()) {
            let _ = io::stderr().write_all(format!("xlane: warning: {stray}\n").as_bytes());
        } else {
            tracing::warn!("{stray}");
        }
    }
}

pub(super) fn among(
    environment: impl Iterator<Item = (String, String)>,
    allowed: &str,
) -> Vec<Stray> {
    let is_stray = |(name, value): &(String, String)| {
        name.to_ascii_uppercase().starts_with(PREFIX)
            && !name.starts_with(TEST_PREFIX)
            && !ALL.iter().any(|known| known.name == name)
            && !allowed.split(',').any(|allowed| allowed.trim() == name.trim())
            && !is_from_kubernetes(name, value)
    };
    environment.filter(is_stray).map(|(name, _)| Stray { name }).collect()
}

/// Every pod is told of each service, such as one called `xlane` or `xlane-prefill`.
fn is_from_kubernetes(name: &str, value: &str) -> bool {
    let is_numbered = |rest: &str| rest.starts_with(|first: char| first.is_ascii_digit());
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || (name.ends_with("_PORT") && value.contains("://"))
        || name.split("_PORT_").skip(1).any(is_numbered)
}

impl Stray {
    /// The known names that are a slip of the fingers away, or else those with a word in common.
    fn likely_names(&self) -> Vec<&'static str> {
        let typed = self.name.to_ascii_uppercase();
        let typed = typed.strip_prefix(PREFIX).unwrap_or(&typed);
        let stem = |name: &'static str| &name[PREFIX.len()..];
        let known = ALL.iter().map(|variable| variable.name);
        let slips = known.clone().map(|name| (strsim::osa_distance(typed, stem(name)), name));
        let closest = slips.filter(|&(slips, name)| slips <= stem(name).len().div_ceil(5)).min();
        let shares_a_word = |name: &&'static str| {
            stem(name).split('_').any(|word| typed.split('_').any(|it| it == word))
        };
        closest.map_or_else(|| known.filter(shares_a_word).collect(), |(_, name)| vec![name])
    }
}

impl fmt::Display for Stray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, release) = (self.name.escape_debug(), env!("CARGO_PKG_VERSION"));
        write!(f, "{name} is not a setting of xlane {release}, and is ignored; ")?;
        match self.likely_names().join(" or ").as_str() {
            "" => write!(f, "unset it, or name it in {}", ALLOW_UNKNOWN.name),
            names => write!(f, "did you mean {names}?"),
        }
    }
}
