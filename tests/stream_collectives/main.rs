//! Collectives on streams and devices, with a process for each rank; and kernels on accelerators.
//!
//! A test's name ends in its target: `::host`, a back end that runs over a stand-in, or `::hardware`
//! for the device that `XLANE_TEST_DEVICE` names, which all the ranks then share.

/// Makes a test for each of the targets out of a function that takes one.
macro_rules! on {
    ($($target:ident),+; $(#[$doc:meta])* fn $test:ident $parameters:tt $body:block) => {
        $(#[$doc])*
        fn $test $parameters $body

        mod $test {
            $(#[test]
            fn $target() {
                crate::support::Target::$target().inspect(super::$test);
            })+
        }
    };
}

macro_rules! on_every_target {
    ($($test:tt)*) => { on! { host, ascend, cuda, hardware; $($test)* } };
}

macro_rules! on_targets_that_reduce {
    ($($test:tt)*) => { on! { host, cuda, hardware; $($test)* } };
}

macro_rules! on_the_stand_ins {
    ($($test:tt)*) => { on! { ascend, cuda; $($test)* } };
}

macro_rules! on_accelerators {
    ($($test:tt)*) => { on! { ascend, cuda, hardware; $($test)* } };
}

macro_rules! on_the_host {
    ($($test:tt)*) => { on! { host; $($test)* } };
}

macro_rules! on_the_ascend_stand_in {
    ($($test:tt)*) => { on! { ascend; $($test)* } };
}

macro_rules! on_gpus {
    ($($test:tt)*) => { on! { cuda, hardware; $($test)* } };
}

#[expect(unsafe_code)]
mod aiv;
mod cases;
mod failures;
#[expect(unsafe_code)]
mod kernels;
mod preemption;
mod results;
mod support;
