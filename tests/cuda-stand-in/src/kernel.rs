//! Modules and launches. PTX is searched for its kernels' names, and never run.

use std::ffi::{CStr, c_char};
use std::sync::Arc;
use std::{ptr, slice};

use device_sim::kernel::Launch;

use crate::call::*;
use crate::context::{current, current_or_ended};
use crate::reduction;
use crate::stream::{stream, synchronize};

const ERROR_LOG: [u32; 2] = [5, 6];
const COOPERATIVE: u32 = 2;

/// The names in each module. A function's handle is its module's, and then 16 bits of index.
static MODULES: Table<Vec<String>> = Table::new("module");

#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: usize,
    /// An identifier, padding and a value.
    attribute: *const [u32; 3],
    attribute_count: u32,
}

export! {
    fallible fn cuModuleLoadDataEx(
        module: *mut usize,
        image: *const c_char,
        option_count: u32,
        options: *const [u32; 2],
        values: *const [usize; 2],
    ) {
        let (device, text) = (current()?, CStr::from_ptr(image).to_string_lossy());
        require(option_count == 2 && *options == ERROR_LOG, "the options are not an error log")?;
        if !text.contains(".version") {
            let ([log, room], complaint) = (*values, b"there is no .version directive\n\0");
            let log = ptr::with_exposed_provenance_mut::<u8>(log);
            log.copy_from(complaint.as_ptr(), complaint.len().min(room));
            return fail(INVALID_PTX);
        }
        let names = text.split(".entry").skip(1).filter_map(|rest| rest.split('(').next());
        *module = MODULES.insert(device, names.map(|name| name.trim().to_owned()).collect());
    }

    certain fn cuModuleUnload(module: usize) {
        let device = current_or_ended()?;
        let is_idle = Arc::into_inner(MODULES.remove(device, module)?).is_some();
        require(is_idle, "a kernel of the module is pending")?;
        synchronize(device)?;
    }

    fallible fn cuModuleGetFunction(function: *mut usize, module: usize, name: *const c_char) {
        let (names, name) = (MODULES.get(current()?, module)?, CStr::from_ptr(name).to_bytes());
        let Some(index) = names.iter().position(|known| known.as_bytes() == name) else {
            return fail(NOT_FOUND);
        };
        *function = module << 16 | index;
    }

    fallible fn cuLaunchKernelEx(
        config: &Config,
        function: usize,
        parameters: usize,
        extra: Option<&[usize; 5]>,
    ) {
        let device = current()?;
        let names = MODULES.get(device, function >> 16)?;
        let fits = matches!((config.grid, config.block), ([1..=u32::MAX, 1, 1], [1..=1024, 1, 1]));
        require(fits && config.shared_bytes <= 48 << 10, "the launch does not fit")?;
        let is_known = config.attribute_count == 0 || *config.attribute == [COOPERATIVE, 0, 1];
        require(is_known, "the stand-in lacks this attribute")?;
        let arguments = match (parameters, extra) {
            (0, None) => &[][..],
            (0, Some(&[1, start, 2, len, 0])) => slice::from_raw_parts(
                ptr::with_exposed_provenance(start),
                *ptr::with_exposed_provenance(len),
            ),
            _ => return Err(mistake(INVALID_VALUE, "the arguments are not one buffer")),
        };
        let (name, blocks) = (&names[function & 0xffff], config.grid[0].into());
        let launch = Launch { name, device, blocks, arguments };
        let task = match name.strip_prefix("reduce_") {
            Some(dtype) => reduction::prepare(dtype, &launch)?,
            None => launch.prepare()?,
        };
        stream(config.stream)?.submit(task.holding(names))?;
    }
}
