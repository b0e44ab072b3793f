//! Teams and contexts. Here `SHMEM_TEAM_INVALID` is no misuse, and is answered with -1.

use std::ffi::c_int;

use shmem_heap::{ErrorKind, Rank, Result, Team};

use crate::call::Call;
use crate::pe::Pe;
use crate::teams::{Config, Context, Entry, TeamHandle};

const FAILED: c_int = -1;

fn ask(call: &Call, team: TeamHandle, work: impl FnOnce(&Pe, &Entry) -> Result<c_int>) -> c_int {
    call.run(|pe| match team {
        TeamHandle::INVALID => Ok(FAILED),
        _ => work(pe, &*pe.teams.get(team)?),
    })
}

#[unsafe(no_mangle)]
extern "C" fn xl_team_my_pe(call: &Call, team: TeamHandle) -> c_int {
    ask(call, team, |_, entry| Ok(entry.team.rank().0 as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn xl_team_n_pes(call: &Call, team: TeamHandle) -> c_int {
    ask(call, team, |_, entry| Ok(entry.team.ranks() as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn xl_team_get_config(call: &Call, team: TeamHandle, to: Option<&mut Config>) -> c_int {
    ask(call, team, |_, entry| {
        to.into_iter().for_each(|config| *config = entry.config);
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn xl_team_translate_pe(
    call: &Call,
    from: TeamHandle,
    pe: c_int,
    to: TeamHandle,
) -> c_int {
    ask(call, from, |_, from| {
        Ok(ask(call, to, |_, to| {
            let place = from.team.translate(Rank(pe as u32), &to.team);
            Ok(place.map_or(FAILED, |place| place.0 as c_int))
        }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn xl_team_split_strided(
    call: &Call,
    parent: TeamHandle,
    start: c_int,
    stride: c_int,
    size: c_int,
    config: Option<&Config>,
    new: &mut TeamHandle,
) -> c_int {
    split(call, parent, [(config, new)], |parent| {
        Ok([parent.split_strided(Rank(start as u32), stride, size.max(0) as u32)?])
    })
}

#[unsafe(no_mangle)]
extern "C" fn xl_team_split_2d(
    call: &Call,
    parent: TeamHandle,
    width: c_int,
    row_config: Option<&Config>,
    row: &mut TeamHandle,
    column_config: Option<&Config>,
    column: &mut TeamHandle,
) -> c_int {
    split(call, parent, [(row_config, row), (column_config, column)], |parent| {
        parent.split_2d(width.max(0) as u32).map(|(row, column)| [Some(row), Some(column)])
    })
}

/// Gives handles to the teams that `make` splits off: on every PE of the parent, or on none.
fn split<const N: usize>(
    call: &Call,
    parent: TeamHandle,
    mut results: [(Option<&Config>, &mut TeamHandle); N],
    make: impl FnOnce(&Team) -> Result<[Option<Team>; N]>,
) -> c_int {
    results.iter_mut().for_each(|(_, handle)| **handle = TeamHandle::INVALID);
    ask(call, parent, |pe, Entry { team: parent, .. }| {
        let made = make(parent).and_then(|teams| {
            let kept =
                teams.into_iter().zip(&mut results).try_for_each(|(team, (config, handle))| {
                    let Some(team) = team else { return Ok(()) };
                    let config = config.copied().unwrap_or_default();
                    pe.teams.insert(Entry { team, config }).map(|new| **handle = new)
                });
            parent.agree_on(kept.map(|()| "new teams".into()))
        });
        let Err(error) = made else { return Ok(0) };
        if !matches!(error.kind(), ErrorKind::InvalidArgument | ErrorKind::LimitExceeded) {
            return Err(error);
        }
        pe.note_refusal(call, error);
        for (_, handle) in results {
            pe.teams.remove(std::mem::replace(handle, TeamHandle::INVALID))?;
        }
        Ok(FAILED)
    })
}

#[unsafe(no_mangle)]
extern "C" fn xl_team_destroy(call: &Call, team: TeamHandle) {
    call.run(|pe| pe.teams.remove(team));
}

#[unsafe(no_mangle)]
extern "C" fn xl_ctx_create(call: &Call, team: TeamHandle, context: &mut Context) -> c_int {
    *context = Context::INVALID;
    ask(call, team, |pe, _| {
        *context = pe.teams.new_context(team)?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn xl_ctx_get_team(call: &Call, context: Context, team: &mut TeamHandle) -> c_int {
    *team = context.team();
    ask(call, *team, |_, _| Ok(0))
}
