//! What every device must do, and what the Ascend back end must do besides.
//!
//! A test in [`suite`] runs once for each target: its name ends in `::host`, in the name of a back
//! end that runs over a stand-in, or in `::hardware`, for the device that `XLANE_TEST_DEVICE` names.
//! Each runs in a process of its own, which on a stand-in must break no rule and leak nothing. A
//! test that cannot run here prints a line that starts with `SKIPPED`.

/// Makes a test for each target out of a function that takes a rig. A new target adds a line here.
macro_rules! on_every_device {
    ($(#[$doc:meta])* fn $test:ident $parameters:tt $body:block) => {
        $(#[$doc])*
        fn $test $parameters $body

        mod $test {
            on_target!($test, host, Target::Host);
            on_target!($test, ascend, ASCEND);
            #[cfg(feature = "cuda")]
            on_target!($test, cuda, Target::StandIn("cuda", &xlane_tests::stand_in::CUDA));
            on_target!($test, hardware, Target::Hardware);
        }
    };
}

macro_rules! on_target {
    ($test:ident, $name:ident, $target:expr) => {
        #[test]
        fn $name() {
            use crate::support::*;
            $target.isolate(|id| super::$test(&Rig::open(id)));
        }
    };
}

mod ascend;
mod suite;
mod support;
