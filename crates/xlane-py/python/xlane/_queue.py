"""Preemptible queues, and the schedulers that suspend and resume them."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import os
from typing import Any, Callable, Literal

from . import _logs, _native
from ._arguments import DEFAULT_TIMEOUT, instance, natural
from ._errors import InvalidArgumentError, WrongTypeError
from ._lifetime import Closing, close_at_exit

Status = Literal["pending", "in_flight", "completed", "failed", "dropped"]

# A queue that was collected with work pending would call into an interpreter that is exiting.
_unclosed: set[Queue] = set()


@dataclasses.dataclass(frozen=True)
class Hints:
    """What a queue tells its scheduler. Each policy reads the hints that it needs."""

    priority: int
    """Higher goes first."""
    share: int
    """Its part of the device, relative to the others': 75 and 25, or 3 and 1."""
    deadline: float | None
    """How soon after it gets work that work should be done."""
    laxity: float | None
    """How long its work may be kept waiting in all, after which it goes first."""


class Scheduler:
    """Suspends and resumes the queues that are made with it, and lasts as long as they do.

    `policy` is "priority", "global-priority", "shares[:MS]", "process-shares[:MS]", "deadline[:K]",
    "laxity", "fair[:MS]" or "feedback[:MS]".
    """

    def __init__(self, policy: str = "priority") -> None:
        self._native = _native.Scheduler(instance("policy", policy, str))

    @classmethod
    def machine(cls, socket: str | os.PathLike[str] | None = None) -> Scheduler:
        """The one that `xlane sched serve` runs for all of this user's processes.

        While none answers at `socket`, queues run unscheduled; they join as soon as one does.
        """
        if not isinstance(socket, (str, os.PathLike, type(None))):
            raise WrongTypeError(f"socket must be a path, not {type(socket).__name__}")
        _logs.start()
        scheduler = cls.__new__(cls)
        scheduler._native = _native.Scheduler.machine(socket)
        return scheduler

    def set_policy(self, policy: str) -> None:
        """Changes the policy at once. The machine's is changed by `xlane sched hint --policy`."""
        self._native.set_policy(instance("policy", policy, str))


class Queue(Closing):
    """Runs commands in order on a device, and can be suspended for more urgent work.

    Submitting gives a command's number, for `wait` and `status`. The first failure ends the queue:
    later commands are dropped, and waiting or submitting raises it. Any thread may use a queue.

    `level` is how far a suspension reaches: 1 stops launching, 2 also holds back what has not
    started, and 3 also pauses a running copy. The default is the most that the device has.

    As many commands are in flight as take `delay` to run, 300 microseconds by default; or else
    `threshold`, with a look at the device every `batch`, which is half of that by default.

    `name` is what `xlane sched` calls the queue. The last four arguments are its `Hints`.
    """

    def __init__(
        self,
        device: str = "host",
        *,
        level: int | None = None,
        scheduler: Scheduler | None = None,
        name: str = "",
        delay: float | None = None,
        threshold: int | None = None,
        batch: int | None = None,
        priority: int = 0,
        share: int = 100,
        deadline: float | None = None,
        laxity: float | None = None,
    ) -> None:
        if delay is not None and (threshold, batch) != (None, None):
            raise InvalidArgumentError("give a delay, or a threshold and a batch, but not both")
        _logs.start()
        self._native = _native.Queue(
            instance("device", device, str),
            instance("name", name, str),
            None if level is None else natural("level", level, 8),
            None if scheduler is None else instance("scheduler", scheduler, Scheduler)._native,
            _time("delay", delay),
            _fixed_window(threshold, batch),
            _checked(Hints(priority, share, deadline, laxity)),
        )
        _unclosed.add(self)
        close_at_exit(self)

    @property
    def id(self) -> str:
        """What `xlane sched` knows it by."""
        return self._native.id

    @property
    def device(self) -> str:
        return self._native.device

    @property
    def level(self) -> int:
        return self._native.level

    @property
    def suspended(self) -> bool:
        """Whether it is suspended, by `suspend` or by its scheduler."""
        return self._native.is_suspended()

    @property
    def hints(self) -> Hints:
        """Its hints now, which `xlane sched hint` may have changed."""
        return Hints(*self._native.hints())

    def set_hints(self, **changes: Any) -> None:
        """Changes some of its `Hints` at once, as in `set_hints(priority=2, deadline=None)`."""
        hints = vars(self.hints)
        for name in changes.keys() - hints:
            raise WrongTypeError(f"{name} is not one of the hints {', '.join(hints)}")
        self._native.set_hints(_checked(Hints(**hints | changes)))

    def copy(self, dst: Any, src: Any, *, timeout: float = DEFAULT_TIMEOUT) -> int:
        """Queues a copy between buffers, arrays or tensors of one dtype, with any strides.

        Each is on the host or on the queue's device, and is kept alive until the copy has ended.
        `timeout` is how long to wait for room in the queue.
        """
        return self._native.copy(dst, src, timeout)

    def call(
        self, function: Callable[..., object], /, *arguments: Any, timeout: float = DEFAULT_TIMEOUT
    ) -> int:
        """Queues `function(*arguments)`, for another thread to run after all earlier commands.

        If it raises, `wait` raises the same exception. It is not paused once it has started. On an
        accelerator it runs on the driver's thread, and must not use the device or its queues.
        """
        if not callable(function):
            raise WrongTypeError(f"function must be callable, not {type(function).__name__}")
        return self._native.call(functools.partial(function, *arguments), timeout)

    def status(self, command: int) -> Status:
        """Where a command is. This does not wait."""
        return self._native.status(natural("command", command))

    def wait(self, command: int, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Waits until a command has ended, or raises. It goes on after a timeout or Ctrl-C."""
        self._native.wait(natural("command", command), timeout)

    def wait_all(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Waits until no command is left. It raises if one failed, but not for dropped ones."""
        self._native.wait_all(timeout)

    def suspend(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Launches nothing more until `resume`, whatever its scheduler says."""
        self._native.suspend(timeout)

    def resume(self) -> None:
        """Undoes `suspend`. Its scheduler may still hold it."""
        self._native.resume()

    def resume_and_drop(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Drops the commands that a suspension keeps from starting, and resumes.

        Waiting for one of them raises `CancelledError`. A paused copy is continued.
        """
        self._native.resume_and_drop(timeout)

    def close(self) -> None:
        """Resumes it, and waits for all its commands. After Ctrl-C, those left are dropped.

        It raises the failure that ended the queue, unless another call has.
        """
        self._end(drains=True)

    def __exit__(self, *exception: object) -> None:
        self._end(drains=exception[0] is None)

    def __repr__(self) -> str:
        return f"<xlane.Queue {self.id} on {self.device}>"

    def _close_at_exit(self) -> None:
        self._end(drains=False)

    def _end(self, drains: bool) -> None:
        try:
            self._native.close(drains)
        finally:
            if self._native.is_closed():
                _unclosed.discard(self)


def _time(name: str, value: object) -> float | None:
    if value is not None and not isinstance(value, numbers.Real):
        raise WrongTypeError(f"{name} must be a number of seconds, not {type(value).__name__}")
    return None if value is None else float(value)


def _fixed_window(threshold: int | None, batch: int | None) -> tuple[int, int] | None:
    if threshold is None:
        if batch is not None:
            raise InvalidArgumentError("a batch needs a threshold")
        return None
    threshold = natural("threshold", threshold, 32)
    return threshold, max(threshold // 2, 1) if batch is None else natural("batch", batch, 32)


def _checked(hints: Hints) -> tuple[int, int, float | None, float | None]:
    natural("the size of a priority", abs(instance("priority", hints.priority, int)), 31)
    share = natural("share", hints.share, 32)
    return hints.priority, share, _time("deadline", hints.deadline), _time("laxity", hints.laxity)
