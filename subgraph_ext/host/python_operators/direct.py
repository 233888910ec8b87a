"""A Python operator's region, called on NumPy arrays in the caller's thread."""

from __future__ import annotations

import ctypes
import functools
import statistics
import time
from collections.abc import Mapping, Sequence
from ctypes import byref
from typing import Any

import numpy as np

from ... import native
from ...backend import Backend, owner_name
from ...graph import Node, Spec, dumps, loads
from .. import inference, runtime
from . import operators

Signature = tuple[tuple[tuple[int, ...], np.dtype], ...]

_inferring = runtime.fork_safe_lock()


class PythonRegion:
    """MXNet still infers the outputs, once for each signature, so it refuses the same inputs."""

    def __init__(self, node: Node, params: Mapping[str, np.ndarray], members: list[str]) -> None:
        self._identity = operators.Identity.of(node)
        self._places = operators.live_places(self._identity.weights)
        self._label, self._owner, self._members = node.op, owner_name(node) or "", members
        self.inputs = node.inputs if self._identity.inline else node.inputs[:-1]
        self._frozen: Any = None if self._identity.inline else params[node.inputs[-1].node.name]
        self._slot = operators.Slot()
        self._outputs = functools.lru_cache(4096)(
            functools.partial(_infer, dumps(node.subgraphs[0]))
        )

    def _payload(self) -> bytes:
        address, size = ctypes.c_void_p(), ctypes.c_size_t()
        (array, _), digest = native.described([self._frozen]), self._identity.digest.encode()
        if not native.library().sx_open_artifact(array, digest, byref(address), byref(size)):
            raise native.failure()
        return operators.payload_at(address.value or 0, size.value)

    def _prepared(self, arrays: Sequence[np.ndarray]) -> tuple[Any, list[Any], list[Any]]:
        """The operator, its inputs and its outputs."""
        types = self._outputs(tuple((each.shape, each.dtype) for each in arrays))
        places = self._places
        operator = self._slot.load(
            self._identity,
            self._payload,
            lambda: {name: arrays[at] for at, name in places.items()},
            None if places else (),
        )
        inputs = [each for at, each in enumerate(arrays) if at not in places]
        return operator, inputs, [np.empty(*each) for each in types]

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        operator, inputs, outputs = self._prepared(arrays)
        operator.run(inputs, outputs)
        return outputs

    def profile(
        self, arrays: Sequence[np.ndarray], repeats: int
    ) -> tuple[list[Backend.Work], dict[str, int]]:
        if not repeats:
            return [], {}
        operator, inputs, outputs = self._prepared(arrays)
        if hasattr(operator.function, "profile"):
            return list(operator.function.profile(inputs, repeats)), {}
        samples = []
        for _ in range(repeats + 1):
            start = time.perf_counter()
            operator.run(inputs, outputs)
            samples.append(time.perf_counter() - start)
        seconds, kernel = statistics.median(samples[1:]), self._owner
        parts = [(kernel, seconds)]
        return [Backend.Work(self._label, self._members, None, kernel, seconds, parts=parts)], {}


def _infer(subgraph: str, signature: Signature) -> list[tuple[Any, Any]]:
    graph = loads(subgraph)
    specs = {
        node.name: Spec(shape, dtype.name, "default")
        for node, (shape, dtype) in zip(graph.variables, signature)
    }
    with _inferring:
        inference.annotate(graph, specs)
    if any(ref.shape is None for ref in graph.outputs):
        raise ValueError(
            f"inputs of shapes {[shape for shape, _ in signature]} do not fit the model"
        )
    return [(ref.shape, ref.dtype) for ref in graph.outputs]
