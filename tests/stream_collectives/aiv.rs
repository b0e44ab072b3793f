//! AllGather through an AIV kernel, which the stand-in plays.

use aiv_launch::{Bundle, EngineKind, Kernel, LaunchConfig, Object, Registry};

use crate::cases::Case;
use crate::support::*;

const NAME: &str = "HcclAllGatherAivKernel";
const CONTROL: u64 = 2 << 20;
const STAGING: u64 = 4096;

fn kernel(device: &dyn Device, argument_size: u32) -> Kernel {
    let mut object = Object::parse(&KernelObject::new(&[NAME]).build()).unwrap();
    object.declare_arguments(NAME, argument_size).unwrap();
    // SAFETY: nothing is loaded on the host.
    unsafe { Registry::new().kernel(device, &Bundle::from(object), NAME) }.unwrap()
}

fn install(collectives: &mut Collectives<'_>, kernel: Kernel, timeout: Duration) -> Result<()> {
    // SAFETY: the stand-in keeps to the protocol.
    unsafe { collectives.use_aiv_kernel(kernel, timeout) }
}

fn launches() -> u64 {
    ACL.report().calls_to("aclrtLaunchKernelWithHostArgs")
}

#[apply(on_the_ascend_stand_in!)]
fn every_dtype_is_gathered_in_chunks_that_fit(target: &Target) {
    use DType::*;
    for ranks in [1, 2, 4] {
        target.ranks(ranks, |member| {
            let (team, mut staging) = (member.heap.world(), member.malloc(CONTROL + STAGING));
            // It follows the staging, so a chunk that was too long would land in it.
            let arenas = [true, false].map(|is_symmetric| member.arena(1 << 20, is_symmetric));
            let (mut collectives, stream) = member.collectives(team, &mut staging);
            install(&mut collectives, kernel(&*member.device, 960), Duration::from_secs(60))
                .unwrap();
            let mut run = |call| submitted(&mut collectives, &*stream, call);
            for dtype in [I8, I32, F16, F32, BF16, U64, F8E4M3] {
                for (count, is_in_place, skew) in [(0, false, 0), (1501, false, 0), (1501, true, 1)]
                {
                    let (case, before) =
                        (Case::new(Collective::AllGather, dtype, count), launches());
                    let arena = &arenas[member.rank as usize % 2];
                    Case { is_in_place, skew, ..case }.check(team, arena, &mut run);
                    let chunks =
                        if ranks > 1 { (count * dtype.size()).div_ceil(STAGING) } else { 0 };
                    assert_eq!(launches() - before, chunks);
                }
                // The copy engines share the staging, and must keep off the control block.
                Case::new(Collective::AllToAll, dtype, 999).check(team, &arenas[1], &mut run);
            }
        });
    }
}

#[apply(on_the_ascend_stand_in!)]
fn a_kernel_that_could_not_work_is_refused_on_every_member(target: &Target) {
    target.ranks(2, |member| {
        let (mut small, mut staging) = (member.malloc(STAGING), member.malloc(CONTROL + STAGING));
        let (team, device, minute) =
            (member.heap.world(), &*member.device, Duration::from_secs(60));
        let (mut cramped, _) = member.collectives(team, &mut small);
        fails(
            install(&mut cramped, kernel(device, 960), minute),
            ErrorKind::InvalidArgument,
            "at least 2097408",
        );

        let (mut collectives, _) = member.collectives(team, &mut staging);
        let mut refuses = |kernel, timeout, kind, words| {
            fails(install(&mut collectives, kernel, timeout), kind, words)
        };
        let first_npu = open(DeviceId::new("ascend", 0)).unwrap();
        refuses(
            kernel(device, 952),
            minute,
            ErrorKind::InvalidArgument,
            "takes 952 bytes of arguments, not 960",
        );
        refuses(kernel(device, 960), 2 * minute, ErrorKind::LimitExceeded, "timeout");
        refuses(
            kernel(&*first_npu, 960),
            minute,
            ErrorKind::InvalidArgument,
            "rank 1: the kernel is loaded on",
        );
        install(&mut collectives, kernel(device, 960), minute).unwrap();

        let (arena, len) = (member.arena(64, false), 8 + u64::from(member.rank));
        let call = Call::all_gather(DType::U8, &arena.at(0, len), &arena.at(32, 2 * len));
        fails(collectives.run(call), ErrorKind::Mismatch, "9 x U8");
        assert_eq!(launches(), 0);
    });
}

#[apply(on_the_ascend_stand_in!)]
fn a_kernel_whose_partner_fails_times_out(target: &Target) {
    target.ranks(2, |member| {
        let (mut staging, arena) = (member.malloc(CONTROL + STAGING), member.arena(64, false));
        let (mut collectives, _) = member.collectives(member.heap.world(), &mut staging);
        install(&mut collectives, kernel(&*member.device, 960), Duration::from_millis(1)).unwrap();
        ACL.set(Control::FailTask(member.rank.into()));
        let ended =
            collectives.run(Call::all_gather(DType::U8, &arena.at(0, 8), &arena.at(32, 16)));
        fails(ended, ErrorKind::Device, ["TIMEOUT", "EXCEPTION"][member.rank as usize]);
    });
}

/// The tests above would prove little if it did not.
#[apply(on_the_ascend_stand_in!)]
fn the_stand_in_catches_a_wrong_launch(target: &Target) {
    target.isolated(|| {
        let device = open(target.id).unwrap();
        let memory = device.alloc(MemoryKind::Device, CONTROL + 64).unwrap();
        let (kernel, control, spare) =
            (kernel(&*device, 960), memory.address(), memory.address() + CONTROL);
        let mut image = vec![0; CONTROL as usize];
        image[..32]
            .copy_from_slice(&[spare, control, spare, control].map(u64::to_le_bytes).concat());
        // Rank 0 of 2 has shown tag 7 already.
        image[(40 << 10) + 2 * 32] = 7;
        let image: Arc<dyn Memory> = Arc::new(host::HostMemory::from_buffer(image));
        device.copy(&image, &memory, &[CopyRange { src: 0, dst: 0, len: CONTROL }]).unwrap();

        let catches = |dtype: u64, change: fn(&mut LaunchConfig), words: &str| {
            let (mut config, mut param) = (LaunchConfig::new(1), [0_u64; 120]);
            (config.all_cores_at_once, config.engine) = (true, Some(EngineKind::Vector));
            config.timeout = Some(Duration::from_secs(1));
            change(&mut config);
            param[36..40].copy_from_slice(&[control, spare, spare, 2 << 32]);
            (param[43], param[44], param[45], param[47]) = (8, dtype, 7 << 32, 8);
            let bytes = param.map(u64::to_le_bytes).concat();
            // SAFETY: the stand-in checks every address.
            let launch = unsafe { kernel.launch(&config, &bytes, vec![memory.clone()]) }.unwrap();
            let stream = device.create_stream(Priority::Bulk).unwrap();
            stream.wait(stream.submit(launch, patiently()).unwrap(), patiently()).unwrap_err();
            let violations = ACL.take_violations().concat();
            assert!(violations.contains(words), "{words:?} is not in {violations:?}");
        };
        catches(0, |it| it.all_cores_at_once = false, "scheduling mode");
        catches(0, |it| it.engine = None, "not AIV");
        catches(0, |it| it.timeout = None, "no timeout");
        catches(0, |it| it.blocks = 2, "one block");
        catches(11, |_| (), "ignores dtype 11");
        catches(0, |_| (), "tag 7 is in the slot already");
    });
}
