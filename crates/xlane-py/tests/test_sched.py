"""Processes that are scheduled by a real `xlane sched serve`."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import tempfile
import time
from subprocess import PIPE

import pytest

import xlane

LONG = 60.0
# The promise is one second. The rest is for a busy machine.
RESUMES_WITHIN = 3.0

CLIENT = """
import sys, time, xlane

socket, name, priority = sys.argv[1:]
queue = xlane.Queue(scheduler=xlane.Scheduler.machine(socket), name=name, priority=int(priority))
steps = 0

def step():
    global steps
    steps += 1
    time.sleep(0.002)
    queue.call(step)

queue.call(step)
for question in sys.stdin:
    print(repr(eval(question)), flush=True)
"""


def eventually(holds, within=LONG):
    deadline = time.monotonic() + within
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


class Client:
    """A process whose queue always has work."""

    def __init__(self, process):
        self.process = process

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return eval(self.process.stdout.readline())

    def runs(self, within=LONG):
        # One step may have been under way.
        before = self.ask("steps")
        eventually(lambda: self.ask("steps") > before + 1, within)

    def holds_back(self, other):
        eventually(lambda: other.ask("queue.suspended") and not self.ask("queue.suspended"))
        ours, theirs = self.ask("steps"), other.ask("steps")
        eventually(lambda: self.ask("steps") > ours + 15)
        assert other.ask("steps") <= theirs + 1


class Machine:
    def __init__(self, stack):
        self._stack = stack
        # pytest's own folders can be too deep for a socket's name.
        self.socket = f"{stack.enter_context(tempfile.TemporaryDirectory())}/sched.sock"

    def start(self, command, **streams):
        streams = {"stdin": PIPE, "stdout": PIPE, **streams}
        process = self._stack.enter_context(subprocess.Popen(command, text=True, **streams))
        self._stack.callback(process.kill)
        return process

    def command(self, words):
        return [sys.executable, "-m", "xlane", "sched", *words.split(), "--socket", self.socket]

    def serve(self):
        server = self.start(self.command("serve"))
        assert server.stdout.readline() == f"listening on {self.socket}\n"
        return server

    def client(self, name, priority):
        return Client(self.start([sys.executable, "-c", CLIENT, self.socket, name, str(priority)]))

    def run(self, words):
        command = self.command(words)
        return subprocess.run(command, capture_output=True, text=True, timeout=LONG, check=False)

    def says(self, words):
        ended = self.run(words)
        assert (ended.returncode, ended.stderr) == (0, "")
        return ended.stdout

    def refuses(self, words, code, cause):
        ended = self.run(words)
        assert (ended.returncode, ended.stdout, ended.stderr.count("\n")) == (code, "", 1), ended
        assert cause in ended.stderr

    def queues(self):
        rows = map(json.loads, self.says("top --json --interval 10ms").splitlines())
        return {row["name"]: row for row in rows}


@pytest.fixture
def machine():
    with contextlib.ExitStack() as stack:
        yield Machine(stack)


@pytest.fixture
def rivals(machine):
    """The server, and two clients of which the first has stopped the second."""
    high, low, server = machine.client("high", 1), machine.client("low", 0), machine.serve()
    high.holds_back(low)
    return server, high, low


def test_a_hint_turns_priorities_round(machine, rivals):
    _, high, low = rivals
    assert machine.says(f"hint {low.ask('queue.id')} --priority 2") == "changed 1 queue\n"
    low.holds_back(high)
    machine.says("hint low --priority -1 --deadline 5ms --laxity 1h --share 7")
    high.holds_back(low)
    assert low.ask("tuple(vars(queue.hints).values())") == (-1, 7, 0.005, 3600)

    assert machine.says("hint --policy deadline") == "the policy is now deadline:1\n"
    low.holds_back(high)
    machine.says(f"hint {low.process.pid} --deadline none --policy priority")
    high.holds_back(low)
    assert low.ask("tuple(vars(queue.hints).values())") == (-1, 7, None, 3600)

    low.ask("queue.set_hints(priority=5)")
    low.holds_back(high)
    rows = machine.queues()
    states = {name: (row["state"], row["priority"]) for name, row in rows.items()}
    assert states == {"high": ("held", 1), "low": ("running", 5)}
    assert rows["high"]["running_percent"] == 0 < rows["low"]["running_percent"]
    machine.refuses("hint nobody --priority 1", 1, 'there is no queue "nobody"')


def test_top_is_plain_when_piped_and_live_on_a_terminal(machine):
    machine.serve()
    name = "red\x1b[31m\nline"
    with xlane.Queue(scheduler=xlane.Scheduler.machine(machine.socket), name=name) as queue:
        eventually(lambda: name in machine.queues())
        title, header, row = machine.says("top --interval 10ms").splitlines()
        assert title == "policy priority, 1 queue"
        assert header.split()[:4] == ["queue", "name", "device", "state"]
        assert row.split()[:4] == [queue.id, r"red\u001b[31m\nline", "host", "idle"]

        screen, terminal = pty.openpty()
        machine.start(machine.command("top --interval 10ms"), stdout=terminal)
        os.close(terminal)
        with open(screen, encoding="utf-8") as lines:
            assert next(lines) == "\x1b[H\x1b[2Jpolicy priority, 1 queue\n"
            queue.close()
            assert "\x1b[H\x1b[2Jpolicy priority, 0 queues\n" in lines


def test_a_frozen_or_killed_client_gives_way(machine, rivals):
    _, high, low = rivals
    freeze(high.process)
    low.runs(RESUMES_WITHIN)
    assert set(machine.queues()) == {"low"}
    high.process.send_signal(signal.SIGCONT)
    high.holds_back(low)

    high.process.kill()
    low.runs(RESUMES_WITHIN)
    assert set(machine.queues()) == {"low"}


def test_queues_outlive_a_frozen_or_killed_scheduler_and_join_again(machine, rivals):
    server, high, low = rivals
    freeze(server)
    low.runs(RESUMES_WITHIN)
    server.send_signal(signal.SIGCONT)
    high.holds_back(low)

    machine.says("hint low --priority 2")
    low.holds_back(high)
    server.kill()
    server.wait()
    high.runs(RESUMES_WITHIN)
    machine.refuses("top", 1, "no scheduler is at")
    machine.serve()
    low.holds_back(high)
    machine.refuses("serve", 1, "a scheduler is already running")
