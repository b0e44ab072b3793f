//! The engine's eight promises, tested with real processes on every path.
//!
//! A test in [`promises`] takes a [`Path`](hixl_exec::Path), and runs once for each: its name ends
//! in `::pooled`, `::cma`, `::ring` or `::tcp`. A test that this host cannot run prints a line that
//! starts with `SKIPPED`.

/// Makes a test for each path out of a function that takes one. A new path adds a line here.
macro_rules! on_every_path {
    ($(#[$doc:meta])* fn $test:ident $parameters:tt $body:block) => {
        $(#[$doc])*
        fn $test $parameters $body

        mod $test {
            on_path!($test, pooled, Pooled);
            on_path!($test, cma, CrossMemory);
            on_path!($test, ring, Ring);
            on_path!($test, tcp, Tcp);
        }
    };
}

macro_rules! on_path {
    ($test:ident, $name:ident, $path:ident) => {
        #[test]
        fn $name() {
            if crate::support::is_available(hixl_exec::Path::$path) {
                super::$test(hixl_exec::Path::$path);
            }
        }
    };
}

mod addresses;
mod executor;
mod fall_back;
mod priorities;
mod promises;
mod support;
