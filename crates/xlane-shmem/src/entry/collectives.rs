//! Collectives, on teams and on active sets.

use std::ffi::c_int;

use shmem_heap::{Collective, DType, Op, Result, Source, Strides, Target, Team};

use super::local_source;
use super::strided::{Strided, by_width};
use crate::call::{Call, Class};
use crate::pe::Pe;
use crate::teams::{ActiveSet, TeamHandle, member};

/// `xl_group`: a team, or else an active set.
#[repr(C)]
struct Group {
    team: TeamHandle,
    is_active_set: bool,
    active_set: ActiveSet,
}

impl Group {
    /// Gives the 0 that the routines return, as a failure has ended the job.
    #[inline(always)]
    fn run(&self, call: &Call, work: impl FnOnce(&Pe, &Team) -> Result<()>) -> c_int {
        call.run(|pe| match self.team {
            TeamHandle::WORLD => work(pe, pe.heap.world()),
            _ if self.is_active_set => {
                pe.active_sets.with(&pe.heap, self.active_set, |it| work(pe, it))
            }
            handle => work(pe, &pe.teams.get(handle)?.team),
        });
        0
    }
}

/// The specification wants a symmetric source, but other libraries have let programs get by without.
///
/// # Safety
///
/// As for [`local_source`].
#[inline]
unsafe fn input(pe: &Pe, source: *const u8, bytes: usize) -> Result<Source<'_, u8>> {
    match pe.find(source.addr(), bytes) {
        Some(slice) => Ok(slice.into()),
        None if pe.find(source.addr(), 1).is_some() => Err(pe.not_symmetric(source.addr(), bytes)),
        // SAFETY: passed on to the caller.
        None => unsafe { local_source(source, bytes) }.map(Source::from),
    }
}

#[inline]
fn output(pe: &Pe, dest: *mut u8, bytes: usize) -> Result<Target<'_, u8>> {
    if bytes == 0 { Ok(Target::from(&mut [])) } else { pe.symmetric(dest, bytes).map(Target::from) }
}

/// The bytes in `count` elements from each member of `team`.
#[inline]
fn from_each(call: &Call, team: &Team, count: usize) -> Result<usize> {
    call.bytes(count).and_then(|_| call.bytes(count.saturating_mul(team.ranks() as usize)))
}

#[unsafe(no_mangle)]
extern "C" fn xl_barrier(call: &Call, group: &Group) -> c_int {
    group.run(call, |pe, team| pe.heap.fence().and_then(|()| team.barrier()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_broadcast(
    call: &Call,
    group: &Group,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    root: c_int,
) -> c_int {
    group.run(call, |pe, team| {
        let (root, bytes) = (member(root, team.ranks())?, call.bytes(count)?);
        let is_root = root == team.rank();
        // SAFETY: the program vouches for its buffer.
        let src = unsafe { input(pe, source, if is_root { bytes } else { 0 }) }?;
        if !(is_root && group.is_active_set) {
            return team.broadcast(src, output(pe, dest, bytes)?, root);
        }
        // An active set's root keeps its destination as it was.
        match pe.find(source.addr(), bytes) {
            Some(in_place) => team.broadcast(src, in_place, root),
            None => team.broadcast(src, &mut vec![0; bytes], root),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_fcollect(
    call: &Call,
    group: &Group,
    dest: *mut u8,
    source: *const u8,
    count: usize,
) -> c_int {
    group.run(call, |pe, team| {
        // SAFETY: the program vouches for its buffer.
        let src = unsafe { input(pe, source, call.bytes(count)?) }?;
        team.all_gather(src, output(pe, dest, from_each(call, team, count)?)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_collect(
    call: &Call,
    group: &Group,
    dest: *mut u8,
    source: *const u8,
    count: usize,
) -> c_int {
    group.run(call, |pe, team| {
        // SAFETY: the program vouches for its buffer.
        let src = unsafe { input(pe, source, call.bytes(count)?) }?;
        // The call does not say how long its destination is.
        let mut total = [0];
        team.all_reduce(&[count], &mut total, Op::Sum)?;
        team.all_gather_uneven(src, output(pe, dest, call.bytes(total[0])?)?).map(drop)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_alltoall(
    call: &Call,
    group: &Group,
    dest: *mut u8,
    source: *const u8,
    dst: isize,
    sst: isize,
    count: usize,
) -> c_int {
    group.run(call, |pe, team| {
        let bytes = from_each(call, team, count)?;
        if bytes == 0 || (dst, sst) == (1, 1) {
            // SAFETY: the program vouches for its buffer.
            return team.all_to_all(unsafe { input(pe, source, bytes) }?, output(pe, dest, bytes)?);
        }
        let Strided { strides, dest_bytes, source_bytes } =
            Strided::new(call, dst, sst, count * team.ranks() as usize)?;
        let (source, dest) = (pe.symmetric(source, source_bytes)?, pe.symmetric(dest, dest_bytes)?);
        let (mut buffer, me) = (vec![0; bytes], pe.heap.rank());
        let packed = Target::<u8>::from(&mut buffer);
        let (packing, unpacking) = (Strides { dst: 1, ..strides }, Strides { src: 1, ..strides });
        by_width!(call, T => pe.heap.get_strided::<T>(packed.cast()?, source.cast()?, packing, me))?;
        team.all_to_all(packed, packed)?;
        by_width!(call, T => pe.heap.put_strided::<T>(dest.cast()?, packed.cast()?, unpacking, me))
    })
}

/// `enum xl_reduction`, by position.
const REDUCTIONS: [Op; 7] = [Op::And, Op::Or, Op::Xor, Op::Max, Op::Min, Op::Sum, Op::Product];

/// `xl_combine`.
type Combine = unsafe extern "C" fn(reduction: c_int, into: *mut u8, from: *const u8);

#[unsafe(no_mangle)]
unsafe extern "C" fn xl_reduce(
    call: &Call,
    group: &Group,
    reduction: c_int,
    combine: Option<Combine>,
    dest: *mut u8,
    source: *const u8,
    count: usize,
) -> c_int {
    group.run(call, |pe, team| {
        let bytes = call.bytes(count)?;
        // SAFETY: the program vouches for its buffer.
        let (src, dst) = (unsafe { input(pe, source, bytes) }?, output(pe, dest, bytes)?);
        let Some(combine) = combine else {
            let op = REDUCTIONS[reduction as usize];
            return team.run(Collective::AllReduce(op), dtype(call), src, dst);
        };
        by_width!(call, T => team.all_reduce_with(src.cast()?, dst.cast()?, |mut total: T, next| {
            // SAFETY: both are elements of the type for which the wrapper chose `combine`.
            unsafe { combine(reduction, total.as_mut_ptr(), next.as_ptr()) };
            total
        }), 8 16)
    })
}

fn dtype(call: &Call) -> DType {
    use DType::{F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    match call.class {
        Class::Signed => [I8, I16, I32, I64][call.width.ilog2() as usize],
        Class::Unsigned => [U8, U16, U32, U64][call.width.ilog2() as usize],
        Class::Float if call.width == 4 => F32,
        Class::Float => F64,
    }
}
