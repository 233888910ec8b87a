"""Reading saved models as people really have them."""

from __future__ import annotations

import json
import re
import zipfile
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from ..graph.serial import encode
from ..host import inference, runtime, wiring
from ..native import NATIVE_OPERATOR, PYTHON_OPERATOR


def find_files(path: Path, params: Any) -> tuple[Path, Path | None]:
    symbol_file = path if path.is_file() else Path(f"{path}-symbol.json")
    if not symbol_file.is_file():
        raise FileNotFoundError(f"there is neither {path} nor {symbol_file}")
    if params is not None:
        return symbol_file, Path(params)
    pattern = (
        re.escape(symbol_file.name.removesuffix(".json").removesuffix("-symbol"))
        + r"(-\d+)?\.params"
    )
    found = sorted(
        each for each in symbol_file.parent.iterdir() if re.fullmatch(pattern, each.name)
    )
    if len(found) > 1:
        raise ValueError(
            f"there are several params files ({', '.join(each.name for each in found)}); name one"
        )
    return symbol_file, found[0] if found else None


def read_symbol(path: Path) -> Any:
    try:
        # json finds the encoding, a byte-order mark included.
        document = json.loads(path.read_bytes(), strict=False)
        _check_document(document)
        symbol = runtime.from_json(encode(document))
        wiring.check(symbol)
    except (ValueError, LookupError, TypeError, RecursionError, mx.MXNetError) as error:
        raise ValueError(
            f"{path} is damaged, or not an MXNet symbol: {inference.last_line(error)}"
        ) from None
    return symbol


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
        if node["op"] in (NATIVE_OPERATOR, PYTHON_OPERATOR):
            wanted = len(node["subgraphs"][0]["arg_nodes"]) + int(
                node["attrs"].get("__ext_extra_inputs__", 0)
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
    except (mx.MXNetError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a params file: {inference.last_line(error)}"
        ) from None
    if not isinstance(params, dict) and params:
        raise ValueError(f"the arrays in {path} have no names")
    return dict(params)
