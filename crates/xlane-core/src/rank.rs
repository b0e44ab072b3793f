use std::fmt;

use serde::{Deserialize, Serialize};

/// The position of a process in its job, counted from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rank(pub u32);

impl Rank {
    /// The rank as an index into a table with one entry for each rank.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Names `ranks` for a message: `rank 3`, or `ranks 0-2, 5`.
    #[doc(hidden)]
    pub fn list(ranks: impl IntoIterator<Item = Self>) -> String {
        let mut runs: Vec<(u32, u32)> = Vec::new();
        for Self(rank) in ranks {
            match runs.last_mut() {
                Some((_, last)) if last.checked_add(1) == Some(rank) => *last = rank,
                _ => runs.push((rank, rank)),
            }
        }
        let noun =
            if matches!(runs[..], [(first, last)] if first == last) { "rank" } else { "ranks" };
        let runs = runs.iter().map(|&(first, last)| match last - first {
            0 => first.to_string(),
            1 => format!("{first}, {last}"),
            _ => format!("{first}-{last}"),
        });
        format!("{noun} {}", Vec::from_iter(runs).join(", "))
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_joins_runs() {
        assert_eq!(Rank::list([Rank(3)]), "rank 3");
        assert_eq!(Rank::list([0, 1, 2, 5, 7, 8].map(Rank)), "ranks 0-2, 5, 7, 8");
    }
}
