//! Bytes to put into a region, and to check it against afterwards.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use hixl_exec::{Piece, Region};

/// Regions lend no references, so bytes pass through a buffer that stays in the cache.
pub(crate) const BUFFER_LEN: u64 = 256 << 10;

const WORD: u64 = size_of::<u64>() as u64;

/// In the methods here, a piece's `remote` is an offset into the content.
pub(crate) enum Content {
    Zeros,
    /// Words that differ at every offset, and at the same offset for every seed.
    Pattern {
        seed: u64,
    },
    File(File),
}

impl Content {
    pub(crate) fn fill(&self, region: &Region) -> Result<()> {
        self.copy_to(region, &[Piece { local: 0, remote: 0, len: region.len() }])
    }

    pub(crate) fn copy_to(&self, region: &Region, pieces: &[Piece]) -> Result<()> {
        let mut buffer = Vec::new();
        for part in parts(pieces) {
            region.write_at(part.local, self.bytes(part, &mut buffer)?)?;
        }
        Ok(())
    }

    pub(crate) fn is_in(&self, region: &Region, pieces: &[Piece]) -> Result<bool> {
        let (mut buffer, mut found) = (Vec::new(), Vec::new());
        for part in parts(pieces) {
            found.resize(part.len as usize, 0);
            region.read_at(part.local, &mut found)?;
            if found != self.bytes(part, &mut buffer)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) fn bytes<'a>(&self, part: Piece, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let skipped = part.remote % WORD;
        buffer.resize((skipped + part.len).next_multiple_of(WORD) as usize, 0);
        let wanted = skipped as usize..(skipped + part.len) as usize;
        match self {
            Self::Zeros => buffer.fill(0),
            Self::File(file) => file.read_exact_at(&mut buffer[wanted.clone()], part.remote)?,
            Self::Pattern { seed } => {
                let salt = seed.wrapping_mul(0xD6E8_FEB8_6659_FD93);
                for (word, number) in
                    buffer.as_chunks_mut().0.iter_mut().zip(part.remote / WORD + 1..)
                {
                    *word = (number.wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ salt).to_le_bytes();
                }
            }
        }
        Ok(&buffer[wanted])
    }
}

/// Cuts pieces down to the buffer's length.
fn parts(pieces: &[Piece]) -> impl Iterator<Item = Piece> {
    pieces.iter().flat_map(|piece| {
        (0..piece.len).step_by(BUFFER_LEN as usize).map(|done| Piece {
            local: piece.local + done,
            remote: piece.remote + done,
            len: BUFFER_LEN.min(piece.len - done),
        })
    })
}

#[cfg(test)]
mod tests {
    use hixl_exec::{Access, Engine};

    use super::*;
    use crate::child::Family;

    #[test]
    fn a_wrong_byte_offset_or_seed_is_noticed() -> Result<()> {
        let engine = Engine::builder().secret(Family::new()?.secret()?).build()?;
        let region = engine.alloc("region", 3 * BUFFER_LEN, Access::empty())?;
        let piece = Piece { local: 5, remote: 3, len: 2 * BUFFER_LEN + 1 };
        let content = Content::Pattern { seed: 1 };
        content.copy_to(&region, &[piece])?;

        assert!(content.is_in(&region, &[piece, Piece { local: 12, remote: 10, len: 9 }])?);
        assert!(!content.is_in(&region, &[Piece { remote: 11, ..piece }])?);
        assert!(!Content::Pattern { seed: 2 }.is_in(&region, &[piece])?);
        Content::Zeros.copy_to(&region, &[Piece { local: 4 + piece.len, remote: 0, len: 1 }])?;
        assert!(!content.is_in(&region, &[piece])?);
        Ok(())
    }
}
