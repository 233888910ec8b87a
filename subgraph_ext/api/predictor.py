"""One model, called from many threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any

import mxnet as mx
import numpy as np

from .. import native
from ..graph import Ref
from ..host import binding, runtime
from . import regions
from .model import as_model
from .optimize import DEFAULT_BACKEND


class Predictor:
    """Optimizes a model like `optimize`, into a function of NumPy arrays that is thread-safe.

    There is one copy of the weights. A model that is wholly one frozen region runs in the calling
    threads, side by side; for any other, calls take turns in MXNet.
    """

    def __init__(
        self,
        model: Any,
        *samples: Any,
        params: Any = None,
        inputs: Sequence[str] | None = None,
        backend: str = DEFAULT_BACKEND,
        **options: Any,
    ) -> None:
        optimized, _ = as_model(model, samples, params, inputs).optimized(backend, options)
        self._model = optimized
        self._dtypes = {name: sample.dtype for name, sample in optimized.samples.items()}
        graph = runtime.to_graph(optimized.symbol)
        outputs = [ref.node.inputs[0] if ref.node.op == "_copy" else ref for ref in graph.outputs]
        region = outputs[0].node
        self._runner: native.Runner | None = None
        if regions.plan_of(region) and all(ref.node is region for ref in outputs):
            sources: list[Ref] = region.inputs[: len(regions.plan_of(region)["inputs"])]
            if all(ref.node.is_variable and ref.node.name in optimized.inputs for ref in sources):
                self._runner = regions.runner_of(optimized, region)
                self._order = [ref.node.name for ref in sources]
                self._outputs = [ref.output for ref in outputs]
                return
        self._bound = binding.bind(optimized.symbol, optimized.params)
        self._op = runtime.cached_op(
            self._bound.symbol, [("static_alloc", True), ("static_shape", True)]
        )
        self._order = optimized.symbol.list_inputs()

    def __call__(self, *arrays: Any) -> np.ndarray | list[np.ndarray]:
        names = self._model.inputs
        if len(arrays) != len(names):
            raise TypeError(f"the model's inputs are {names}, and {len(arrays)} arrays were given")
        given = {
            name: np.ascontiguousarray(
                each.asnumpy() if hasattr(each, "asnumpy") else each,
                self._dtypes.get(name, np.float32),
            )
            for name, each in zip(names, arrays)
        }
        if self._runner is not None:
            results = self._runner([given[name] for name in self._order])
            outputs = [results[index] for index in self._outputs]
        else:
            outputs = self._through_mxnet(given)
        return outputs[0] if len(outputs) == 1 else outputs

    def _through_mxnet(self, given: dict[str, np.ndarray]) -> list[np.ndarray]:
        with _turn, mx.autograd.pause():
            arrays = {
                **self._model.params,
                **{name: mx.nd.array(each, dtype=each.dtype) for name, each in given.items()},
            }
            results = self._op(*(arrays[name] for name in self._order))
            return [each.asnumpy() for each in runtime.as_list(results)]


# One lock for all predictors, since MXNet's front end is not safe for two threads at once.
_turn = threading.Lock()
os.register_at_fork(
    before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release
)
