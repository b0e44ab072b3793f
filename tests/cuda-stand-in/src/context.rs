//! Devices, their primary contexts, and each thread's stack of those.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::env;
use std::sync::atomic::{AtomicBool, Ordering};

use device_sim::Device;
use device_sim::control::settings;
use device_sim::ledger::Live;
use device_sim::memory::space;
use device_sim::stream::Group;
use parking_lot::Mutex;

use crate::call::*;

/// A context's handle is this much more than its device.
const FIRST_CONTEXT: usize = 0xc0;
const RELAXED: u32 = 2;

static IS_INITIALISED: AtomicBool = AtomicBool::new(false);
static PRIMARY: Mutex<BTreeMap<Device, (Group, Vec<Live>)>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// A byte for each handle, with the current one lowest. Unlike a `Vec`, it is still there while
    /// the thread's other locals are dropped.
    static STACK: Cell<u128> = const { Cell::new(0) };
    static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) };
}

pub(crate) fn version() -> i32 {
    env::var("STAND_IN_FOR_CUDA").map_or(13_000, |version| version.parse().expect("a version"))
}

/// The streams of a context, which stop together.
pub(crate) fn group(device: Device) -> Result<Group> {
    let group = PRIMARY.lock().get(&device).map(|(group, _)| group.clone());
    group.ok_or_else(|| mistake(INVALID_CONTEXT, "the context is not retained, or none is current"))
}

fn device_of(context: usize) -> Result<Device> {
    let device = context.wrapping_sub(FIRST_CONTEXT) as Device;
    group(device).map(|_| device)
}

/// The device whose context is current, even if a fault has ended that.
pub(crate) fn current_or_ended() -> Result<Device> {
    device_of(STACK.get() as u8 as usize)
}

/// The device whose context is current.
pub(crate) fn current() -> Result<Device> {
    let device = current_or_ended()?;
    group(device)?.check()?;
    Ok(device)
}

/// As [`current`], for a call that would spoil a graph that another thread is capturing.
pub(crate) fn current_during_capture() -> Result<Device> {
    require(CAPTURE_MODE.get() == RELAXED, "the thread's capture mode is not relaxed")?;
    current()
}

fn check_device(device: Device) -> Result {
    require(IS_INITIALISED.load(Ordering::Relaxed), "cuInit has not succeeded")?;
    require(device < settings().devices, "there is no such device")
}

export! {
    fallible fn cuInit(flags: u32) {
        require(flags == 0, "the flags are not 0")?;
        if !settings().has_driver || settings().devices == 0 {
            return fail(NO_DEVICE);
        }
        IS_INITIALISED.store(true, Ordering::Relaxed);
    }

    fallible fn cuDriverGetVersion(number: *mut i32) {
        *number = version();
    }

    fallible fn cuDeviceGetCount(count: *mut u32) {
        *count = settings().devices;
    }

    fallible fn cuDeviceGet(device: *mut Device, ordinal: u32) {
        check_device(ordinal)?;
        *device = ordinal;
    }

    fallible fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: Device) {
        check_device(device)?;
        *value = match attribute {
            1 => 1024,     // Threads in a block.
            5 => i32::MAX, // Blocks in a grid.
            8 => 48 << 10, // Shared memory for a block.
            // Registered memory keeps its address; cooperative launch; read-only registration.
            91 | 95 | 113 => 1,
            _ => return Err(mistake(INVALID_VALUE, "the stand-in lacks this attribute")),
        };
    }

    fallible fn cuDeviceGetName(name: *mut u8, len: i32, device: Device) {
        check_device(device)?;
        let text = b"a stand-in, not a GPU\0";
        name.copy_from(text.as_ptr(), text.len().min(len as usize));
    }

    fallible fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: Device) {
        check_device(device)?;
        *uuid = (0x5eed << 100 | u128::from(device)).to_be_bytes();
    }

    fallible fn cuDeviceTotalMem_v2(bytes: *mut u64, device: Device) {
        check_device(device)?;
        *bytes = settings().device_memory;
    }

    fallible fn cuDevicePrimaryCtxRetain(context: *mut usize, device: Device) {
        check_device(device)?;
        PRIMARY.lock().entry(device).or_default().1.push(Live::new("context"));
        *context = FIRST_CONTEXT + device as usize;
    }

    certain fn cuDevicePrimaryCtxRelease_v2(device: Device) {
        group(device)?;
        let mut primary = PRIMARY.lock();
        let references = &mut primary.entry(device).or_default().1;
        references.pop();
        if references.is_empty() {
            primary.remove(&device);
            space().clear_peer_access(device);
            require(!space().has_memory_on(device), "the context ended before its memory")?;
        }
    }

    certain fn cuCtxPushCurrent_v2(context: usize) {
        device_of(context)?;
        require(STACK.get().leading_zeros() >= 8, "contexts are pushed and never popped")?;
        STACK.set(STACK.get() << 8 | context as u128);
    }

    certain fn cuCtxPopCurrent_v2(context: *mut usize) {
        require(STACK.get() != 0, "no context is current")?;
        *context = STACK.replace(STACK.get() >> 8) as u8 as usize;
    }

    certain fn cuCtxGetCurrent(context: *mut usize) {
        *context = STACK.get() as u8 as usize;
    }

    fallible fn cuCtxSetCurrent(context: usize) {
        device_of(context)?;
        STACK.set(STACK.get() & !0xff | context as u128);
    }

    certain fn cuThreadExchangeStreamCaptureMode(mode: *mut u32) {
        *mode = CAPTURE_MODE.replace(*mode);
    }

    fallible fn cuCtxEnablePeerAccess(peer: usize, flags: u32) {
        let (device, peer) = (current()?, device_of(peer)?);
        require(flags == 0 && device != peer, "the flags are not 0, or the peer is the same")?;
        if !space().set_peer_access(device, peer, true) {
            return fail(PEER_ACCESS_ALREADY_ENABLED);
        }
    }
}
