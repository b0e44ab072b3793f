"""What one symmetric integer can be: an atomic, or a lock."""

from __future__ import annotations

from . import _native


class Atomic:
    """One integer on one rank, from `Heap.atomic`.

    A change also publishes what this thread put before it. Every change but `store` returns the
    value before.
    """

    def __init__(self, native: _native.Element) -> None:
        self._native = native

    def load(self) -> int:
        return self._native.load()

    def store(self, value: int) -> None:
        self._native.update("swap", value)

    def swap(self, value: int) -> int:
        return self._native.update("swap", value)

    def compare_swap(self, expected: int, value: int) -> int:
        """Stores `value` only if it finds `expected`."""
        return self._native.compare_swap(expected, value)

    def fetch_add(self, amount: int) -> int:
        """The sum wraps, and `amount` may be negative."""
        return self._native.update("add", amount)

    def fetch_and(self, mask: int) -> int:
        return self._native.update("and", mask)

    def fetch_or(self, mask: int) -> int:
        return self._native.update("or", mask)

    def fetch_xor(self, mask: int) -> int:
        return self._native.update("xor", mask)


class Lock:
    """A lock among all ranks, from `Heap.lock`, and a context manager. It is not re-entrant.

    Ranks get it in the order in which they asked. If its holder is gone, asking raises
    `DisconnectedError`, and it stays held until someone calls `recover`.
    """

    def __init__(self, native: _native.Element) -> None:
        self._native = native

    def acquire(self, timeout: float | None = None) -> None:
        """Waits for it, by default for as long as the heap's timeout."""
        self._native.lock(timeout)

    def try_acquire(self) -> bool:
        """Takes it if that needs no waiting, and says whether it did."""
        return self._native.try_lock()

    def release(self) -> None:
        """Completes this thread's puts, and lets go."""
        self._native.unlock()

    def recover(self) -> bool:
        """Takes it over if its holder is gone, and says whether it did.

        Of several ranks that try, one does. What the lock guards may be half changed.
        """
        return self._native.recover_lock()

    def __enter__(self) -> Lock:
        self.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()
