//! Loading and launching kernels.

use xlane_device::accelerator::EngineKind;

use super::*;

fn kernel(rig: &Rig, name: &str) -> Function {
    load_kernels(rig.accelerator()).unwrap().function(name).unwrap()
}

#[apply(on_the_stand_in!)]
fn a_launch_has_its_arguments_and_outlives_its_module() {
    let rig = Rig::open(npu(1));
    let (out, stream, mut config) = (rig.upload(&[0; 8]), rig.stream(), LaunchConfig::new(24));
    (config.all_cores_at_once, config.engine) = (true, Some(EngineKind::Vector));
    config.timeout = Some(Duration::from_secs(60));
    set(Control::Stall(Stall::Abortable));
    stream.push(launch(&kernel(&rig, "count_blocks"), &config, &[&out], &[]).unwrap());
    set(Control::Stall(Stall::Off));
    stream.run(launch(&kernel(&rig, "noop"), &LaunchConfig::new(1), &[], &[]).unwrap()).unwrap();
    assert_eq!(rig.read(&out), 24_u64.to_le_bytes());
}

#[apply(on_the_stand_in!)]
fn a_function_runs_only_on_the_device_that_loaded_it() {
    let (here, there) = (Rig::open(npu(0)), Rig::open(npu(1)));
    let command = launch(&kernel(&there, "noop"), &LaunchConfig::new(1), &[], &[]).unwrap();
    let stream = here.stream();
    let Refused { error, value, .. } = stream.submit(command, patiently()).unwrap_err();
    fails(Err::<(), _>(error), ErrorKind::InvalidArgument, "which was loaded on ascend:1");
    let refused = Rig::open(DeviceId::HOST).stream().submit(value, patiently()).unwrap_err();
    assert_eq!(ACL.report().calls_to("aclrtLaunchKernelWithHostArgs"), 0);
    there.stream().run(refused.value).unwrap();
    stream.run(Flag::default().raise()).unwrap();
}

#[apply(on_the_stand_in!)]
fn a_launch_that_the_device_cannot_make_is_refused() {
    let rig = Rig::open(npu(0));
    let refuses = |change: fn(&mut LaunchConfig), kind, words| {
        let mut config = LaunchConfig::new(1);
        change(&mut config);
        fails(launch(&kernel(&rig, "noop"), &config, &[], &[]), kind, words);
    };
    refuses(|it| it.blocks = 0, ErrorKind::InvalidArgument, "at least one block");
    refuses(|it| it.threads_per_block = 32, ErrorKind::Unsupported, "1 thread, not 32");
    refuses(|it| it.timeout = Some(Duration::ZERO), ErrorKind::InvalidArgument, "cannot be zero");
    let past_the_limit = |change, words| refuses(change, ErrorKind::LimitExceeded, words);
    past_the_limit(|it| it.timeout = Some(Duration::from_secs(64)), "past the limit of 63.5s");
    past_the_limit(|it| it.timeout = Some(Duration::MAX), "18446744073709551615 microseconds");
}

#[apply(on_the_stand_in!)]
fn a_bad_image_or_name_is_an_error() {
    let rig = Rig::open(npu(0));
    let (device, invalid) = (rig.accelerator(), ErrorKind::InvalidArgument);
    let module = load_kernels(device).unwrap();
    fails(device.load_module([]), invalid, "empty");
    fails(module.function("no\0op"), invalid, "not the name of a kernel");
    fails(device.load_module(*b"not an ELF object"), invalid, "107000");
    fails(module.function("absent"), invalid, "cannot find kernel \"absent\"");
}

#[apply(on_the_stand_in!)]
fn a_kernel_that_traps_times_out_or_is_aborted_lets_go() {
    let rig = Rig::open(npu(0));
    let (flag, mut config) = (rig.upload(&[0; 8]), LaunchConfig::new(1));
    let trap = launch(&kernel(&rig, "trap"), &config, &[&flag], &[]).unwrap();
    fails(rig.stream().run(trap), ErrorKind::Device, "EXCEPTION");

    let (stream, spin) = (rig.stream(), kernel(&rig, "spin"));
    let spinning = stream.push(launch(&spin, &config, &[&flag], &[]).unwrap());
    fails(stream.wait(spinning, briefly()), ErrorKind::Timeout, "pending");
    stream.abort(patiently()).unwrap();

    config.timeout = Some(Duration::from_nanos(1));
    let timed = launch(&spin, &config, &[&flag], &[]).unwrap();
    fails(rig.stream().run(timed), ErrorKind::Device, "TIMEOUT");
    assert_eq!(Arc::strong_count(&flag), 1);
}
