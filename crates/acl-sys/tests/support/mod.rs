//! Builds small libraries that export the names of ACL and of HIXL.

use std::path::Path;
use std::process::Command;

use acl_sys::{hixl, signature};

/// The functions that may be called. The others are only there to be found.
const BODIES: &str = "
#include <stddef.h>
#include <stdint.h>
#include <string.h>

int aclrtGetDeviceCount(uint32_t *count) { *count = 3; return 0; }
int aclrtGetVersion(int32_t *a, int32_t *b, int32_t *c) { *a = 1; *b = 17; *c = 2; return 0; }
int aclrtStreamQuery(void *stream, int *status) { *status = 12345; return 0; }
int aclrtCreateEventWithFlag(void **event, uint32_t flag) { return flag; }
int aclrtMemcpy(void *to, size_t max, const void *from, size_t n, int kind) { \
    if (n > max) return 107000; memcpy(to, from, n); return kind; }
";

/// Writes a library to `path` that has every function but those `missing`.
pub(crate) fn build_library(path: &Path, missing: &[&str]) {
    let defines = |code: &str, name: &str| code.contains(&format!(" {name}("));
    let names = signature::NAMES.iter().chain(hixl::signature::NAMES);
    let rest = names.filter(|name| !defines(BODIES, name));
    let lines =
        BODIES.lines().map(String::from).chain(rest.map(|name| format!("void {name}() {{}}")));
    let kept: Vec<_> =
        lines.filter(|line| !missing.iter().any(|name| defines(line, name))).collect();

    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let source = path.with_extension("c");
    std::fs::write(&source, kept.join("\n")).unwrap();
    let built = Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(path).arg(source).status();
    assert!(built.expect("`cc` links Rust, so it is there").success());
}
