//! The `xlane` executable.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    xlane::run(Vec::new(), env::args_os().skip(1)).into()
}
