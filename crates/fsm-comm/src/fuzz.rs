//! What clusters say to each other, for the fuzzer.

use xlane_core::fuzz::Parser;

use crate::machine::tests::busy::{Busy, sound_messages};
use crate::wire;

/// A conversation with a machine that is in the middle of every kind of request.
pub const PARSERS: &[Parser] = &[Parser { check: converse, seeds: conversations }];

/// Ends each message. A length would not survive the fuzzer's insertions.
const SEPARATOR: &[u8; 2] = b"\xfe\n";

fn converse(mut bytes: &[u8]) {
    let mut busy = Busy::new();
    while !bytes.is_empty() {
        let end = bytes.windows(2).position(|it| it == SEPARATOR).unwrap_or(bytes.len());
        let mut message = bytes[..end].to_vec();
        bytes = bytes.get(end + SEPARATOR.len()..).unwrap_or_default();
        mend(&mut message);
        if let Ok(sound) = wire::decode(&message) {
            let again = wire::decode(&wire::encode(sound.exchange, &sound.body, &sound.blocks));
            assert_eq!(again.unwrap().body, sound.body);
        }
        busy.hear(&message);
    }
    busy.close();
}

/// A header that gives the body's length as 0 gets the true one, so that a body can grow.
fn mend(message: &mut [u8]) {
    if let Some((header, rest)) = message.split_first_chunk_mut::<20>()
        && let ([.., body_bytes @ [0, 0, 0, 0], blocks], _) = header.as_chunks_mut()
    {
        let list_bytes = u32::from_le_bytes(*blocks).saturating_mul(4);
        *body_bytes = (rest.len() as u32).saturating_sub(list_bytes).to_le_bytes();
    }
}

fn conversations() -> Vec<Vec<u8>> {
    let mut messages = sound_messages();
    messages.iter_mut().for_each(|message| message[12..16].fill(0));
    let parts = messages.windows(3).chain([&messages[..]]);
    parts.map(|part| part.join(&SEPARATOR[..])).collect()
}
