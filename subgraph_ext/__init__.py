"""Subgraph partitioning plugins for Apache MXNet, with a fast oneDNN backend.

The names in `__all__` and the `subgraph_ext.testing` module are public; the rest is private.
Python runs this file at every start, so each name is imported only when it is first used.
"""

from . import _startup

__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .api.optimize import load, optimize
    from .api.predictor import Predictor
    from .backend import (
        Backend,
        Calibration,
        Compiled,
        Option,
        Refusal,
        Region,
        Selector,
        Strategy,
        register,
    )
    from .exporting.regions import onnx_refusal, prepare_for_onnx, to_onnx
    from .graph import Graph, Node, Pattern, Ref
    from .host.registry import attribute
    from .host.runtime import as_symbol
    from .native import cache_info, clear_cache, lib_path, set_cache_capacity, set_memory_limit
    from .tools.check import check
    from .tools.draw import draw
    from .tools.explain import explain
    from .tools.export import export_onnx
    from .tools.profile import profile

_NAMES_BY_MODULE = {
    "backend": "Backend Strategy Selector Region Calibration Compiled Refusal Option register",
    "graph": "Graph Node Ref Pattern",
    "exporting.regions": "to_onnx onnx_refusal prepare_for_onnx",
    "host.registry": "attribute",
    "host.runtime": "as_symbol",
    "native": "lib_path cache_info set_cache_capacity set_memory_limit clear_cache",
    "api.optimize": "optimize load",
    "api.predictor": "Predictor",
    "tools.explain": "explain",
    "tools.export": "export_onnx",
    "tools.draw": "draw",
    "tools.profile": "profile",
    "tools.check": "check",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name == "testing":
        return import_module(".testing", __name__)
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)


def __dir__() -> "list[str]":
    return sorted({*globals(), *__all__})


_startup.watch_for_mxnet()
