"""Loading a saved model as a block."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from .model import as_model
from .outputs import Choice


def load(
    path: str | os.PathLike[str],
    params: Any = None,
    inputs: Sequence[str] | None = None,
    outputs: Choice | None = None,
) -> Any:
    """A saved model, compiled or not, as a block. `path` is its prefix or its symbol file."""
    return as_model(path, (), params, inputs, outputs).block()
