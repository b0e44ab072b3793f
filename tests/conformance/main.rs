//! The engine's eight promises, tested with real processes on every path.
//!
//! A test in [`promises`] takes a [`Route`](support::Route), and runs once for each: its name ends
//! in `::pooled`, `::cma`, `::ring` or `::tcp` for host memory, and in `::device_ipc`,
//! `::device_ring`, `::device_tcp` or `::device_hixl` for a device's. So the filter `device` picks
//! those, and the tests in [`devices`]. The few that tell most about TLS also have `::tls`, and
//! `XLANE_TLS=1` puts all the others under it.
//!
//! `::ucx_tcp`, `::ucx_shm` and `::ucx_cma` are UCX's layers. Most of their tests run only if
//! `XLANE_TEST_UCX` is `all`.
//!
//! The device is the stand-in for ACL, unless `XLANE_TEST_DEVICE` names a real one. A test that this
//! host cannot run prints a line that starts with `SKIPPED`.

/// Makes a test for each route out of a function that takes one. A new route adds a line here.
macro_rules! on_every_path {
    ($($test:tt)*) => {
        on_every_host_path! {
            $($test)*
            device_ipc: DeviceIpc,
            device_ring: DeviceRing,
            device_tcp: DeviceTcp,
            device_hixl: DeviceHixl,
        }
    };
}

macro_rules! on_every_path_and_tls {
    ($($test:tt)*) => {
        on_every_path! { $($test)* tls: Tls, }
    };
}

macro_rules! on_every_host_path {
    ($($test:tt)*) => {
        on_every_own_host_path! {
            $($test)*
            ucx_tcp: UcxTcp,
            ucx_shm: UcxShm,
            ucx_cma: UcxCma,
        }
    };
}

macro_rules! on_every_own_host_path {
    ($($test:tt)*) => {
        on_routes! { $($test)* pooled: Pooled, cma: CrossMemory, ring: Ring, tcp: Tcp, }
    };
}

macro_rules! on_every_device_path {
    ($($test:tt)*) => {
        on_routes! { $($test)* ipc: DeviceIpc, ring: DeviceRing, tcp: DeviceTcp, }
    };
}

macro_rules! on_every_device_path_and_the_fabric {
    ($($test:tt)*) => {
        on_every_device_path! { $($test)* hixl: DeviceHixl, }
    };
}

macro_rules! on_routes {
    ($(#[$doc:meta])* fn $test:ident $parameters:tt $body:block $($name:ident: $route:ident,)*) => {
        $(#[$doc])*
        fn $test $parameters $body

        mod $test {
            use crate::support::{Route, is_available};

            $(#[test]
            fn $name() {
                if is_available(Route::$route) {
                    super::$test(Route::$route);
                }
            })*
        }
    };
}

mod addresses;
mod devices;
mod executor;
mod fall_back;
mod network_faults;
mod priorities;
mod promises;
mod soak;
mod support;
mod tls;
