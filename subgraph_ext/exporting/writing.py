"""What an operator's function is given: one node, and the ONNX nodes that it turns into."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend import Refusal
from ..graph import Names, Node
from ..host.registry import attribute

# Attributes that change nothing at inference.
_HARMLESS = {"cudnn_tune", "cudnn_off", "workspace", "num_args", "ctx", "momentum"}


class Written(NamedTuple):
    """An ONNX node. Its one result has its name."""

    op: str
    name: str
    inputs: Sequence[str]
    attrs: dict[str, Any]


class Writer:
    """Tensors are known by name. An attribute that nothing reads refuses the node."""

    def __init__(self, node: Node, inputs: Sequence[str], names: Names) -> None:
        self.node, self.inputs, self._names = node, inputs, names
        self.unread = {key for key in node.attrs if not key.startswith("__")} - _HARMLESS
        self.written: list[Written] = []

    @property
    def x(self) -> str:
        return self.inputs[0]

    def __getitem__(self, key: str) -> Any:
        self.unread.discard(key)
        try:
            return attribute(self.node, key)
        except KeyError as error:
            raise Refusal(error.args[0]) from None

    def ignore(self, *keys: str) -> None:
        self.unread.difference_update(keys)

    def choice(self, key: str, allowed: Collection[Any]) -> Any:
        if (value := self[key]) not in allowed:
            raise Refusal(f"its attribute {key}={value} has no ONNX form here")
        return value

    def add(self, op: str, *inputs: str, **attrs: Any) -> str:
        """The name of the new node's result."""
        name = self._names.claim(f"{self.node.name}_{op}")
        self.written.append(Written(op, name, inputs, attrs))
        return name

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        with np.errstate(over="ignore"):
            return self.add("Constant", value=np.array(value, dtype))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.add("Reshape", x, self.constant(shape, np.int64))
