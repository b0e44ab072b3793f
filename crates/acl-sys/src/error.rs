//! Why no library could be opened.

use std::fmt;
use std::path::PathBuf;

/// No usable library was found. The message lists all that was tried, and the cure.
#[derive(Clone, Debug, thiserror::Error)]
pub struct LoadError {
    pub(crate) title: &'static str,
    pub(crate) attempts: Vec<Attempt>,
    pub(crate) cure: String,
}

impl LoadError {
    /// Everything that was tried, in order.
    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot load {}: {}. Tried:", self.title, self.cure)?;
        self.attempts.iter().try_for_each(|attempt| write!(f, "\n  {attempt}"))
    }
}

/// One library that would not do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {reason}", path.display())]
#[non_exhaustive]
pub struct Attempt {
    /// The name or path given to the dynamic linker.
    pub path: PathBuf,
    /// What was wrong with it.
    pub reason: Reason,
}

/// What was wrong with a library.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Reason {
    /// It, or a library that it needs, could not be opened. These are the dynamic linker's words.
    #[error("{0}")]
    Unopened(String),
    /// It lacks this function, which every supported release has.
    #[error("it lacks the function `{0}`")]
    MissingSymbol(String),
    /// It is HIXL from CANN 9.0.0, which would misread what it is given.
    #[error(
        "it is from CANN 9.0.0, which lays out its structs otherwise; 9.1.0 or later is needed"
    )]
    OldHixl,
}
