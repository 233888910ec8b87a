"""Operators that are written in Python: loading them, keeping them, and calling them.

A loaded operator lives as long as a slot holds it. A block's regions have slots of their own. Any
other CachedOp or executor holds the slots of each artifact that it reads.
"""

from __future__ import annotations

import base64
import contextlib
import ctypes
import functools
import json
import os
import secrets
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import backend as backends
from ... import native
from ...graph import Node
from ...options import resolve
from ...partition.rewrite import INLINE, LIVE_WEIGHTS, LOAD_OPTIONS, artifact_tag


class Unloadable(Exception):
    """Its message is all that a user needs, without a traceback."""


class Identity(NamedTuple):
    """A node's attributes, as lib_src/abi/operators.cc hands them over."""

    owner: str
    digest: str
    options: str
    weights: str
    inline: str

    @classmethod
    def of(cls, node: Node) -> Identity:
        keys = ("backend", "artifact", LOAD_OPTIONS, LIVE_WEIGHTS, INLINE)
        return cls(*(node.attrs.get(key, "") for key in keys))

    def author(self) -> tuple[backends.Backend, backends.Strategy]:
        name, _, index = self.owner.partition("/")
        try:
            backend = backends.find(name)
        except backends.Unimportable as error:
            raise Unloadable(error) from None
        if backend is None:
            raise Unloadable(f"this model needs the backend '{name}', which is not registered")
        return backend, backends.strategies_of(backend)[int(index or 0)]


@functools.lru_cache(maxsize=4096)
def live_places(weights: str) -> dict[int, str]:
    """The names of the inputs that go to `load`, by position."""
    return {int(at): name for at, name in json.loads(weights or "{}").items()}


_locks: dict[tuple[int, str], Any] = {}


def _lock_of(backend: str) -> Any:
    """A forked child has its own, as the parent's may have been held."""
    return _locks.setdefault((os.getpid(), backend), threading.RLock())


class Operator:
    """What `load` returned."""

    def __init__(self, name: str, function: Callable[..., Any], maker: backends.Strategy) -> None:
        self._name, self.function, self._maker = name, function, maker

    def run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        with contextlib.nullcontext() if self._maker.thread_safe else _lock_of(self._name):
            self._run(inputs, outputs)

    def _run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        views = [array.view() for array in inputs]
        for view in views:
            view.flags.writeable = False
        results = self.function(*views)
        results = results if isinstance(results, (list, tuple)) else [results]
        shapes, wanted = [np.shape(each) for each in results], [each.shape for each in outputs]
        if shapes != wanted:
            raise ValueError(
                f"the operator of '{self._name}' returned shapes {shapes}, not {wanted}"
            )
        for output, result in zip(outputs, results):
            np.copyto(output, result, casting="same_kind")


_loaded: weakref.WeakValueDictionary[Hashable, Operator] = weakref.WeakValueDictionary()


def _keep_inherited() -> None:
    """A runtime that is freed waits for its threads, and a forked child has none of them."""
    for operator in list(_loaded.values()):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(operator))  # a list would be freed at exit


os.register_at_fork(after_in_child=_keep_inherited)


def _load(
    identity: Identity, payload: Callable[[], bytes], weights: Mapping[str, np.ndarray]
) -> Operator:
    backend, strategy = identity.author()
    content = tuple((each.shape, each.dtype, native.digest(each)) for each in weights.values())
    key = id(strategy), identity, content
    with _lock_of(backend.name):
        if (operator := _loaded.get(key)) is not None:
            return operator
        artifact = base64.b64decode(identity.inline) if identity.inline else payload()
        if native.digest(artifact) != identity.digest:
            raise Unloadable("the frozen parameter is damaged: its content does not match its hash")
        extras: dict[str, Any] = {}
        if "options" in backends.load_parameters(strategy):
            defaults = resolve(backend.name, backend.options, {})
            extras["options"] = {**defaults, **json.loads(identity.options or "{}")}
        if "weights" in backends.load_parameters(strategy):
            extras["weights"] = {name: each.copy() for name, each in weights.items()}
        try:
            function = strategy.load(artifact, **extras)
        except backends.Refusal as refusal:
            raise Unloadable(f"backend '{backend.name}' cannot run this model: {refusal}") from None
        operator = _loaded[key] = Operator(backend.name, function, strategy)
        return operator


class Slot:
    """Holds one node's operator, and knows which weights it was loaded with."""

    def __init__(self) -> None:
        self._held: tuple[Hashable, Operator] | None = None

    def load(
        self,
        identity: Identity,
        payload: Callable[[], bytes],
        weights: Callable[[], Mapping[str, np.ndarray]],
        stamp: Hashable,
    ) -> Operator:
        """While `stamp` stays the same, so do the weights. None says nothing of them."""
        held, wanted = self._held, (id(identity.author()[1]), stamp)
        if held and stamp is not None and held[0] == wanted:
            return held[1]
        operator = _load(identity, payload, weights())
        self._held = wanted, operator
        return operator


class BoundSlot(Slot):
    """The `Binding` of a Python operator. Its weights stay alive, so their versions tell changes."""

    operator = None  # it has no short form

    def __init__(self, node: Node, arrays: Mapping[str, Any]) -> None:
        super().__init__()
        weights = [node.inputs[at].node for at in live_places(node.attrs.get(LIVE_WEIGHTS, ""))]
        self.is_trusted = all(each.is_variable and each.name in arrays for each in weights)
        self.names = [each.name for each in weights] if self.is_trusted else []
        self._arrays = [arrays[name] for name in self.names]
        # Random, so that a name which strays into a saved file means nothing to another process.
        node.attrs["binding"] = secrets.token_hex(8)
        _bound[node.attrs["binding"]] = self

    def stay_cached(self) -> None:
        """A loaded operator goes with its last holder."""


class Slots(dict[Identity, Slot]):
    """The slots of the unbound nodes that have one artifact."""


_bound: weakref.WeakValueDictionary[str, BoundSlot] = weakref.WeakValueDictionary()
_by_artifact: weakref.WeakValueDictionary[str, Slots] = weakref.WeakValueDictionary()


def slots_of(digest: str) -> Slots:
    return _by_artifact.setdefault(digest[:8], Slots())


def slots_for(variables: Iterable[str]) -> list[Slots]:
    """For whoever runs a graph with these variables to hold."""
    return [slots_of(tag) for tag in map(artifact_tag, variables) if tag]


@functools.lru_cache(maxsize=4096)
def _slot_in_a_body(identity: Identity) -> Slot:
    """No variable tells of these nodes. They have frozen nothing."""
    return Slot()


def payload_at(address: int, size: int) -> bytes:
    return bytes((ctypes.c_char * size).from_address(address)) if size else b""


def forward(texts: Any, address: int, size: int, *arrays: Any) -> None:
    """A call from MXNet. The artifact's payload lies at `address`, and the inputs and the outputs
    each come with their number."""
    binding, *attributes = (each.decode() for each in texts[: 1 + len(Identity._fields)])
    identity, inputs, outputs = (
        Identity(*attributes),
        arrays[0][: arrays[1]],
        arrays[2][: arrays[3]],
    )
    places = live_places(identity.weights)
    slot: Slot | None = _bound.get(binding)
    stamp: Hashable = None if places else ()
    if places and isinstance(slot, BoundSlot) and slot.is_trusted:
        versions = tuple((inputs[at].data, inputs[at].version) for at in places)
        stamp = versions if all(version for _, version in versions) else None  # 0 marks a copy
    if slot is None and identity.inline:
        slot = _slot_in_a_body(identity)
    elif slot is None:
        slot = slots_of(identity.digest).setdefault(identity, Slot())
    operator = slot.load(
        identity,
        lambda: payload_at(address, size),
        lambda: {name: native.as_numpy(inputs[at]) for at, name in places.items()},
        stamp,
    )
    operator.run(
        [native.as_numpy(array) for at, array in enumerate(inputs) if at not in places],
        [native.as_numpy(array) for array in outputs],
    )
