"""Reading saved models as people really have them."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from ..graph.serial import encode
from ..host import inference, runtime, wiring
from ..serving.paths import find_files, find_symbol

# MXNet's own operators that hold subgraphs, each with its own rule for its inputs.
_HOLDS_BODIES = re.compile(r"_(npx_)?(foreach|while_loop|cond)|_CachedOp.*|_sg_.*|_TensorRT")


def read_model(path: Path, params: Any) -> tuple[Any, Mapping[str, Any]]:
    """`params` are the arrays, their file, or None for the file beside the symbol."""
    if isinstance(params, Mapping):
        return read_symbol(find_symbol(path)), params
    symbol_file, params_file = find_files(path, params)
    return read_symbol(symbol_file), read_params(params_file) if params_file else {}


def read_symbol(path: Path) -> Any:
    try:
        # json finds the encoding, a byte-order mark included.
        document = json.loads(path.read_bytes(), strict=False)
        _check_document(document)
        if mx.is_np_shape() and "is_np_shape" not in document.get("attrs", ()):
            _respell_unknown_sizes(document)
        symbol = runtime.from_json(encode(document))
        wiring.check(symbol)
    except (ValueError, LookupError, TypeError, RecursionError, mx.MXNetError) as error:
        if lacking := re.search(r"Operator (\S+) is not registered", str(error)):
            raise ValueError(
                f"{path} needs the operator {lacking[1]}, which MXNet {mx.__version__} does not have"
            ) from None
        raise ValueError(
            f"{path} is damaged, or not an MXNet symbol: {inference.last_line(error)}"
        ) from None
    return symbol


def _respell_unknown_sizes(document: Any) -> None:
    """Where the file says 0, as for a recurrent state's batch, NumPy's semantics want -1."""
    for node in document["nodes"]:
        attrs = node.get("attrs") or node.get("attr") or node.get("param") or {}
        if not node["inputs"] and node["op"] != "null" and "shape" in attrs:
            attrs["shape"] = re.sub(r"\b0L?\b", "-1", attrs["shape"])
        for inner in node.get("subgraphs", ()):
            _respell_unknown_sizes(inner)


def _is_region(node: Any) -> bool:
    """Whether a library's operator runs it, which takes its subgraph's inputs and some more."""
    if node["op"] in ("null", "Custom") or _HOLDS_BODIES.fullmatch(node["op"]):
        return False
    return "subgraphs" in node or "backend" in node.get("attrs", ())


def _check_document(document: Any) -> None:
    """MXNet's loader follows indices without checking them."""
    nodes = document["nodes"]
    for count, edges in [
        *enumerate(node["inputs"] for node in nodes),
        (len(nodes), document["heads"]),
    ]:
        if not all(0 <= edge[0] < count and edge[1] >= 0 for edge in edges):
            raise ValueError(f"node {count} reads a node that does not come before it")
    for node in nodes:
        for inner in node.get("subgraphs", ()):
            _check_document(inner)
        if _is_region(node):
            wanted = len(node["subgraphs"][0]["arg_nodes"]) + int(
                node.get("attrs", {}).get("__ext_extra_inputs__", 0)
            )
            if wanted != len(node["inputs"]):
                raise ValueError(f"'{node['name']}' has {len(node['inputs'])} inputs, not {wanted}")


def read_params(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"there is no params file {path}")
    try:
        with path.open("rb") as file:
            magic = file.read(2)
        if magic == b"PK":  # as MXNet 2.0 exports them
            with np.load(path, allow_pickle=False) as archive:
                return {
                    name: mx.nd.array(archive[name], dtype=archive[name].dtype) for name in archive
                }
        params = runtime.load_arrays(path)
    except (mx.MXNetError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a params file: {inference.last_line(error)}"
        ) from None
    if not isinstance(params, dict) and params:
        raise ValueError(f"the arrays in {path} have no names")
    return dict(params)
