from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from . import _arguments, _native
from ._arguments import DEFAULT_TIMEOUT, Access, Integers, Priority, instance, natural
from ._cache import Cache, Part
from ._engine import Engine
from ._errors import Error
from ._handles import Layers, Lease, Transfer
from ._lifetime import Closing
from ._native import Receipt
from ._region import Region, dense_view
from ._remote import Key, Remote, as_key
from ._reports import Event, LeaseReport, LinkInfo, PhaseStats, Role
from ._spec import CacheSpec

T = TypeVar("T")


def _only(results: list[T | Error]) -> T:
    if isinstance(results[0], Error):
        raise results[0]
    return results[0]


def _ids(peers: Iterable[int]) -> list[int]:
    return [natural("peer", peer) for peer in peers]


class Cluster(Closing):
    """One worker's caches, leases and links. An engine carries one at a time.

    `id` must differ from those of all its peers. A "prompt" cluster only sends, a "decoder" only
    receives, and a "mix" does both. A transfer that is under way when its lease ends has `grace`
    seconds more. With `events`, all that happens is queued, and `events()` must be called.

    A transfer with `reshard` may change block size, order and tensor-parallel shard; it moves the
    heads that both ends hold. An "urgent" one overtakes "bulk" ones.
    """

    def __init__(
        self,
        engine: Engine,
        id: int,
        role: Role = "mix",
        *,
        grace: float = 1.0,
        events: bool = False,
    ) -> None:
        self.engine = instance("engine", engine, Engine)
        self.id = natural("id", id)
        self._native = _native.Cluster(engine._native, self.id, role, grace, events)
        self._caches: set[Cache] = set()
        engine._clusters.add(self)

    @property
    def address(self) -> str:
        """What peers pass to `link`."""
        return self.engine.address

    @property
    def role(self) -> Role:
        """Setting it switches the role. Links stay up, and open requests go on."""
        return self._native.role()

    @role.setter
    def role(self, role: Role) -> None:
        self._native.set_role(role)

    # Links

    def link(self, address: str, timeout: float = DEFAULT_TIMEOUT) -> int:
        """Links with the cluster at "host:port", and returns its id.

        Linking again checks a link that is up, and replaces one that was lost or unlinked.
        """
        return _only(self.link_all([address], timeout))

    def link_all(
        self, addresses: Iterable[str], timeout: float = DEFAULT_TIMEOUT
    ) -> list[int | Error]:
        """Links with many clusters at once, and gives an id or an error for each."""
        return self._native.link([instance("address", each, str) for each in addresses], timeout)

    def check(self, peer: int, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Raises unless `peer` answers."""
        _only(self.check_all([peer], timeout))

    def check_all(
        self, peers: Iterable[int], timeout: float = DEFAULT_TIMEOUT
    ) -> list[Error | None]:
        """Checks many peers at once, and gives None or an error for each."""
        return self._native.check(_ids(peers), timeout)

    def unlink(self, peer: int, timeout: float = DEFAULT_TIMEOUT, *, force: bool = False) -> None:
        """Lets open requests finish, and closes the link. `force` fails them, and needs no peer."""
        _only(self.unlink_all([peer], timeout, force=force))

    def unlink_all(
        self, peers: Iterable[int], timeout: float = DEFAULT_TIMEOUT, *, force: bool = False
    ) -> list[Error | None]:
        """Unlinks many peers at once, and gives None or an error for each."""
        return self._native.unlink(_ids(peers), timeout, force)

    def links(self) -> list[LinkInfo]:
        """Every peer that it has been linked with, and then the links that are coming up."""
        return self._native.links()

    def stats(self, peer: int) -> dict[str, PhaseStats]:
        """By phase: "link", "check", "answer", "move", "pull", "push" and "unlink"."""
        return self._native.stats(natural("peer", peer))

    # Caches

    def alloc(
        self, id: int, spec: CacheSpec, *, device: str = "host", pinned_for: str | None = None
    ) -> Cache:
        """A zeroed cache on `device`. On the host it is pooled, or else `pinned_for` a device."""
        offsets, nbytes = _native.Spec(instance("spec", spec, CacheSpec)).packed_offsets()
        memory = self.engine._native.memory(nbytes, device, pinned_for)
        layer = [(tensor.dtype, spec.shape(n)) for n, tensor in enumerate(spec.tensors)]
        places = zip(spec.layers * layer, offsets)
        return self._keep(id, spec, [dense_view(memory, *form, offset) for form, offset in places])

    def register(self, id: int, spec: CacheSpec, tensors: Iterable[Any]) -> Cache:
        """A cache in the caller's arrays or tensors, on the host or a device. Nothing is copied.

        There is one for each tensor, layer by layer, of the shape `spec.shape(n)`; the axis of a
        single head may be left out. They may be strided views of one allocation, as long as their
        last axis is contiguous. Integers of the right size may stand for any dtype.
        """
        return self._keep(id, spec, [_native.borrow(tensor) for tensor in tensors])

    def expose(self, region: Region, access: Access = "write") -> None:
        """Lets peers name `Remote.ranges` of `region`; "none" hides it again."""
        self._native.expose(region, access)

    # Transfers

    def pull(
        self,
        source: Remote,
        into: Part,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        priority: Priority = "bulk",
        reshard: bool = False,
        by_layer: bool = False,
        keep_lease: bool = False,
    ) -> Transfer:
        """Starts to fill blocks here from a peer's. This end's checks raise at once.

        `by_layer` reports each layer as it arrives. `keep_lease` keeps a successful pull from
        releasing the offer, because more pulls will follow.
        """
        terms = timeout, priority, reshard, by_layer, keep_lease
        return Transfer(*self._native.start(False, *self._ends(into, source), terms), self)

    def push(
        self,
        source: Part,
        to: Remote,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        priority: Priority = "bulk",
        reshard: bool = False,
        by_layer: bool = False,
    ) -> Transfer:
        """Starts to fill a peer's blocks from these, which must not change until it has ended."""
        terms = timeout, priority, reshard, by_layer, False
        return Transfer(*self._native.start(True, *self._ends(source, to), terms), self)

    def push_layers(
        self,
        source: Part,
        to: Remote,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        priority: Priority = "bulk",
        reshard: bool = False,
    ) -> tuple[Transfer, Layers]:
        """Starts a `push` of layers that have yet to be computed. `timeout` includes that."""
        terms = timeout, priority, reshard, False, False
        id, handle, layers = self._native.push_layers(*self._ends(source, to), terms)
        return Transfer(id, handle, self), Layers(layers, self)

    def cancel(self, request: int) -> None:
        """Fails a request, a peer's or ours, by its id. Its `Report` says when it has stopped."""
        self._native.cancel(natural("request", request))

    def copy(
        self,
        source: Part,
        to: Part | Sequence[Part],
        timeout: float = DEFAULT_TIMEOUT,
        *,
        reshard: bool = False,
    ) -> Receipt:
        """Copies one part to one or many, within this cluster, on the host or on devices."""
        parts = [
            instance("part", part, Part)._native
            for part in (source, *(to if isinstance(to, Sequence) else [to]))
        ]
        return self._native.copy(parts[0], parts[1:], (timeout, "bulk", reshard, False, False))

    def swap(
        self, source: Cache, to: Cache, pairs: Integers, timeout: float = DEFAULT_TIMEOUT
    ) -> Receipt:
        """Copies the first block of each pair in `source` to the second in `to`."""
        columns = _arguments.integers("pairs", pairs, 2, 32).T
        return self.copy(source.blocks(columns[0]), to.blocks(columns[1]), timeout)

    # Leases

    def offer(
        self, key: Key | str, part: Part, duration: float, *, readers: int | None = None
    ) -> Lease:
        """Lets peers pull `part` by `key`. Its blocks must not change until the lease has ended.

        That is after `duration`, or once `readers` peers have pulled or released it: by default
        one for a request, while a prefix outlasts any number.
        """
        key, readers = as_key(key), None if readers is None else natural("readers", readers, 32)
        handle = self._native.offer(key, instance("part", part, Part)._native, duration, readers)
        return Lease(key, handle, self)

    def reserve(self, key: Key | str, part: Part, duration: float) -> Lease:
        """Keeps `part` for pushes to `key`, until they have filled it, one fails, or time is up."""
        key = as_key(key)
        return Lease(
            key, self._native.reserve(key, instance("part", part, Part)._native, duration), self
        )

    def withdraw(self, key: Key | str) -> LeaseReport | None:
        """Ends this cluster's lease on `key`, if any, and waits for its transfers to stop."""
        return self._native.withdraw(as_key(key))

    def renew(self, peer: int, key: Key | str, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Has `peer` start the duration of its lease on `key` again."""
        self._native.renew(natural("peer", peer), as_key(key), timeout)

    def release(self, peer: int, key: Key | str, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Tells `peer` that its offer will not be pulled from here, or its reservation filled."""
        self._native.release(natural("peer", peer), as_key(key), timeout)

    def events(self, timeout: float = 0.0) -> list[Event]:
        """Waits for an event, and takes all that have come, in order. Empty at the timeout."""
        return self._native.events(timeout)

    def close(self) -> None:
        """Unlinks every peer by force, ends every lease and request, and closes its caches."""
        self._native.close()
        for cache in list(self._caches):
            cache.close()

    def __repr__(self) -> str:
        return f"<xlane.Cluster {self.id} at {self.address}>"

    @staticmethod
    def _ends(local: Part, remote: Remote) -> tuple[_native.Part, _native.Remote]:
        return instance("this end", local, Part)._native, instance(
            "the peer's end", remote, Remote
        )._native

    def _keep(self, id: int, spec: CacheSpec, tensors: list[_native.Array]) -> Cache:
        id = natural("id", id)
        native = self._native.register(id, _native.Spec(instance("spec", spec, CacheSpec)), tensors)
        caches = weakref.ref(self._caches)
        cache = Cache(id, spec, native, lambda closed: (caches() or set()).discard(closed))
        self._caches.add(cache)
        return cache
