//! A value on a byte stream: its length, then the value in postcard.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use crate::Run;

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("commands and replies are plain data")
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> T {
    postcard::from_bytes(bytes).expect("both ends come from one build")
}

pub(crate) fn send(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(&bytes.len().to_le_bytes())?;
    stream.write_all(bytes)?;
    stream.flush()
}

pub(crate) fn receive(mut stream: impl Read) -> io::Result<Vec<u8>> {
    let mut len = [0; size_of::<usize>()];
    stream.read_exact(&mut len)?;
    let mut bytes = vec![0; usize::from_le_bytes(len)];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// A list of runs as its bytes. Number by number, it would take longer than the transfer.
pub(crate) mod runs {
    use serde::{Deserialize, Deserializer, Serializer};
    use zerocopy::IntoBytes;

    use crate::Run;

    pub(crate) fn serialize<S: Serializer>(runs: &[Run], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(runs.as_bytes())
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<Run>, D::Error> {
        let bytes = <&[u8]>::deserialize(from)?;
        let mut runs = vec![Run::over(0..0); bytes.len() / size_of::<Run>()];
        runs.as_mut_bytes().copy_from_slice(bytes);
        Ok(runs)
    }
}

/// An argument that is such a list.
#[derive(Serialize, Deserialize)]
pub(crate) struct Runs(#[serde(with = "runs")] pub(crate) Vec<Run>);
