"""Builds small models with seeded weights, keeping track of shapes."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import mxnet as mx
import numpy as np

from ..api.model import Model
from ..host import inference, runtime
from ..partition.static_forms import has_dynamic_flow, static_form
from ..tools.zoo import random_weight


def left_to_mxnet(x: Any, **attrs: Any) -> Any:
    """An element-wise operator that no backend of ours takes: the example of MXNet's tutorial."""
    return mx.sym.contrib.quadratic(x, a=0.02, b=0.5, c=0.1, **attrs)


class Builder:
    def __init__(self, seed: int = 0) -> None:
        self.random = random.Random(seed)
        self._values = np.random.default_rng(seed)
        self.samples: dict[str, np.ndarray] = {}
        self.params: dict[str, np.ndarray] = {}
        self.tensors: list[Any] = []

    def pick(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def input(self, shape: Sequence[int], value: Any = None) -> Any:
        name = f"x{len(self.samples)}"
        value = self._values.standard_normal(shape) if value is None else value
        self.samples[name] = np.array(value, np.float32).reshape(shape)
        return mx.sym.var(name)

    def indices(self, shape: Sequence[int], low: int, high: int) -> Any:
        return self.input(shape, self._values.integers(low, high + 1, shape))

    def weight(self, shape: Sequence[int], role: str = "weight") -> Any:
        if np.prod(shape) > 2**25:
            raise MemoryError(f"a weight of shape {tuple(shape)} is too large for a test")
        name = f"p{len(self.params)}_{role}"
        self.params[name] = random_weight(name, tuple(shape), self._values)
        return mx.sym.var(name)

    def shape(self, symbol: Any) -> tuple[int, ...]:
        arrays = {**self.params, **self.samples}
        shapes = {name: arrays[name].shape for name in symbol.list_inputs()}
        shape = inference.infer_shapes(symbol, shapes)[0]
        if shape is None and has_dynamic_flow((graph := runtime.to_graph(symbol)).nodes):
            shape = inference.infer_shapes(runtime.to_symbol(static_form(graph)[0]), shapes)[0]
        if shape is None:
            raise mx.MXNetError("the shape is unknown")
        return shape

    def conv(self, x: Any, channels: int = 16, kernel: Sequence[int] = (3, 3), **attrs: Any) -> Any:
        """Padded to keep the size, unless `attrs` say otherwise."""
        attrs = {"pad": tuple(size // 2 for size in kernel), **attrs}
        if "weight" not in attrs:
            attrs["weight"] = self.weight(
                (channels, self.shape(x)[1] // attrs.get("num_group", 1), *kernel)
            )
        if not attrs.get("no_bias"):
            attrs["bias"] = self.weight((channels,), "bias")
        return mx.sym.Convolution(data=x, num_filter=channels, kernel=tuple(kernel), **attrs)

    def dense(self, x: Any, channels: int, flatten: bool = True) -> Any:
        shape = self.shape(x)
        weight = self.weight((channels, int(np.prod(shape[1:])) if flatten else shape[-1]))
        return mx.sym.FullyConnected(
            x, weight, self.weight((channels,), "bias"), num_hidden=channels, flatten=flatten
        )

    def batch_norm(self, x: Any, **attrs: Any) -> Any:
        shape = (self.shape(x)[attrs.get("axis", 1)],)
        return mx.sym.BatchNorm(
            x, *(self.weight(shape, role) for role in ("gamma", "beta", "mean", "var")), **attrs
        )

    def model(self, *outputs: Any) -> Model:
        symbol = mx.sym.Group(outputs)
        used = symbol.list_inputs()
        params, samples = (
            {name: runtime.to_ndarray(value) for name, value in arrays.items() if name in used}
            for arrays in (self.params, self.samples)
        )
        return Model(symbol, params, list(samples), samples)
