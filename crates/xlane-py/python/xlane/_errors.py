"""A class for each kind of failure."""

from __future__ import annotations

import builtins

from . import _native


class Error(Exception):
    """Any failure of xlane."""

    fault: str | None = None
    """The check that a cache request failed, such as "block" or "dtype"."""

    def __str__(self) -> str:
        # It may quote a peer, which must not steer the terminal or forge a line of a log.
        return _native.escaped(super().__str__())


class InvalidArgumentError(Error, ValueError):
    """An argument or a setting makes no sense."""


class WrongTypeError(InvalidArgumentError, TypeError):
    """An argument is of a type that cannot be used."""


class OutOfBoundsError(Error, ValueError):
    """A range lies outside its region, or a block, layer or token outside its cache."""


class PermissionDeniedError(Error):
    """The owner of the memory does not allow this access, or not now."""


class NotFoundError(Error, LookupError):
    """Nothing has this name, id or key."""


class AlreadyExistsError(Error):
    """The name, id, key or address is taken."""


class RevokedError(Error):
    """The memory at one end was closed, or taken back."""


class ExpiredError(RevokedError):
    """The lease has ended."""


class ClosedError(Error, ValueError):
    """The object has been closed."""


class ForkedError(Error, RuntimeError):
    """The object belongs to the process that this one was forked from."""


class StaleError(Error):
    """The handle names another process, or an earlier life of this one."""


class TimeoutError(Error, builtins.TimeoutError):
    """The deadline has passed."""


class CancelledError(Error):
    """The operation was cancelled, and has stopped."""


class UnconfirmedError(Error):
    """The peer decides the outcome and has not reported it. The data may still arrive."""


class DisconnectedError(Error, ConnectionError):
    """The link is closed: by either end, by an exit, or after too long a silence.

    On a heap, a rank that was waited for has died or left.
    """


class UnreachableError(Error, ConnectionError):
    """No connection could be made."""


class UnauthenticatedError(Error):
    """The two ends do not hold the same secret."""


class VersionMismatchError(Error):
    """The two ends use different versions of a format."""


class ProtocolError(Error):
    """The peer sent something that the protocol does not allow."""


class MismatchError(Error):
    """The ranks of a collective call disagree on the call, or on its arguments."""


class LimitExceededError(Error):
    """One of xlane's limits, or one of the system's, was passed."""


class OutOfMemoryError(Error, MemoryError):
    """There is not enough memory."""


class UnsupportedError(Error):
    """This build, device or host cannot do what was asked."""


class StuckError(Error):
    """Work on the memory could not be stopped in time. Do not use that memory again."""


class DeviceError(Error):
    """A device, or a command on one of its streams, failed."""


def make(kind: str, message: str, fault: str | None) -> Error:
    """The error that the extension module raises for a `kind`, such as "NotFound"."""
    error = ExpiredError(message) if fault == "expired" else _KINDS.get(kind, Error)(message)
    error.fault = fault
    return error


_KINDS: dict[str, type[Error]] = {
    name.removesuffix("Error"): value
    for name, value in list(globals().items())
    if isinstance(value, type) and issubclass(value, Error)
}

# Tracebacks and pickles use the public names.
for _kind in _KINDS.values():
    _kind.__module__ = "xlane"
