"""The one answer to "has this weight changed?".

MXNet counts the writes to each piece of memory, as its version. It misses three kinds: a training
pass's to aux states, those through another owner of the memory, and those in the reader's own bulk.
patches/writes.py reports the first two here, and a Tracker makes the versions tell them too.

What follows from a change is the user's choice of policy. A region with live weights sees the new
version and packs them again, frozen.py raises, and MXNET_SUBGRAPH_BACKEND compiles again.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import mxnet as mx

from ... import native
from .. import bridge, runtime

_MOST_SHARED = 1 << 16

_events = 0  # training passes and loans: while there is no new one, a Tracker has nothing to do
_passes = 0
# An entry may outlive its array, which costs the next one in that place only time.
_trained: set[int] = set()
_shared: set[tuple[int, int]] = set()
_numpy_owners: weakref.WeakValueDictionary[tuple[int, int], Any] = weakref.WeakValueDictionary()


def note_pass() -> None:
    global _events, _passes
    _passes += 1
    _events += 1


def note_states(arrays: Iterable[Any]) -> None:
    """An executor or a static CachedOp trains with these aux states."""
    _trained.update(bridge.identity(array.handle) for array in arrays)


def note_shared(handle: ctypes.c_void_p, numpy_owner: Any = None) -> None:
    """Something besides MXNet can write to this array."""
    global _events
    if numpy_owner is not None:
        # It is new, so no Tracker has it yet.
        _numpy_owners[bridge.place(handle)] = numpy_owner
    elif len(_shared) < _MOST_SHARED:
        _shared.add(bridge.place(handle))
        _events += 1


def is_shared(array: Any) -> bool:
    place = bridge.place(array.handle)
    return (
        place in _shared
        or place in _numpy_owners
        or len(_shared) == _MOST_SHARED
        or runtime.device_of(array).device_type == "cpu_shared"
    )


def digests(arrays: Mapping[str, Any]) -> dict[str, str]:
    return {name: native.digest(runtime.view(array)) for name, array in arrays.items()}


class Tracker:
    """Follows dense arrays, and keeps them alive. `states` names the aux states among them, and
    `baseline` has the digests that `has_changed` compares with."""

    def __init__(
        self,
        arrays: Mapping[str, Any],
        states: Collection[str] = (),
        baseline: Mapping[str, str] | None = None,
    ) -> None:
        self._arrays, self._baseline = arrays, baseline
        for array in arrays.values():
            runtime.data_address(array)  # a region would get a copy of one in oneDNN's layout
        bridge.raise_versions(list(arrays.values()))  # version 0 is never trusted
        self._states = {name for name in states if name in arrays}
        self._events, self._passes, self._loans = -1, _passes, -1
        self._shared: list[Any] = []
        self._versions: list[int] = []

    def update_versions(self) -> None:
        """Raises the version of each array that may have changed without MXNet counting."""
        if self._events != _events:
            self._catch_up()
        if self._shared:
            bridge.raise_versions(self._shared)

    def _catch_up(self) -> None:
        is_first, self._events = self._events < 0, _events
        if is_first or self._passes != _passes:
            self._passes = _passes
            trained = {
                name
                for name, array in self._arrays.items()
                if _trained and bridge.identity(array.handle) in _trained
            }
            # MXNet does not know which pending operators write them. One of its own threads, which
            # runs a Custom operator, would wait for itself.
            if trained and not isinstance(threading.current_thread(), threading._DummyThread):
                mx.nd.waitall()
            bridge.raise_versions([self._arrays[name] for name in trained | self._states])
        if self._loans != len(_shared):
            self._loans = len(_shared)
            self._shared = list(filter(is_shared, self._arrays.values()))

    def versions(self) -> list[int]:
        """Waits for the arrays."""
        self.update_versions()
        return bridge.versions(list(self._arrays.values()))

    def has_changed(self) -> bool:
        """Hashes the arrays only if their versions have moved."""
        versions = self.versions()
        if versions == self._versions and all(versions):
            return False
        has_changed = digests(self._arrays) != self._baseline
        self._versions = [] if has_changed else versions
        return has_changed
