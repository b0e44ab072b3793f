//! What a rank says it is calling. The members compare these in every step, in every build.

use std::fmt;

use xlane_core::{DType, Error, ErrorKind, Rank};

use crate::Op;
use crate::symmetric::Segment;

/// The numbers are part of the control memory's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    /// The rank has an error to share, in place of whatever it was calling.
    Failed,
    /// The rank's part of a call that all have already agreed on is done.
    Done,
    Barrier,
    Malloc,
    Calloc,
    Realloc,
    Free,
    SplitStrided,
    Split2d,
    Finalize,
    AllGather,
    AllGatherUneven,
    Broadcast,
    AllToAll,
    AllReduce,
    Reduce,
    ReduceScatter,
    /// A call of the user's own, whose description is staged.
    Described,
}

const CALLS: [(Call, &str); 18] = [
    (Call::Failed, "a failure"),
    (Call::Done, "agree"),
    (Call::Barrier, "barrier"),
    (Call::Malloc, "malloc"),
    (Call::Calloc, "calloc"),
    (Call::Realloc, "realloc"),
    (Call::Free, "free"),
    (Call::SplitStrided, "split_strided"),
    (Call::Split2d, "split_2d"),
    (Call::Finalize, "finalize"),
    (Call::AllGather, "all_gather"),
    (Call::AllGatherUneven, "all_gather_uneven"),
    (Call::Broadcast, "broadcast"),
    (Call::AllToAll, "all_to_all"),
    (Call::AllReduce, "all_reduce"),
    (Call::Reduce, "reduce"),
    (Call::ReduceScatter, "reduce_scatter"),
    (Call::Described, "a described call"),
];

/// The type of a collective's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ElementType {
    pub(crate) dtype: Option<DType>,
    pub(crate) size: u64,
}

/// A call and its arguments, in three words. The first holds a byte each for the call, the operator
/// or segment, and the dtype, and two for the root; its top 16 bits are the post's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature(pub(super) [u64; 3]);

impl Signature {
    pub(super) const BITS: u32 = 48;

    #[inline]
    pub(crate) fn of(call: Call) -> Self {
        Self([call as u64, 0, 0])
    }

    /// `which` is the alignment of a new block, or the offset of an old one.
    pub(crate) fn allocation(call: Call, segment: Segment, bytes: u64, which: u64) -> Self {
        Self([call as u64 | u64::from(segment.0) << 8, bytes, which])
    }

    pub(crate) fn split_strided(start: u32, stride: i32, size: u32) -> Self {
        Self([Call::SplitStrided as u64, u64::from(start) << 32 | u64::from(size), stride as u64])
    }

    pub(crate) fn split_2d(columns: u32) -> Self {
        Self([Call::Split2d as u64, columns.into(), 0])
    }

    #[inline]
    pub(crate) fn collective(
        call: Call,
        element: ElementType,
        bytes: u64,
        op: Option<Op>,
        root: Option<Rank>,
    ) -> Self {
        let op = op.map_or(0, |op| op as u64 + 1);
        let dtype = element.dtype.map_or(0, |dtype| dtype as u64 + 1);
        let root = root.map_or(0, |root| u64::from(root.0) + 1);
        Self([call as u64 | op << 8 | dtype << 16 | root << 24, bytes, element.size])
    }

    #[inline]
    pub(super) fn is(self, call: Call) -> bool {
        self.0[0] as u8 == call as u8
    }
}

/// The variant at position `number - 1`, by the numbering that serde gives it too.
fn variant<T: serde::de::DeserializeOwned>(number: u8) -> Option<T> {
    postcard::from_bytes(&[number.checked_sub(1)?]).ok()
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, bytes, which] = self.0;
        let [number, detail, dtype, low, high, ..] = first.to_le_bytes();
        let Some(&(call, name)) = CALLS.iter().find(|(call, _)| *call as u8 == number) else {
            return write!(f, "unknown call {number}");
        };
        let heap = if Segment(detail) == Segment::DEVICE { " on the device" } else { "" };
        f.write_str(name)?;
        match call {
            Call::Failed | Call::Done | Call::Barrier | Call::Finalize | Call::Described => Ok(()),
            Call::Malloc | Call::Calloc => write!(f, " of {bytes} bytes aligned to {which}{heap}"),
            Call::Realloc => write!(f, " to {bytes} bytes of the array at offset {which}{heap}"),
            Call::Free => write!(f, " of the {bytes} bytes at offset {which}{heap}"),
            Call::SplitStrided => {
                write!(f, " of {} from {}, {} apart", bytes as u32, bytes >> 32, which as i32)
            }
            Call::Split2d => write!(f, " into rows of {bytes}"),
            _ => {
                f.write_str(" of ")?;
                if call != Call::AllGatherUneven {
                    write!(f, "{} x ", bytes / which.max(1))?;
                }
                match variant::<DType>(dtype) {
                    Some(dtype) => write!(f, "{dtype:?}")?,
                    None => write!(f, "{which} bytes")?,
                }
                variant::<Op>(detail).map_or(Ok(()), |op| write!(f, " by {op:?}"))?;
                let root = u16::from_le_bytes([low, high]).checked_sub(1);
                root.map_or(Ok(()), |root| write!(f, " with root {root}"))
            }
        }
    }
}

/// The error for ranks that ask for different things, with those that ask the same together.
#[cold]
pub(crate) fn disagreement(asked: impl Iterator<Item = (Rank, String)>) -> Error {
    let mut groups: Vec<(String, Vec<Rank>)> = Vec::new();
    for (rank, what) in asked {
        match groups.iter_mut().find(|group| group.0 == what) {
            Some(group) => group.1.push(rank),
            None => groups.push((what, vec![rank])),
        }
    }
    let groups = groups.into_iter().map(|(what, ranks)| format!("{}: {what}", Rank::list(ranks)));
    let message = format_args!("the ranks disagree ({})", Vec::from_iter(groups).join("; "));
    Error::new(ErrorKind::Mismatch, message)
}
