"""Writes small params and symbol files into a folder, for reader_fuzzer.cc to start from."""

import json
import sys
import zipfile
from pathlib import Path
from unittest import mock

import mxnet as mx
import numpy as np

from subgraph_ext import native
from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
arrays = {f"arg:{dtype}": np.ones((2, 3), dtype) for dtype in native.DTYPES[:-1]}
np.savez(folder / "plain", **arrays)
np.savez_compressed(folder / "compressed", a=np.ones(3))
with mock.patch.object(zipfile, "ZIP64_LIMIT", 10):
    np.savez(folder / "wide", a=np.ones(3), b=np.ones((), bool))
dense = {name: mx.nd.array(each, dtype=each.dtype) for name, each in arrays.items()}
mx.nd.save(str(folder / "dense"), dense)
if not runtime.IS_V2:
    sparse = {kind: mx.nd.ones((2, 2)).tostype(kind) for kind in ("csr", "row_sparse")}
    mx.nd.save(str(folder / "sparse"), sparse)

b = Builder()
first = b.dense(b.input((1, 2)), 2)
model = b.model(b.dense(first, 2), first)
for mode in ("graph", "library"):
    document = json.loads(runtime.to_json(model.optimized("onednn_ext", {"mode": mode})[0].symbol))
    for node in document["nodes"]:
        if "subgraphs" in node:  # plan_fuzzer.cc has the plans
            node["subgraphs"], node["attrs"]["plan"] = [{"a": [1]}], '"\xe9\U0001f600"'
    (folder / mode).write_text(json.dumps(document, separators=(",", ":")))
