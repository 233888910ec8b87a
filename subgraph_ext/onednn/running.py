"""A compiled node in a finished graph: binding it to its weights, and running it directly."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import Node, native


class WatchedWeights(NamedTuple):
    names: list[str]
    binding: native.Binding


def watch_weights(node: Node, arrays: Mapping[str, Any]) -> WatchedWeights | None:
    """Lets the node trust its weights' versions, where it would otherwise hash them."""
    if node.op != native.NATIVE_OPERATOR:
        return None
    try:
        flags = [entry["weight"] for entry in json.loads(node.attrs["plan"])["inputs"]]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None  # the native loader says what is wrong
    # The frozen parameter comes after the plan's inputs.
    weights = [ref.node for ref, is_weight in zip(node.inputs, [*flags, True]) if is_weight]
    if not all(weight.is_variable and weight.name in arrays for weight in weights):
        return None
    names = [weight.name for weight in weights]
    binding = native.Binding([arrays[name] for name in names])
    node.attrs["binding"] = binding.name
    return WatchedWeights(names, binding)
