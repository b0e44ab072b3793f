//! Giving an engine device memory.

use super::*;

#[test]
fn memory_from_alloc_on_is_zeroed_even_when_it_has_been_used() {
    let node = free_node(Route::Pooled);
    for size in [1, 4 * KIB + 1, SIZE, SIZE] {
        node.provide(KV, FIRST, size, Access::READ).unwrap();
        assert_eq!(node.device_of(KV), node.open_device(Unit::First).unwrap());
        node.assert_has(Blank, &[Run::over(0..size)]);
        node.fill(Sent);
        node.close(KV);
    }
}

#[test]
fn alloc_on_the_host_makes_a_pool() {
    let on_host = || stocked(free_node(Route::Ring), Backing::Device(Unit::Host), SIZE);
    let pair = Pair::of(Route::Pooled, Op::Read, on_host(), on_host());
    assert_eq!(pair.source.device_of(KV), "host");
    pair.assert_works();
}

#[test]
fn alloc_on_refuses_what_alloc_does() {
    let node = node(Route::DeviceIpc);
    let alloc = |name, size| node.provide(name, FIRST, size, Access::READ);
    alloc(KV, 1).fails_with(ErrorKind::AlreadyExists);
    alloc("empty", 0).fails_with(ErrorKind::InvalidArgument);
    alloc("past the limit", limits::REGION_BYTES.max() + 1).fails_with(ErrorKind::LimitExceeded);
    alloc("too large", limits::REGION_BYTES.max()).fails_with(ErrorKind::OutOfMemory);
    node.close_engine();
    alloc("too late", 1).fails_with(ErrorKind::Disconnected);
}

fn register(node: &Node, made_by: Unit, registered_on: Unit) -> hixl_exec::Result<()> {
    node.provide(KV, Backing::CallersDevice { made_by, registered_on }, MIB, Access::READ)
}

#[track_caller]
fn assert_refused(node: &Node, made_by: Unit, registered_on: Unit) {
    let error = register(node, made_by, registered_on).fails_with(ErrorKind::InvalidArgument);
    for unit in [made_by, registered_on] {
        error.naming(node.open_device(unit).unwrap());
    }
}

#[test]
fn register_on_takes_only_what_that_device_made_or_pinned() {
    let node = free_node(Route::Pooled);
    assert_refused(&node, Unit::Host, Unit::First);
    assert_refused(&node, Unit::First, Unit::Host);
    for unit in [Unit::Host, Unit::First] {
        register(&node, unit, unit).unwrap();
        assert_eq!(node.device_of(KV), node.open_device(unit).unwrap());
        register(&node, unit, unit).fails_with(ErrorKind::AlreadyExists);
        node.close(KV);
    }
    node.close_engine();
    register(&node, Unit::First, Unit::First).fails_with(ErrorKind::Disconnected);
}

#[test]
fn register_on_refuses_the_memory_of_another_device() {
    let node = free_node(Route::Pooled);
    if has_second_device(&node) {
        assert_refused(&node, Unit::Second, Unit::First);
    }
}

#[test]
fn an_owner_can_use_a_slow_device_after_its_engine_has_closed() {
    if !has_stand_in() {
        return;
    }
    let node = node(Route::DeviceIpc);
    node.close_engine();
    node.steer(Control::CopyRate(4 * MIB));
    node.fill_range(Sent, 0..MIB);
    node.assert_has(Sent, &[Run::over(0..MIB)]);
}
