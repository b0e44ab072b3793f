//! The registry, over a driver.

use std::sync::Barrier;
use std::thread;

use aiv_launch::{Bundle, EngineKind, Kernel, LaunchConfig, Object, Registry};

use crate::support::*;

fn noop(registry: &Registry, device: &dyn Device, name: &str) -> Result<Kernel> {
    let objects = [KernelObject::new(&["noop"]).build(), b".version 7.0\n.entry noop() {}".into()];
    let bundle = Bundle::new(objects.map(|bytes| Object::parse(&bytes).unwrap()))?;
    // SAFETY: nothing is loaded on the host.
    unsafe { registry.kernel(device, &bundle, name) }
}

fn run(
    device: &dyn Device,
    kernel: &Kernel,
    config: &LaunchConfig,
    arguments: &[u8],
) -> Result<()> {
    // SAFETY: these kernels touch no memory.
    let launch = unsafe { kernel.launch(config, arguments, Vec::new()) }?;
    let stream = device.create_stream(Priority::Bulk)?;
    stream.wait(stream.submit(launch, patiently())?, patiently())
}

/// The driver's function that loads an object.
fn load_call(target: &Target) -> &'static str {
    if target.id.backend == "ascend" { "aclrtBinaryLoad" } else { "cuModuleLoadDataEx" }
}

#[apply(on_the_stand_ins!)]
fn an_object_is_loaded_once_for_each_device_and_unloaded_with_the_registry(target: &Target) {
    target.isolated(|| {
        let loads_and_modules = || {
            let report = target.face.unwrap().report();
            (report.calls_to(load_call(target)), report.live.get("module").copied())
        };
        let devices =
            [0, 1].map(|ordinal| open(DeviceId::new(target.id.backend, ordinal)).unwrap());
        let (registry, start) = (Registry::new(), Barrier::new(8));
        fails(noop(&registry, &*devices[0], "nop"), ErrorKind::NotFound, "only noop");
        assert_eq!(loads_and_modules(), (0, None));
        thread::scope(|scope| {
            for device in devices.iter().cycle().take(8) {
                scope.spawn(|| {
                    start.wait();
                    let kernel = noop(&registry, &**device, "noop").unwrap();
                    run(&**device, &kernel, &LaunchConfig::new(1), &[]).unwrap();
                });
            }
        });
        assert_eq!(loads_and_modules(), (2, Some(2)));
        drop(registry);
        assert_eq!(loads_and_modules(), (2, None));
    });
}

#[apply(on_the_stand_ins!)]
fn a_failed_load_keeps_the_drivers_error_and_can_be_retried(target: &Target) {
    target.isolated(|| {
        let (device, registry, load) =
            (open(target.id).unwrap(), Registry::new(), load_call(target));
        target.face.unwrap().set(Control::FailCallTo(load.into(), 1));
        let error = noop(&registry, &*device, "noop").unwrap_err();
        assert!(error.driver_code().is_some() && error.to_string().contains(load), "{error:?}");
        assert_eq!(registry.loaded(), 0);
        run(&*device, &noop(&registry, &*device, "noop").unwrap(), &LaunchConfig::new(1), &[])
            .unwrap();
    });
}

#[apply(on_the_ascend_stand_in!)]
fn a_kernel_is_not_launched_on_the_wrong_engine(target: &Target) {
    target.isolated(|| {
        let (device, mut config) = (open(target.id).unwrap(), LaunchConfig::new(1));
        let kernel = noop(&Registry::new(), &*device, "noop").unwrap();
        config.engine = Some(EngineKind::Cube);
        fails(
            run(&*device, &kernel, &config, &[]),
            ErrorKind::InvalidArgument,
            "for the vector cores",
        );
    });
}

#[apply(on_gpus!)]
fn the_built_in_kernels_run(target: &Target) {
    if target.id.backend != "cuda" {
        return skip("this device has no built-in kernels").unwrap_or_default();
    }
    target.isolated(|| {
        let (device, registry, config) =
            (open(target.id).unwrap(), Registry::new(), LaunchConfig::new(2));
        let [noop, busy] = ["noop", "busy"].map(|name| registry.built_in(&*device, name).unwrap());
        run(&*device, &noop, &config, &[]).unwrap();
        fails(run(&*device, &busy, &config, &[]), ErrorKind::InvalidArgument, "takes 8 bytes");
        if target.face.is_none() {
            let start = std::time::Instant::now();
            run(&*device, &busy, &config, &50_000_u64.to_le_bytes()).unwrap();
            assert!(start.elapsed() >= Duration::from_millis(45));
        }
    });
}
