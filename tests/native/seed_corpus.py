"""Writes plans of random graphs into a folder, for plan_fuzzer.cc to start from."""

import json
import sys
from pathlib import Path

from subgraph_ext.api import regions
from subgraph_ext.testing.random_graphs import onednn_case, random_model, single_operator
from subgraph_ext.testing.recipes import RECIPES

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
models = [single_operator(name, seed) for name in RECIPES for seed in range(6)]
for index, model in enumerate([*models, *map(random_model, range(100))]):
    options = {**onednn_case(index)[1], "mode": "graph", "select": "all"}
    for node in model.optimized("onednn_ext", options)[0].graph().nodes:
        if plan := regions.plan_of(node):
            for entry, ref in zip(plan["inputs"], node.inputs):
                entry["shape"] = ref.shape
            for entry in [*plan["steps"], *plan["tensors"]]:
                entry.pop("nodes", None), entry.pop("name", None)
            (folder / f"{index}-{node.name}").write_text(json.dumps(plan, separators=(",", ":")))
