//! Reporting mistakes in the environment, once for the command and all that it starts.

use std::process::Command;

use anyhow::{Result, ensure};
use hixl_exec::{Address, HixlEndpoint};
use tracing_subscriber::filter::{LevelFilter, Targets};
use xlane_core::settings::{self, ALLOW_UNKNOWN, claim_strays};
use xlane_net::rendezvous::UniqueId;

use crate::output;

/// Warns of unknown names, and refuses bad values, before anything has been started.
pub(crate) fn check() -> Result<()> {
    claim_strays().iter().for_each(|stray| output::note(format_args!("warning: {stray}")));
    settings::check()?;
    settings::JOB.get_with(|id| id.trim().parse::<UniqueId>())?;
    settings::RENDEZVOUS.get_with(str::parse::<Address>)?;
    HixlEndpoint::from_environment()?;
    Ok(())
}

/// A word alone must be a level. `Targets` would take a mistyped one for a target, and log nothing.
pub(crate) fn log_filter() -> Result<Option<Targets>> {
    Ok(settings::LOG.get_with(|list| {
        for word in list.split(',').filter(|entry| !entry.contains('=')) {
            ensure!(word.parse::<LevelFilter>().is_ok(), "{word} is no level");
        }
        Ok(list.parse::<Targets>()?)
    })?)
}

/// Keeps `child` from repeating the warnings. It still gets the variables, which it may know.
pub(crate) fn hush(child: &mut Command) {
    let warned = Vec::from_iter(claim_strays().into_iter().map(|stray| stray.name));
    if !warned.is_empty() {
        let names = Vec::from_iter(ALLOW_UNKNOWN.shown().into_iter().chain(warned));
        child.env(ALLOW_UNKNOWN.name, names.join(","));
    }
}
