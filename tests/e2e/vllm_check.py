"""Checks XlaneConnector between a real prefill and a real decode, against a single instance.

`cargo xtask e2e vllm` runs it in a network namespace, as vLLM listens on every interface. This
script plays the proxy, so that it can break in between the two halves of a request.
"""

import argparse
import contextlib
import json
import random
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_server import BLOCK_TOKENS, BLOCKS, Call, Server, wait_until

LEASE_SECONDS = 8
SAMPLING = {
    "max_tokens": 16,
    "temperature": 0,
    "ignore_eos": True,
    "logprobs": 5,
    "return_tokens_as_token_ids": True,
}
FOR_PREFILL = {
    "do_remote_decode": True,
    "do_remote_prefill": False,
    "remote_engine_id": None,
    "remote_block_ids": None,
    "remote_host": None,
    "remote_port": None,
}
"""What vLLM's proxies add to the first half."""

seeded = random.Random(5)


def new_prompt(tokens: int = 150) -> list[int]:
    """It shares no block with any other, so no prefix cache can stand in for a transfer."""
    return [seeded.randrange(1000, 20_000) for _ in range(tokens)]


@dataclass(frozen=True)
class Sources:
    """Where decode has had its prompts' tokens from, by vLLM's own count."""

    computed: int = 0
    cached: int = 0
    loaded: int = 0


class Deployment:
    def __init__(self, logs: Path, stack: contextlib.ExitStack) -> None:
        self._logs = logs
        self._stack = stack
        self.single = self._start("single", 8000, {})
        # With one request at a time, it is easy to make another wait.
        self.start_decode("decode", {"max-num-seqs": 1} | connector("kv_consumer"))
        self.start_prefill("prefill", {})
        self.single.wait_until_up()
        self.decode.wait_until_up()
        self.free_at_start = self.free_blocks()
        assert self.free_at_start == (BLOCKS - 1, BLOCKS - 1), self.free_at_start

    def start_decode(self, name: str, options: dict[str, Any]) -> None:
        self.decode = self._start(name, 8200, options)

    def start_prefill(self, name: str, options: dict[str, Any]) -> None:
        """Each takes the addresses of the one before."""
        self.prefill = self._start(
            name, 8100, options | connector("kv_producer", listen="127.0.0.1:7100")
        )
        self.prefill.wait_until_up()

    def first_half(self, prompt: list[int]) -> Any:
        call = self.prefill.send(prompt=prompt, max_tokens=1, kv_transfer_params=FOR_PREFILL)
        params = call.answer()["kv_transfer_params"]
        wait_until("prefill holds the blocks", lambda: self.prefill.free_blocks() < BLOCKS - 1)
        return params

    def second_half(self, prompt: list[int], params: Any, **changes: Any) -> Call:
        return self.decode.send(prompt=prompt, kv_transfer_params=params, **SAMPLING | changes)

    def compare(self, prompt: list[int], answer: Any, tolerance: float = 1e-3) -> float:
        """Equal tokens prove little, so the five likeliest at each step must also be as likely."""
        reference = self.single.send(prompt=prompt, **SAMPLING).answer()["choices"][0]["logprobs"]
        gaps = []
        for choice in answer["choices"]:
            ours = choice["logprobs"]
            assert ours["tokens"] == reference["tokens"], (ours["tokens"], reference["tokens"])
            for steps in zip(ours["top_logprobs"], reference["top_logprobs"], strict=True):
                gaps += [
                    abs(a - b)
                    for a, b in zip(*(sorted(step.values()) for step in steps), strict=True)
                ]
        assert max(gaps) <= tolerance, f"log-probabilities differ by {max(gaps)}"
        return float(max(gaps))

    @contextlib.contextmanager
    def expecting(self, expected: Sources) -> Iterator[None]:
        before = self._sources()
        yield
        found = Sources(
            *(after - earlier for after, earlier in zip(self._sources(), before, strict=True))
        )
        assert found == expected, f"{found}, not {expected}"

    @contextlib.contextmanager
    def decode_is_busy(self) -> Iterator[None]:
        call = self.decode.send(prompt=new_prompt(1), max_tokens=2000, ignore_eos=True)
        before = self.decode.metric("generation_tokens_total")
        wait_until(
            "decode is busy", lambda: self.decode.metric("generation_tokens_total") > before + 1
        )
        yield
        call.abort()

    def queue(self, prompt: list[int]) -> Call:
        call = self.second_half(prompt, self.first_half(prompt))
        wait_until("the request waits", lambda: self.decode.metric("num_requests_waiting") == 1)
        return call

    def stall_a_load(self, prompt: list[int]) -> tuple[Call, Any]:
        params = self.first_half(prompt)
        self.prefill.signal(signal.SIGSTOP)
        call = self.second_half(prompt, params)
        wait_until("decode awaits the blocks", lambda: self.decode.free_blocks() < BLOCKS - 1)
        return call, params

    def free_blocks(self) -> tuple[int, int]:
        return self.prefill.free_blocks(), self.decode.free_blocks()

    def expired_leases(self) -> int:
        return len(self.prefill.logged("their lease has expired"))

    def _sources(self) -> list[int]:
        labels = "local_compute", "local_cache_hit", "external_kv_transfer"
        return [int(self.decode.metric("prompt_tokens_by_source_total", label)) for label in labels]

    def _start(self, name: str, port: int, options: dict[str, Any]) -> Server:
        server = Server(self._logs / f"{name}.log", port, options)
        self._stack.callback(server.kill)
        return server


def connector(role: str, on_failure: str = "recompute", **settings: Any) -> dict[str, str]:
    config = {
        "kv_connector": "XlaneConnector",
        "kv_connector_module_path": "xlane.vllm",
        "kv_role": role,
        "kv_load_failure_policy": on_failure,
        "kv_connector_extra_config": {"kv_lease_duration": LEASE_SECONDS, **settings},
    }
    return {"kv-transfer-config": json.dumps(config)}


def decode_loads_the_prompt_and_equals_a_single_instance(run: Deployment) -> str:
    gaps = []
    for tokens in 7, 2 * BLOCK_TOKENS, 150:
        prompt = new_prompt(tokens)
        with run.expecting(Sources(loaded=tokens)):
            answer = run.second_half(prompt, run.first_half(prompt)).answer()
        gaps.append(run.compare(prompt, answer))
    return f"every token was loaded; log-probabilities differ by at most {max(gaps):.1g}"


def it_is_bit_equal_where_both_batch_alike(run: Deployment) -> None:
    # With all but one token in its prefix cache, the single instance takes the steps of decode.
    prompt = new_prompt(4 * BLOCK_TOKENS + 1)
    run.single.send(prompt=prompt, max_tokens=1).answer()
    with run.expecting(Sources(loaded=len(prompt))):
        answer = run.second_half(prompt, run.first_half(prompt)).answer()
    run.compare(prompt, answer, tolerance=0)


def the_cache_is_pooled(run: Deployment) -> None:
    (line,) = run.decode.logged("first load")
    assert "'pooled'" in line, line


def a_cached_prefix_is_not_loaded(run: Deployment) -> None:
    prefix = new_prompt(2 * BLOCK_TOKENS)
    run.decode.send(prompt=prefix, max_tokens=1).answer()
    for rest, expected in (
        (40, Sources(cached=len(prefix), loaded=40)),
        (1, Sources(cached=len(prefix), computed=1)),
    ):
        prompt = prefix + new_prompt(rest)
        with run.expecting(expected):
            answer = run.second_half(prompt, run.first_half(prompt)).answer()
        run.compare(prompt, answer)


def many_requests_and_samples_at_once(run: Deployment) -> None:
    # Their leases share the prefix's blocks at prefill, and the samples of each share a ticket.
    prefix = new_prompt(BLOCK_TOKENS)
    prompts = [prefix + new_prompt(10) for _ in range(4)]
    computed = run.decode.metric("prompt_tokens_by_source_total", "local_compute")
    with run.decode_is_busy():
        greedy_twice = {"n": 2, "temperature": 1, "top_k": 1}
        calls = [run.second_half(each, run.first_half(each), **greedy_twice) for each in prompts]
        wait_until("all of them wait", lambda: run.decode.metric("num_requests_waiting") == 8)
    for prompt, call in zip(prompts, calls, strict=True):
        run.compare(prompt, call.answer())
    # The one token is that of the request which kept decode busy.
    assert run.decode.metric("prompt_tokens_by_source_total", "local_compute") == computed + 1


def a_ticket_for_another_prompt_loads_nothing(run: Deployment) -> None:
    prompt = new_prompt()
    with run.expecting(Sources(computed=len(prompt))):
        answer = run.second_half(prompt, run.first_half(new_prompt())).answer()
    run.compare(prompt, answer)


def a_waiting_request_keeps_its_lease(run: Deployment) -> None:
    prompt = new_prompt()
    with run.expecting(Sources(computed=1, loaded=len(prompt))):
        with run.decode_is_busy():
            call = run.queue(prompt)
            time.sleep(2 * LEASE_SECONDS)
            assert run.decode.metric("num_requests_waiting") == 1
        answer = call.answer()
    run.compare(prompt, answer)


def an_abort_at_prefill(run: Deployment) -> None:
    call = run.prefill.send(
        prompt=new_prompt(), max_tokens=1500, ignore_eos=True, kv_transfer_params=FOR_PREFILL
    )
    wait_until("prefill has begun", lambda: run.prefill.free_blocks() < BLOCKS - 1)
    call.abort()


def an_abort_in_the_queue_at_decode(run: Deployment) -> None:
    with run.decode_is_busy():
        run.queue(new_prompt()).abort()
        wait_until("prefill frees the blocks", lambda: run.prefill.free_blocks() == BLOCKS - 1)


def an_abort_during_a_load(run: Deployment) -> None:
    call, _ = run.stall_a_load(new_prompt())
    call.abort()
    wait_until("decode frees the blocks", lambda: run.decode.free_blocks() == BLOCKS - 1)
    run.prefill.signal(signal.SIGCONT)


def a_request_that_decode_rejects(run: Deployment) -> None:
    prompt = new_prompt()
    run.second_half(prompt, run.first_half(prompt), max_tokens=10**6).answer(status=400)


def a_request_that_comes_after_its_lease(run: Deployment) -> None:
    prompt = new_prompt()
    params = run.first_half(prompt)
    wait_until("the lease expires", run.expired_leases)
    with run.expecting(Sources(computed=len(prompt))):
        answer = run.second_half(prompt, params).answer()
    run.compare(prompt, answer)


def a_prefill_killed_during_a_load_and_restarted(run: Deployment) -> None:
    prompt, orphan, later = new_prompt(), new_prompt(), new_prompt()
    from_first_life = run.first_half(orphan)
    with run.expecting(Sources(computed=len(prompt))):
        call, _ = run.stall_a_load(prompt)
        run.prefill.kill()
        answer = call.answer()
    run.compare(prompt, answer)
    wait_until("decode frees the blocks", lambda: run.decode.free_blocks() == BLOCKS - 1)

    run.start_prefill("restarted-prefill", {})
    with run.expecting(Sources(loaded=len(later))):
        answer = run.second_half(later, run.first_half(later)).answer()
    run.compare(later, answer)
    with run.expecting(Sources(computed=len(orphan))):
        answer = run.second_half(orphan, from_first_life).answer()
    run.compare(orphan, answer)
    assert run.decode.logged("has restarted since")


def a_prefill_of_three_ranks(run: Deployment) -> None:
    run.prefill.kill()
    run.start_prefill("sharded-prefill", {"tensor-parallel-size": 3})
    prompt = new_prompt()
    with run.expecting(Sources(loaded=len(prompt))):
        answer = run.second_half(prompt, run.first_half(prompt)).answer()
    run.compare(prompt, answer)


def a_decode_of_three_ranks_over_tcp(run: Deployment) -> None:
    run.decode.kill()
    config = connector("kv_consumer", on_failure="fail", transport="tcp")
    run.start_decode("sharded-decode", {"tensor-parallel-size": 3} | config)
    run.decode.wait_until_up()
    prompt = new_prompt()
    with run.expecting(Sources(loaded=len(prompt))):
        answer = run.second_half(prompt, run.first_half(prompt)).answer()
    run.compare(prompt, answer)
    wait_until("each rank has logged", lambda: len(run.decode.logged("by the path 'tcp'")) == 3)


def a_prefill_of_another_dtype_is_refused(run: Deployment) -> None:
    run.prefill.kill()
    run.start_prefill("mismatched-prefill", {"dtype": "bfloat16"})
    prompt = new_prompt()
    # This decode has vLLM's default policy, and so does not recompute.
    run.second_half(prompt, run.first_half(prompt)).answer(status=500)
    message = "does not match: dtype is 'bfloat16' there and 'float32' here"
    wait_until("decode has logged why", lambda: run.decode.logged(message))


CHECKS = [
    decode_loads_the_prompt_and_equals_a_single_instance,
    it_is_bit_equal_where_both_batch_alike,
    the_cache_is_pooled,
    a_cached_prefix_is_not_loaded,
    many_requests_and_samples_at_once,
    a_ticket_for_another_prompt_loads_nothing,
    a_waiting_request_keeps_its_lease,
    an_abort_at_prefill,
    an_abort_in_the_queue_at_decode,
    an_abort_during_a_load,
    a_request_that_decode_rejects,
    a_request_that_comes_after_its_lease,
    a_prefill_killed_during_a_load_and_restarted,
    a_prefill_of_three_ranks,
    a_decode_of_three_ranks_over_tcp,
    a_prefill_of_another_dtype_is_refused,
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, help="a directory for the servers' logs")
    logs = parser.parse_args().logs
    logs.mkdir(parents=True, exist_ok=True)
    # The servers have process groups of their own, so they must be ended from here.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: sys.exit(1))

    print(f"starting vLLM, which logs to {logs}", flush=True)
    with contextlib.ExitStack() as stack:
        run = Deployment(logs, stack)
        for check in CHECKS:
            print(check.__name__.replace("_", " "), end=": ", flush=True)
            note = check(run)
            wait_until("all blocks are free", lambda: run.free_blocks() == run.free_at_start)
            # Expiry would free them too, and so hide a release that was never sent.
            expired = run.expired_leases()
            assert expired == (check is a_request_that_comes_after_its_lease), f"{expired} expired"
            prefill, decode = run.free_blocks()
            print(
                f"{note or 'ok'}; free blocks {prefill} and {decode}, as at the start", flush=True
            )


if __name__ == "__main__":
    main()
