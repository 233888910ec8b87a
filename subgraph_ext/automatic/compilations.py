"""What backends made of each graph, so that it is compiled once, whatever runs it."""

from __future__ import annotations

import functools
import hashlib
import re
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import mxnet as mx

from .. import settings
from ..graph import Node
from ..host import inference, notices, runtime, samplers
from ..host.compiling import fidelity
from ..host.compiling.symbols import Optimized, has_passes, optimize_symbol
from ..host.libraries import names
from ..host.weights import changes
from .costs import GraphCosts
from .report import coverage_of
from .request import Request
from .summary import Coverage

_OPERATOR = re.compile(r'"op": "(?!null")([^"]*)",\s*"name": "[^"]*"')
_lock = threading.RLock()


def warn(why: str) -> None:
    notices.warn(f"{settings.BACKEND}: MXNet runs this model itself: {why}")


@dataclass(eq=False)
class Compilation:
    """A graph over the same variables as its source, or else a refusal."""

    result: Optimized | None = None
    refusal: str = ""
    weights: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # their shapes
    frozen: Mapping[str, str] = field(default_factory=dict)  # digests of the weights that it took
    source: Any = None  # the symbol that was compiled
    coverage: Coverage = field(default_factory=Coverage)
    replacements: int = 0  # how often other weights have led to a new one
    checks: int = 0
    has_warned: bool = False

    def warn(self, why: str) -> None:
        if not self.has_warned:
            self.has_warned = True
            warn(why)


class History:
    """Of one graph. Sizes other than the weights' play no part."""

    def __init__(self, key: str, nodes: int, draws: bool, has_custom: bool) -> None:
        self.key, self.costs = key, GraphCosts(nodes)
        self.draws, self.has_custom = draws, has_custom
        self.is_repeatable = not (draws or has_custom)  # whether nobody can tell an extra run
        self.compilations: dict[Hashable, Compilation] = {}

    @property
    def was_refused(self) -> bool:
        known = list(self.compilations.values())
        return bool(known) and all(each.refusal for each in known)

    def forget(self, compilation: Compilation) -> None:
        with _lock:
            kept = self.compilations.items()
            self.compilations = {kind: each for kind, each in kept if each is not compilation}

    def compiled(
        self, symbol: Any, request: Request, arrays: Mapping[str, Any], inputs: Sequence[str] | None
    ) -> Compilation:
        shapes = {name: array.shape for name, array in arrays.items()}
        backends = names.python_backends(request.backend)
        device = next(map(runtime.device_of, arrays.values()), runtime.current_device())
        kind: tuple[Any, ...] = (
            *(request, *backends, inputs and tuple(inputs), device, type(symbol), mx.is_np_shape()),
            frozenset(
                (name, len(shapes[name] or ()), a.dtype, a.stype) for name, a in arrays.items()
            ),
        )
        with _lock:
            known = self.compilations.get(kind)
            if (
                known
                and all(shapes[name] == shape for name, shape in known.weights.items())
                and known.frozen == changes.digests({name: arrays[name] for name in known.frozen})
            ):
                return known
            new = self._compile(symbol, request, arrays, inputs, device)
            new.replacements = known.replacements + 1 if known else 0
            # A pass, or another library, may have looked at the weights' values.
            is_python = len(backends) == len(names.split(request.backend))
            if new.refusal or (is_python and not any(map(has_passes, backends))):
                self.compilations[kind] = new
            return new

    def _compile(
        self,
        symbol: Any,
        request: Request,
        arrays: Mapping[str, Any],
        inputs: Sequence[str] | None,
        device: Any,
    ) -> Compilation:
        options = {**request.options, "inputs": inputs} if inputs is not None else request.options
        try:
            result = optimize_symbol(symbol, request.backend, arrays, options, device)
        except Exception as error:
            return Compilation(refusal=f"{type(error).__name__}: {inference.last_line(error)}")
        if result.refusal:
            return Compilation(refusal=result.refusal)
        if (self.draws and options["samplers"] == "mxnet") and (
            samplers.drawing_order(result.graph) != samplers.drawing_order(runtime.to_graph(symbol))
        ):
            return Compilation(refusal="its samplers would draw their numbers in another order")
        kept = {node.name for node in result.graph.variables} - result.changed.keys()
        taken = sorted(arrays.keys() - kept)
        if taken and not (options["freeze"] and set(taken) <= set(result.params)):
            return Compilation(
                refusal=f"backend '{request.backend}' replaces the weight '{taken[0]}', and under "
                f"{settings.BACKEND} weights stay live; use optimize_for"
            )
        weights = {name: arrays[name].shape for name in result.params}
        frozen = changes.digests({name: arrays[name] for name in taken})
        result.calibration, coverage = None, coverage_of(result.graph, result.reasons)
        return Compilation(result, "", weights, frozen, symbol, coverage)


_histories = functools.lru_cache(maxsize=256)(History)


def history_of(symbol: Any) -> History:
    """Operators' names are left out, as MXNet numbers them anew whenever a graph is made again."""
    text = runtime.to_json(symbol)
    pieces = _OPERATOR.split(text)
    kinds = set(pieces[1::2])
    draws = '"mode": "always"' in text or any(samplers.draws(Node(op, "")) for op in kinds)
    key = hashlib.sha256(("".join(pieces) + fidelity.restored(text)).encode()).hexdigest()
    return _histories(key, text.count('"op": '), draws, "Custom" in kinds)
