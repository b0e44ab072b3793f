"""The vLLM connector's logic, on real engines, with a stand-in for vLLM."""

from __future__ import annotations

import re
import socket
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Callable

import pytest
from vllm_stand_in import Instance, Request, Shape, run

from xlane import StaleError

PROMPT = list(range(100, 114))
SHAPE = Shape()
Start = Callable[..., Instance]


@pytest.fixture
def start() -> Iterator[Start]:
    instances: list[Instance] = []

    def start(shape: Shape = SHAPE, **options: Any) -> Instance:
        # No lease expires within `run`'s deadline, so one that ends was released.
        options = {"kv_lease_duration": 600, "timeout": 600, **options}
        instances.append(Instance(shape, seed=len(instances), **options))
        return instances[-1]

    yield start
    for instance in instances:
        instance.close()


def hand_over(prefill: Instance, decode: Instance, name: str = "a", cached: int = 0) -> Request:
    request = decode.receive(name, PROMPT, prefill.prefill(name, PROMPT))
    assert decode.admit(request, cached) == len(PROMPT) - cached
    run(prefill, decode)
    return request


def refused_pulls(decode: Instance, prefill: Instance) -> int:
    cluster, peer = decode.workers[0]._cluster, prefill.workers[0].endpoint.id
    is_linked = any(link.peer == peer for link in cluster.links())
    return cluster.stats(peer)["pull"].errors if is_linked else 0


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("memory", ["LBHNC", "LBNHC", "LHBNC", "BLHNC", "BLNHC", "BHLNC"])
def test_every_layout_of_one_allocation_is_moved_in_place(
    start: Start, memory: str, transport: str
) -> None:
    prefill, decode = (start(Shape(memory=memory), transport=transport) for _ in range(2))
    assert decode.has_cache_of(hand_over(prefill, decode))
    assert not decode.failed


@pytest.mark.parametrize("heads", [4, 1])
@pytest.mark.parametrize(("sending", "receiving"), [(2, 2), (1, 4), (4, 1), (8, 2), (2, 8)])
def test_each_rank_gets_its_heads_and_every_lease_ends(
    start: Start, heads: int, sending: int, receiving: int
) -> None:
    prefill, decode = (start(Shape(heads=heads, ranks=ranks)) for ranks in (sending, receiving))
    assert decode.has_cache_of(hand_over(prefill, decode))


@pytest.mark.parametrize("split", [1, 2])
def test_a_cached_prefix_is_left_alone(start: Start, split: int) -> None:
    prefill, decode = start(Shape(split=split)), start(Shape(split=split))
    assert decode.has_cache_of(hand_over(prefill, decode, cached=8), cached=8)


def test_a_full_prefix_hit_releases_the_lease(start: Start) -> None:
    prefill, decode = start(), start()
    request = decode.receive("a", PROMPT[:13], prefill.prefill("a", PROMPT[:13]))
    assert decode.admit(request, cached=12) == 0
    run(prefill, decode)
    assert decode.has_cache_of(request, cached=13)


def test_a_ticket_may_overtake_its_offer(start: Start) -> None:
    prefill, decode = start(), start()
    request = decode.receive("a", PROMPT, prefill.prefill("a", PROMPT))
    decode.admit(request)
    run(decode, until=lambda: refused_pulls(decode, prefill))
    run(prefill, decode)
    assert decode.has_cache_of(request)


def test_a_release_may_overtake_its_offer(start: Start) -> None:
    prefill, decode = start(), start()
    decode.abort(decode.receive("a", PROMPT, prefill.prefill("a", PROMPT)))
    cluster, peer = decode.workers[0]._cluster, prefill.workers[0].endpoint.id
    run(
        decode,
        until=lambda: (
            any(link.peer for link in cluster.links()) and cluster.stats(peer)["check"].errors
        ),
    )
    run(prefill, decode)


def test_an_offer_that_never_comes_fails_the_load(start: Start) -> None:
    prefill, decode = start(), start(timeout=0.2)
    request = decode.receive("a", PROMPT, prefill.prefill("a", PROMPT))
    decode.admit(request)
    run(decode)
    assert decode.failed == {"a"}


def test_a_waiting_request_keeps_its_leases_with_no_step_taken(start: Start) -> None:
    prefill, decode = start(Shape(ranks=2), kv_lease_duration=2), start()
    request = decode.receive("a", PROMPT, prefill.prefill("a", PROMPT))
    decode.step()
    prefill.step()
    time.sleep(3)
    decode.admit(request)
    run(prefill, decode)
    assert decode.has_cache_of(request)


def test_a_lease_that_nobody_claims_expires_and_fails_a_late_load(
    start: Start, caplog: pytest.LogCaptureFixture
) -> None:
    prefill, decode = start(kv_lease_duration=0.05), start()
    params = prefill.prefill("a", PROMPT)
    run(prefill)
    assert "their lease has expired" in caplog.text

    request = decode.receive("a", PROMPT, params)
    decode.admit(request, cached=4)
    run(decode)
    assert (decode.failed, decode.failed_blocks) == ({"a"}, set(request.blocks[1:4]))
    assert decode.scheduler.loadable(request, 4) == 0


def test_each_worker_serves_metrics_until_it_closes(
    start: Start, caplog: pytest.LogCaptureFixture
) -> None:
    caplog.set_level("INFO", "vllm.xlane")
    prefill = start(Shape(ranks=2), metrics="127.0.0.1:0")
    ports = re.findall(r"metrics at http://127.0.0.1:(\d+)/metrics", caplog.text)
    assert len(set(ports)) == 2
    with socket.create_connection(("127.0.0.1", ports[1])) as caller:
        caller.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        assert b"\nxlane_leases{" in b"".join(iter(lambda: caller.recv(1 << 16), b""))
    prefill.close()
    for port in ports:
        socket.create_server(("127.0.0.1", int(port))).close()


def test_what_a_caller_supplies_cannot_forge_a_line_of_the_log(
    start: Start, caplog: pytest.LogCaptureFixture
) -> None:
    name, shown = 'a"\\\n\x1b[2J\u202e', r'a"\\n\u001b[2J\u202e'
    start().receive(name, PROMPT, {"do_remote_prefill": True})
    assert f"xlane loads nothing for {shown}: " in caplog.text
    assert str(StaleError(f"the prefill at {name}")) == f"the prefill at {shown}"


def test_samples_that_share_a_ticket_each_load_it(start: Start) -> None:
    prefill, decode = start(), start()
    params = prefill.prefill("a", PROMPT)
    first, second = (decode.receive(name, PROMPT, params) for name in "ab")
    decode.admit(first)
    run(prefill, decode, until=lambda: not decode.held)
    assert not decode.scheduler.has_plan()
    for cache in decode.caches:
        cache[...] = 0
    decode.admit(second)
    run(prefill, decode)
    assert decode.has_cache_of(second)


def test_an_abort_at_prefill_offers_nothing(start: Start) -> None:
    prefill = start()
    request = prefill.receive("a", PROMPT, {"do_remote_decode": True})
    prefill.admit(request)
    prefill.abort(request)
    assert not prefill.scheduler.has_plan()


@pytest.mark.parametrize("steps", range(4))
def test_an_abort_at_decode_frees_both_ends(start: Start, steps: int) -> None:
    prefill, decode = start(Shape(ranks=2)), start(Shape(ranks=4))
    request = decode.receive("a", PROMPT, prefill.prefill("a", PROMPT))
    prefill.step()
    if steps:
        decode.admit(request)
    for _ in range(steps):
        decode.step()
    decode.abort(request)
    run(prefill, decode)
    assert not decode.failed


def test_a_silent_prefill_holds_up_no_step_no_other_load_and_no_abort(start: Start) -> None:
    prefill, decode = start(), start()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        params = start().prefill("a", PROMPT)
        params["xlane"]["workers"][0][0] = f"127.0.0.1:{silent.getsockname()[1]}"
        stalled = decode.receive("a", PROMPT, params)
        request = decode.receive("b", PROMPT, prefill.prefill("b", PROMPT))
        decode.admit(stalled)
        decode.admit(request)
        run(prefill, decode, until=lambda: decode.held == {"a"} and not prefill.held)
        assert decode.has_cache_of(request)
        decode.abort(stalled)
        decode.step()
        assert not decode.held


def test_a_lost_link_is_made_again(start: Start) -> None:
    prefill, decode = start(), start()
    hand_over(prefill, decode)
    decode.workers[0]._cluster.unlink(prefill.workers[0].endpoint.id, force=True)
    decode.caches[0][...] = 0
    assert decode.has_cache_of(hand_over(prefill, decode, "b"))


def test_a_restarted_prefill_fails_old_tickets_and_serves_new_ones(
    start: Start, caplog: pytest.LogCaptureFixture
) -> None:
    prefill, decode = start(), start()
    hand_over(prefill, decode)
    old = prefill.prefill("old", PROMPT)
    prefill.step()
    prefill.close()

    def load_old(name: str) -> None:
        decode.admit(decode.receive(name, PROMPT, old))
        run(decode)
        assert name in decode.failed

    load_old("while it is down")
    restarted = start(listen=prefill.workers[0].endpoint.address)
    load_old("once it is back")
    assert "has restarted since it computed this" in caplog.text
    decode.caches[0][...] = 0
    assert decode.has_cache_of(hand_over(restarted, decode, "new"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "other"}, "model is 'other' there and 'tiny' here"),
        (
            {"shape": replace(SHAPE, dtype="float32")},
            "cache dtype is 'float32' there and 'int32' here",
        ),
        ({"shape": replace(SHAPE, layers=4)}, "layers is 4 there and 3 here"),
        ({"shape": replace(SHAPE, heads=2)}, "KV heads is 2 there and 4 here"),
        ({"shape": replace(SHAPE, width=16)}, "elements per head and token is 16 there and 8 here"),
        ({"shape": replace(SHAPE, block_tokens=8)}, "block size is 8 there and 4 here"),
        ({"shape": replace(SHAPE, split=2)}, "kernel block size is 2 there and 4 here"),
    ],
)
def test_a_mismatched_prefill_is_refused_and_released(
    start: Start, caplog: pytest.LogCaptureFixture, change: dict[str, Any], message: str
) -> None:
    prefill, decode = start(**change), start()
    request = hand_over(prefill, decode)
    assert message in caplog.text
    assert decode.failed == {"a"}
    assert decode.has_cache_of(request, cached=len(PROMPT))


def test_a_ticket_for_another_prompt_loads_nothing(
    start: Start, caplog: pytest.LogCaptureFixture
) -> None:
    prefill, decode = start(), start()
    request = decode.receive("a", PROMPT[::-1], prefill.prefill("a", PROMPT))
    assert decode.admit(request) == 0
    assert "made for another prompt" in caplog.text
    run(prefill, decode)


def test_roles_are_kept(start: Start) -> None:
    assert start(sends=False).prefill("a", PROMPT) is None
    prefill, decode = start(), start(receives=False)
    assert decode.admit(decode.receive("a", PROMPT, prefill.prefill("a", PROMPT))) == 0
    run(prefill, decode)


def test_params_have_the_fields_that_proxies_know(start: Start) -> None:
    prefill = start(Shape(ranks=2))
    params = prefill.prefill("a", PROMPT)
    del params["xlane"]
    assert len(params.pop("remote_block_ids")[0]) == 4
    assert f"127.0.0.1:{params.pop('remote_port')}" == prefill.workers[0].endpoint.address
    assert params == {
        "do_remote_prefill": True,
        "do_remote_decode": False,
        "remote_engine_id": "engine",
        "remote_request_id": "a",
        "remote_host": "127.0.0.1",
        "tp_size": 2,
    }


@pytest.mark.parametrize("name", ["version", "workers", "serial", "prompt", "seconds", None])
def test_broken_params_load_nothing_and_say_why(
    start: Start, caplog: pytest.LogCaptureFixture, name: str | None
) -> None:
    good, decode = start().prefill("a", PROMPT), start()
    junk: list[Any] = [
        None,
        -1,
        float("nan"),
        "",
        "\ud800",
        "x" * 99,
        [],
        [[]],
        [["a", -1]],
        [[1, "a"]],
        [["a", 1, 2]],
    ]
    for value in junk:
        caplog.clear()
        params = {**good, "xlane": {**good["xlane"], name: value} if name else value}
        assert decode.scheduler.loadable(decode.receive("a", PROMPT, params), 0) == 0
        assert (name or "no 'xlane' object") in caplog.text
    assert not decode.scheduler.has_plan()
