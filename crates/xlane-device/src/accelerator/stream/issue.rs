//! Checking a command, and handing it to the driver.

use std::sync::Arc;

use xlane_core::{
    Command, Deadline, Device, Error, ErrorKind, Event, Refused, Result, Sequence, limits,
};

use super::host_function::{self, HostCall};
use super::queue::Marker;
use super::{DeviceEvent, InFlight, Load, Shared, State};
use crate::accelerator::copy::{self, Place};
use crate::accelerator::driver::Route;
use crate::accelerator::kernel::KernelLaunch;
use crate::accelerator::{check_thread, invalid};

/// Who runs a command that has passed its checks.
#[derive(Clone, Copy)]
enum Plan {
    Host,
    Copy(Route),
    Device,
}

impl Shared {
    pub(super) fn submit(
        self: &Arc<Self>,
        command: Command,
        deadline: Deadline,
    ) -> Result<Sequence, Refused<Command>> {
        let (plan, marker) = match self.admit(&command, deadline) {
            Ok(admitted) => admitted,
            Err(error) => return Err(Refused::new(error, command)),
        };
        let recorded = match &command {
            Command::Record { event, .. } => Some(event.clone()),
            _ => None,
        };
        // From here on the device may be using the command's memory, so it cannot be handed back.
        let mut load = Load::default();
        let issued = self.issue(command, plan, &mut load).and_then(|()| marker.record());

        let mut state = self.state.lock();
        state.submitted.0 += 1;
        state.issuing = false;
        let marker = issued.map(|()| marker);
        state.in_flight.push_back(InFlight { marker, followers: Vec::new(), load });
        if let Some(event) = recorded.as_deref().and_then(DeviceEvent::of) {
            event.place(self.clone(), state.submitted);
        }
        self.changed.notify_all();
        Ok(state.submitted)
    }

    /// Waits for the turn to issue `command`, and takes it.
    fn admit(
        self: &Arc<Self>,
        command: &Command,
        deadline: Deadline,
    ) -> Result<(Plan, Arc<Marker>)> {
        let plan = self.vet(command, deadline)?;
        if !self.queue.has_spare_marker() {
            self.poll();
        }
        // The driver makes a pageable copy wait for all earlier work, with no deadline.
        let is_pageable = matches!(
            plan,
            Plan::Copy(Route::Upload { pinned: false } | Route::Download { pinned: false })
        );
        let room = if is_pageable { 1 } else { limits::ACCELERATOR_STREAM_DEPTH.max() as usize };
        let has_room = |state: &State| !state.issuing && state.in_flight.len() < room;
        let marker = Arc::new(self.queue.marker()?);

        let mut state =
            self.lock_when(deadline, |state| has_room(state) || self.refusal(state).is_some());
        if let Some(error) = self.refusal(&state) {
            return Err(error.clone());
        }
        if !has_room(&state) {
            let held = state.in_flight.len() + usize::from(state.issuing);
            let why =
                if is_pageable { ", which a copy of unpinned memory must wait for" } else { "" };
            let message =
                format_args!("the stream still holds {held} commands at the deadline{why}");
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        if let Command::Record { event, .. } = command {
            self.event(&**event)?.claim()?;
        }
        state.issuing = true;
        Ok((plan, marker))
    }

    /// Why the stream takes no more commands, if it does not.
    fn refusal<'a>(&'a self, state: &'a State) -> Option<&'a Error> {
        self.ended.get().or_else(|| state.in_flight.back()?.marker.as_ref().err())
    }

    /// Refuses a command that the device could not run.
    fn vet(&self, command: &Command, deadline: Deadline) -> Result<Plan> {
        check_thread()?;
        command.check()?;
        let (device, id) = (&*self.queue.device, self.queue.device.id());
        match command {
            Command::Copy { src, dst, .. } => {
                Ok(copy::route(device, &**src, &**dst)?.map_or(Plan::Host, Plan::Copy))
            }
            Command::Fill { dst, .. } => match Place::of(&**dst)? {
                Place::Host(memory) => memory.destination().map(|_| Plan::Host),
                Place::Device(memory) if memory.device.is(device) => Ok(Plan::Device),
                _ => Err(invalid(format_args!("{id} cannot fill memory on {}", dst.device()))),
            },
            Command::HostFunction { .. } => Ok(Plan::Host),
            Command::Record { event, .. } => self.event(&**event).map(|_| Plan::Device),
            Command::WaitFor { event, .. } => {
                self.event(&**event)?.wait_until_placed(deadline).map(|_| Plan::Device)
            }
            Command::Launch { launch, .. } => {
                KernelLaunch::on(device, &**launch).map(|_| Plan::Device)
            }
            other => {
                Err(Error::new(ErrorKind::Unsupported, format_args!("{id} cannot run {other:?}")))
            }
        }
    }

    fn event<'a>(&self, event: &'a dyn Event) -> Result<&'a DeviceEvent> {
        let (id, theirs) = (self.queue.device.id(), event.device());
        DeviceEvent::of(event).filter(|_| theirs == id).ok_or_else(|| {
            invalid(format_args!("a stream of {id} cannot use an event of {theirs}"))
        })
    }

    /// Hands a vetted `command` to the driver, and leaves in `load` all that must be kept for it.
    fn issue(self: &Arc<Self>, command: Command, plan: Plan, load: &mut Load) -> Result<()> {
        let (device, stream) = (&*self.queue.device, self.queue.raw);
        if let Plan::Host = plan {
            let token = load.host_call.insert(Arc::new(HostCall::new(self, command))).token();
            // SAFETY: the stream is live, and the callback takes any token, at any time.
            return unsafe { device.driver()?.call_host(stream, host_function::run, token) };
        }
        match (&*load.command.insert(command), plan) {
            (Command::Copy { src, dst, ranges, .. }, Plan::Copy(route)) => {
                let pieces = copy::pieces((src.address(), dst.address()), ranges);
                let mut pieces = pieces.take_while(|_| self.ended.get().is_none());
                // SAFETY: the ranges are in bounds, of memory that suits the route and is in `load`.
                unsafe { device.driver()?.copy(Some(stream), route, &mut pieces) }?;
                self.ended.get().cloned().map_or(Ok(()), Err)
            }
            (Command::Fill { dst, range, byte, .. }, _) if !range.is_empty() => {
                let (address, len) = (dst.address() + range.start, range.end - range.start);
                // SAFETY: the range is in bounds, of this device's memory, which is in `load`.
                unsafe { device.driver()?.fill(stream, address, len, *byte) }
            }
            (Command::WaitFor { event, .. }, _) => {
                load.awaited = self.event(&**event)?.follow(self)?;
                load.awaited.as_ref().map_or(Ok(()), |marker| self.queue.wait_for(marker))
            }
            (Command::Launch { launch, .. }, _) => {
                let KernelLaunch { function, config, arguments, .. } =
                    KernelLaunch::on(device, &**launch)?;
                // SAFETY: the kernel is on this device, its maker vouched for the arguments, and
                // its module and memory are in `load`.
                unsafe { device.driver()?.launch(stream, function.raw, config, arguments) }
            }
            // An empty fill is nothing, and a record is nothing but its marker.
            _ => Ok(()),
        }
    }
}
