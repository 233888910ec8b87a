"""Writes plans of every format into a folder, for plan_fuzzer.cc to start from."""

import json
import sys
from pathlib import Path

import numpy as np

from subgraph_ext import native
from subgraph_ext.api.model import as_model
from subgraph_ext.testing.random_graphs import random_model, single_operator
from subgraph_ext.testing.recipes import RECIPES

sys.path.insert(0, str(Path(__file__).parents[1]))
from differential import onednn_case
from saved_plans import saved_plans


def regions_of(model):
    for node in model.graph().nodes:
        if node.op == native.NATIVE_OPERATOR:
            yield node.attrs["plan"], node.inputs


def seeds():
    """Each plan, and inputs that have a shape and a dtype."""
    for version in (1, 2):
        for attrs, _, inputs, _ in saved_plans(version):
            yield attrs["plan"], inputs
    for samples in Path(__file__).parents[1].glob("fixtures/int8-*.npz"):
        yield from regions_of(as_model(samples.with_suffix(""), [np.load(samples)["arr_0"]]))
    models = [single_operator(name, seed) for name in RECIPES for seed in range(6)]
    for index, model in enumerate([*models, *map(random_model, range(100))]):
        options = {**onednn_case(index)[1], "mode": "graph", "select": "all"}
        yield from regions_of(model.optimized("onednn_ext", options)[0])


folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for index, (text, inputs) in enumerate(seeds()):
    plan = json.loads(text)
    for entry in [*plan["steps"], *plan["tensors"]]:
        entry.pop("nodes", None), entry.pop("name", None)
    types = [
        {"dtype": native.DTYPES.index(str(each.dtype or "float32")), "shape": each.shape}
        for each in inputs[: len(plan["inputs"])]
    ]
    lines = (json.dumps(each, separators=(",", ":")) for each in (types, plan))
    (folder / f"seed-{index}").write_text("\n".join(lines))
