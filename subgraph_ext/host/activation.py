"""What happens once MXNet has been imported."""

from __future__ import annotations

import functools

from ..settings import autoload_enabled
from . import loading
from .patches import blocks, changes, executors, holding, saving, symbols, tracing


@functools.cache
def activate() -> None:
    loading.load_own_library()
    for module in (symbols, executors, blocks, saving, changes, tracing, holding):
        module.patch.apply()
    if autoload_enabled():
        loading.load_other_libraries()
