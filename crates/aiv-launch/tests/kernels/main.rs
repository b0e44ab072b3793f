//! Bundles, and launches on the host. Launches on other devices are in the workspace's `tests/`.

mod bundles;
#[expect(unsafe_code)]
mod launches;
mod properties;
mod support;
