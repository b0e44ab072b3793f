//! Where each key's blocks lie: in a rank's own cache, and in the pool that stores the key.

use hixl_exec::{Piece, Rank};

use crate::model::Model;

/// A rank's own cache is paged, with one dense run of blocks for each cache of each layer.
/// Keys are dealt to the ranks' pools in turn, and are contiguous there.
pub(super) struct Placement {
    pub(super) keys: Vec<Key>,
    pub(super) cache_len: u64,
    pub(super) pool_len: u64,
}

pub(super) struct Key {
    pub(super) owner: Rank,
    pub(super) pieces: Vec<Piece>,
}

impl Placement {
    /// The caller has checked, with [`Model::bytes`], that the sizes add up without overflow.
    pub(super) fn new(model: &Model, keys: u32, ranks: u32) -> Self {
        let key = |index| Key { owner: Rank(index % ranks), pieces: Vec::new() };
        let mut keys: Vec<_> = (0..keys).map(key).collect();
        let mut cache_len = 0;
        for cache in &model.caches {
            let carriers = cache.carriers(keys.len() as u64) as usize;
            for _ in 0..cache.layers {
                for key in &mut keys[..carriers] {
                    key.pieces.push(Piece {
                        local: cache_len,
                        remote: 0,
                        len: cache.bytes_per_key,
                    });
                    cache_len += cache.bytes_per_key;
                }
            }
        }

        let mut pool_ends = vec![0; ranks as usize];
        for key in &mut keys {
            let end = &mut pool_ends[key.owner.0 as usize];
            for piece in &mut key.pieces {
                piece.remote = *end;
                *end += piece.len;
            }
        }
        Self { keys, cache_len, pool_len: pool_ends.into_iter().max().unwrap_or_default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Cache;

    #[test]
    fn keys_go_round_the_ranks_and_a_limited_cache_stops_early() {
        let caches = vec![
            Cache { layers: 2, bytes_per_key: 10, max_keys: None },
            Cache { layers: 1, bytes_per_key: 3, max_keys: Some(1) },
        ];
        let placement =
            Placement::new(&Model { name: "m".into(), tokens_per_key: 1, caches }, 3, 2);
        let summary =
            |key: &Key| (key.owner.0, key.pieces.iter().map(|p| (p.local, p.remote)).collect());
        assert_eq!(
            placement.keys.iter().map(summary).collect::<Vec<(_, Vec<_>)>>(),
            [
                (0, vec![(0, 0), (30, 10), (60, 20)]),
                (1, vec![(10, 0), (40, 10)]),
                (0, vec![(20, 23), (50, 33)]),
            ]
        );
        assert_eq!((placement.cache_len, placement.pool_len), (63, 43));
    }
}
