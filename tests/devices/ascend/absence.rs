//! A missing library, driver or device is an error that gives the cure.

use super::*;

/// Opening and the survey both say `words`, on one line.
#[track_caller]
fn explains(kind: ErrorKind, words: &[&str]) {
    let surveyed = survey().into_iter().find(|found| found.backend == "ascend").unwrap().devices;
    let [surveyed] = surveyed.try_into().unwrap();
    for error in [fails(open(npu(0)), kind, "cannot open ascend:0: "), fails(surveyed, kind, "")] {
        let message = error.to_string();
        assert!(
            words.iter().all(|it| message.contains(it)) && !message.contains('\n'),
            "{message}"
        );
    }
}

#[test]
fn a_missing_library_is_named() {
    let missing = Path::new("/nonexistent/libacl_rt.so");
    ASCEND.isolate_with(
        |child, _| _ = child.env(acl_sys::LIBRARY_VARIABLE, missing),
        |_| {
            let words =
                ["cannot load the Ascend runtime", "set XLANE_ACL_LIBRARY", "/nonexistent/"];
            explains(ErrorKind::Unsupported, &words);
        },
    );
}

/// The runtime links to the driver's library, so without it the runtime does not even load.
#[test]
fn a_library_that_lacks_its_driver_blames_the_driver() {
    ASCEND.isolate_with(
        |child, folder| {
            let driver = folder.join("libascend_hal.so");
            compile(&driver, "", &[]);
            load_instead(child, folder, "", &driver);
            fs::remove_file(driver).unwrap();
        },
        |_| explains(ErrorKind::Unsupported, &["driver is missing", "libascend_hal.so", "npu-smi"]),
    );
}

#[apply(on_the_stand_in!)]
fn a_stub_driver_is_told_from_a_missing_device() {
    set(Control::Driver(false));
    let words = ["driver is missing", "npu-smi", "set_env.sh", "aclInit", "500000"];
    explains(ErrorKind::Unsupported, &words);
    set(Control::Driver(true));
    set(Control::Devices(0));
    explains(ErrorKind::NotFound, &["no device", "/dev/davinci"]);
    set(Control::Devices(1));
    assert_eq!(open(npu(0)).unwrap().id(), npu(0));
}

#[apply(on_the_stand_in!)]
fn a_device_past_the_last_is_refused() {
    for ordinal in [2, 1 << 31, u32::MAX] {
        fails(open(npu(ordinal)), ErrorKind::NotFound, "the last Ascend device is ascend:1");
    }
    fails(open(DeviceId::new("tpu", 0)), ErrorKind::InvalidArgument, "use host, ascend:N");
}

#[test]
fn a_filter_on_the_devices_is_pointed_out() {
    ASCEND.isolate_with(
        |child, _| _ = child.env("ASCEND_RT_VISIBLE_DEVICES", "5, 4"),
        |_| explains(ErrorKind::NotFound, &["ASCEND_RT_VISIBLE_DEVICES is \"5, 4\"", "no spaces"]),
    );
}

#[apply(on_the_stand_in!)]
fn the_survey_describes_each_device() {
    let found = survey().into_iter().find(|found| found.backend == "ascend").unwrap().devices;
    let found = Vec::from_iter(found.into_iter().map(Result::unwrap));
    assert_eq!(Vec::from_iter(found.iter().map(|info| info.id)), [npu(0), npu(1)]);
    assert_eq!((&*found[1].name, found[1].memory), ("Ascend910B1", 64 << 30));
    assert!(found[1].runtime.starts_with("ACL 1.17.0 (/"), "{}", found[1].runtime);
}
