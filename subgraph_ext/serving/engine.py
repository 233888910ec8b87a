"""What a predictor needs of whatever runs its model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..native import Type


class NeedsMxnet(ImportError, ValueError):
    """The model may be sound, but only MXNet can run it as asked."""


class Port(NamedTuple):
    """An input or an output. None stands for what can vary, and for what is unknown."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | None, ...] | None


class Contents(NamedTuple):
    """All that it takes to make an engine again. Pickles hold these fields by name."""

    symbol: bytes
    params: bytes
    inputs: Sequence[str] | None
    outputs: Sequence[str | int] | None
    samples: Sequence[Type]  # one for each input, or none
    options: dict[str, Any]
    flags: dict[str, Any]  # that a block was hybridized with
    is_nested: bool


class Engine(Protocol):
    input_names: list[str]
    is_nested: bool  # whether a call may group its arrays in lists, as a block's does

    def run_as_given(self, arrays: Sequence[Any], out: Any) -> list[np.ndarray] | None:
        """The quick way, for arrays like those of an earlier call; else None."""

    def run(self, values: list[Any], out: Any) -> list[np.ndarray]:
        """Takes anything that NumPy can convert, one for each input."""

    def describe(self) -> tuple[list[Port], list[Port]]: ...

    def contents(self) -> Contents: ...
