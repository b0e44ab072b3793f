"""Puts an engine through one ordinary accident and prints what it did, a JSON line per step.

A step that never returns is printed as a hang once --patience has run out.
"""

import ctypes
import json
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import NoReturn, TextIO

import numpy as np
from kv_peers import Options, Plan, Side, Target, claim_stdout, common_arguments

SENT, REUSED = 0xAAAAAAAAAAAAAAAA, 0xBBBBBBBBBBBBBBBB
TIMEOUT = 5  # The shortest that Mooncake accepts.
ADDR_NO_RANDOMIZE = 0x0040000


class WatchedSide(Side):
    def blocks_landed(self) -> int:
        last_words = (self.layout.offsets("dst") + self.layout.lengths) // 8 - 1
        return int(np.count_nonzero(self.buffer.words[last_words]))

    def deregister_once_started(self) -> int:
        while not self.blocks_landed():
            time.sleep(0.001)
        self.deregister()
        return self.blocks_landed()

    def bytes_changed_past_end(self) -> int:
        return int(np.count_nonzero(self.buffer.guard))


class Trial:
    def __init__(self, options: Options, out: TextIO) -> None:
        self.options, self.out = options, out
        self.me = WatchedSide("initiator", options, "r1")
        # A Mooncake target takes two ports; with no others to pick, a restart reuses them.
        os.environ.update(MC_MIN_RPC_PORT="18000", MC_MAX_RPC_PORT="18001")
        self.target = Target(options, "r1", WatchedSide)
        self.peer = self.me.peer
        self.card, self.base = self.target.describe()
        self.peer.connect(self.card)
        self.plan = self.me.plan("write", self.base)
        self.me.set(SENT)
        self.peer.transfer(self.plan)
        self.route = self.me.route()
        self.target.set(0)

    def say(self, step: str, **facts: object) -> None:
        row = {key: getattr(self.options, key) for key in ("peer", "transport", "fault")}
        print(json.dumps({**row, **self.route, "step": step, **facts}), file=self.out)

    def finish(self) -> NoReturn:
        self.target.process.kill()
        self.target.process.join()
        os._exit(0)

    def attempt(self, step: str, action: Callable[[], None]) -> None:
        def give_up() -> None:
            self.say(step, outcome="hang", seconds=self.options.patience)
            self.finish()

        watchdog = threading.Timer(self.options.patience, give_up)
        watchdog.start()
        self.since = time.monotonic()
        try:
            action()
            outcome = "success"
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"
        seconds = round(time.monotonic() - self.since, 4)
        watchdog.cancel()
        self.say(step, outcome=outcome, seconds=seconds, target_exit=self.target.process.exitcode)

    def signal(self, number: int) -> None:
        assert self.target.process.pid is not None
        os.kill(self.target.process.pid, number)
        self.since = time.monotonic()
        if number == signal.SIGKILL:
            self.target.process.join()  # An unreaped process can pass for a live one.

    def write(self, timeout: float | None = None) -> None:
        self.peer.transfer(self.plan, timeout)

    def write_one(self, local: int, remote: int, length: int) -> None:
        piece = self.me.base + local, self.base + remote, length
        columns = (np.array([n], dtype=np.uint64) for n in piece)
        self.peer.transfer(self.peer.prepare("write", *columns))

    def signal_while_writing(self, number: int) -> None:
        timer = threading.Timer(0.02, self.signal, [number])
        timer.start()
        try:
            while timer.is_alive():
                self.write()
            self.write()
        finally:
            timer.join()

    def kill(self) -> None:
        self.attempt("in flight", lambda: self.signal_while_writing(signal.SIGKILL))
        self.attempt("next write", self.write)

    def stop(self) -> None:
        self.attempt("in flight", lambda: self.signal_while_writing(signal.SIGSTOP))
        self.signal(signal.SIGCONT)
        time.sleep(1)
        self.attempt("after SIGCONT", self.write)

    def restart(self) -> None:
        start, card, base = time.monotonic(), None, None
        while time.monotonic() - start < 80:
            self.target.process.kill()
            self.target.process.join()
            self.target = Target(self.options, "r1", WatchedSide)
            try:
                card, base = self.target.describe()
            except (EOFError, ConnectionError):  # The old ports are not free yet.
                time.sleep(5)
                continue
            if self.options.peer == "nixl" or card == self.card:
                break
        self.say("waited for the old address", seconds=round(time.monotonic() - start, 1))
        self.say("restarted", same_card=card == self.card, same_buffer=base == self.base)
        for step in ("old descriptors", "old descriptors again"):
            self.attempt(step, self.write)
            self.say(step, bytes_in_new_process=self.target.count(SENT))

        def reconnect() -> None:
            if card is None or base is None:
                raise RuntimeError("the target never came back")
            self.peer.disconnect()
            self.peer.connect(card)
            self.peer.transfer(self.me.plan("write", base))

        self.attempt("reconnect", reconnect)

    def range(self) -> None:
        edge = self.me.buffer.size - 2048
        self.attempt("remote overrun", lambda: self.write_one(0, edge, 4096))
        self.say("remote overrun", bytes_changed=self.target.bytes_changed_past_end())
        self.attempt("local overrun", lambda: self.write_one(edge, 0, 4096))
        self.say("both overruns", bytes_landed=self.target.count(SENT))
        self.attempt("next write", self.write)

    def zero(self) -> None:
        self.attempt("zero length", lambda: self.write_one(0, 0, 0))
        self.attempt("next write", self.write)

    def deregister(self) -> None:
        self.target.pipe.send(("deregister_once_started", ()))
        self.attempt("in flight", self.write)
        before = self.target.pipe.recv()
        self.say("in flight", blocks_landed_after_deregister=self.target.blocks_landed() - before)
        self.target.set(0)
        self.attempt("next write", self.write)
        self.say("next write", bytes_landed=self.target.count(SENT))

    def time_out_then_reuse(self, plan: Plan) -> None:
        self.signal(signal.SIGSTOP)
        time.sleep(0.1)
        self.attempt("target stopped", lambda: self.peer.transfer(plan, TIMEOUT))
        self.me.set(REUSED)
        self.signal(signal.SIGCONT)
        time.sleep(2)
        # Any later use of the engine also advances the abandoned request.
        last = self.me.buffer.size - 8
        self.attempt("8-byte write", lambda: self.write_one(last, last, 8))
        time.sleep(1)

    def late_write(self) -> None:
        self.time_out_then_reuse(self.plan)
        # The 8-byte write carries the new contents on purpose.
        late = max(self.target.count(REUSED) - 8, 0)
        self.say("target", old_bytes=self.target.count(SENT), late_bytes=late)

    def late_read(self) -> None:
        self.target.set(SENT)
        self.time_out_then_reuse(self.me.plan("read", self.base))
        self.say("initiator", late_bytes=self.me.count(SENT))


FAULTS = ["kill", "stop", "restart", "range", "zero", "deregister", "late_write", "late_read"]


def main() -> None:
    parser = common_arguments(__doc__)
    parser.add_argument("--fault", choices=FAULTS, required=True)
    parser.add_argument("--patience", type=float, default=45)
    options = parser.parse_args()
    out = claim_stdout()
    if options.fault.startswith("late"):
        os.environ.setdefault("MC_TRANSFER_TIMEOUT", str(TIMEOUT))
    if options.fault == "restart":
        # Makes the new target come back with the buffer address of the old one.
        ctypes.CDLL(None).personality(ADDR_NO_RANDOMIZE)
    trial = Trial(options, out)
    getattr(trial, options.fault)()
    trial.finish()


if __name__ == "__main__":
    main()
