//! Breaking the rules for reservations and physical memory.

use crate::support::*;

const PAGE: usize = 2 << 20;

fn properties(id: u32) -> aclrtPhysicalMemProp {
    let r#type = aclrtMemLocationType::ACL_MEM_LOCATION_TYPE_DEVICE;
    let location = aclrtMemLocation { id, r#type };
    aclrtPhysicalMemProp { memAttr: aclrtMemAttr::ACL_HBM_MEM_HUGE, location, ..Default::default() }
}

#[test]
fn a_mapping_is_whole_and_is_undone_first() {
    on_device(|| {
        caught!(aclrtReserveMemAddress(&mut { NULL }, PAGE, PAGE, NULL, 1), "the alignment is");
        caught!(aclrtMallocPhysical(&mut { NULL }, 4096, &properties(0), 0), "not whole pages");
        let start = get!(aclrtReserveMemAddress(2 * PAGE, 0, NULL, 1));
        let physical = get!(aclrtMallocPhysical(2 * PAGE, &properties(0), 0));
        caught!(aclrtMapMem(start, PAGE, 0, physical, 0), "a whole handle");
        ok!(aclrtMapMem(start, 2 * PAGE, 0, physical, 0));
        caught!(aclrtFreePhysical(physical), "still mapped");
        caught!(aclrtReleaseMemAddress(start), "still mapped");
        ok!(aclrtUnmapMem(start));
        ok!(aclrtFreePhysical(physical));
        ok!(aclrtReleaseMemAddress(start));
    });
}

#[test]
fn a_reservation_takes_one_devices_memory() {
    on_device(|| {
        let start: Pointer = get!(aclrtReserveMemAddress(2 * PAGE, 0, NULL, 1));
        let [near, far] = [0, 1].map(|id| get!(aclrtMallocPhysical(PAGE, &properties(id), 0)));
        ok!(aclrtMapMem(start, PAGE, 0, near, 0));
        caught!(aclrtMapMem(start.wrapping_byte_add(PAGE), PAGE, 0, far, 0), "two devices");
        ok!(aclrtUnmapMem(start));
        ok!(aclrtFreePhysical(near));
        ok!(aclrtFreePhysical(far));
        ok!(aclrtReleaseMemAddress(start));
    });
}

#[test]
fn a_handle_is_exported_once_and_not_to_its_owner() {
    on_device(|| {
        let (physical, mut key) = (get!(aclrtMallocPhysical(PAGE, &properties(0), 0)), 0);
        let (kind, flags) = (aclrtMemHandleType::ACL_MEM_HANDLE_TYPE_NONE, VmmExportFlags::empty());
        ok!(aclrtMemExportToShareableHandle(physical, kind, flags, &mut key));
        caught!(aclrtMemExportToShareableHandle(physical, kind, flags, &mut 0), "only once");
        caught!(aclrtMemImportFromShareableHandle(key, 0, &mut { NULL }), "its own memory");
        ok!(aclrtFreePhysical(physical));
    });
}
