"""What several test files share."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn

import subgraph_ext
from subgraph_ext.accuracy import TOLERANCE, largest_error
from subgraph_ext.host import runtime
from subgraph_ext.partition import regions
from subgraph_ext.tools.zoo import random_weight

ROOT = Path(__file__).resolve().parents[1]
only_v1 = pytest.mark.skipif(runtime.IS_V2, reason="MXNet 2.0 does not have this interface")
only_v2 = pytest.mark.skipif(not runtime.IS_V2, reason="MXNet 1.9 does not have this interface")


def sample(*shape, seed=0):
    return runtime.to_ndarray(np.random.default_rng(seed).standard_normal(shape, np.float32))


def small_net(seed=0):
    """A block that is not hybridized, and an input."""
    net = nn.HybridSequential()
    net.add(nn.Conv2D(16, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.Conv2D(40, 3))
    net.add(nn.GlobalAvgPool2D(), nn.Dropout(0.5), nn.Dense(5))
    net.initialize()
    x = sample(2, 3, 12, 10)
    net(x)
    random = np.random.default_rng(seed)
    for name, param in net.collect_params().items():
        param.set_data(runtime.to_ndarray(random_weight(name, param.shape, random)))
    return net, x


def numpy_of(outputs):
    return [
        each if isinstance(each, np.ndarray) else each.asnumpy()
        for each in runtime.as_list(outputs)
    ]


def assert_close(actual, expected):
    assert largest_error(numpy_of(actual), numpy_of(expected)) <= TOLERANCE


def symbol_of(block):
    return block._cached_graph[1]


def ops(symbol):
    return [node.op for node in runtime.to_graph(symbol).nodes if not node.is_variable]


def ops_left(symbol):
    return [node.op for node in regions.left(runtime.to_graph(symbol))]


def native_calls():
    info = subgraph_ext.cache_info()
    return info["hits"] + info["misses"]


def steps(model, **options):
    report = subgraph_ext.explain(model, select="all", **options)
    return [step["step"] for region in report["regions"] for step in region["steps"]]


def kernels(model, *samples, **options):
    report = subgraph_ext.profile(model, *samples, repeats=1, select="all", **options)
    return [each["kernel"] for step in report["steps"] for each in step["operations"]]


def bind(symbol, arrays, **options):
    args = {name: arrays[name] for name in symbol.list_arguments()}
    aux = {name: arrays[name] for name in symbol.list_auxiliary_states()}
    return (symbol._bind if runtime.IS_V2 else symbol.bind)(
        mx.cpu(), args, aux_states=aux, **options
    )


def python(code, *, cwd=None, check=True, timeout=120, **variables):
    """Runs code in a new interpreter that can import this file."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), **variables}
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={key: str(value) for key, value in environment.items() if value is not None},
        cwd=cwd or ROOT / "tests", capture_output=True, text=True, timeout=timeout,
    )  # fmt: skip
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def real_models(variable="SUBGRAPH_EXT_MODELS"):
    folder = os.environ.get(variable)
    if not folder:
        pytest.skip(f"{variable} does not name a folder of real models")
    return Path(folder), {
        each["name"]: each for each in json.loads(Path(folder, "index.json").read_text())
    }


def real_model(name, grow=0, variable="SUBGRAPH_EXT_MODELS", suppresses=False):
    """With its trained weights or seeded ones, and inputs whose images are `grow` pixels larger."""
    from subgraph_ext.api import saved
    from subgraph_ext.api.model import as_model
    from subgraph_ext.host import inference

    folder, index = real_models(variable)
    random = np.random.default_rng(0)
    samples = {}
    for key, spec in index[name]["inputs"].items():
        shape = [
            size + grow if size > 100 and len(spec["shape"]) == 4 else size
            for size in spec["shape"]
        ]
        value = random.uniform(*spec["range"], shape).astype(np.float32)
        samples[key] = np.floor(value) if spec["integer"] else value
    symbol = saved.read_symbol(folder / name / "model-symbol.json")
    graph = runtime.to_graph(symbol)
    for node in graph.nodes:
        if node.op == "_contrib_box_nms" and not suppresses:  # near-ties reorder its output
            graph.outputs = node.inputs
            graph.refresh()
            symbol = runtime.to_symbol(graph)
    if index[name]["trained"]:
        return as_model(symbol, [samples], saved.read_params(folder / name / "model-0000.params"))
    shapes = inference.variable_shapes(graph, {key: value.shape for key, value in samples.items()})
    weights = {
        key: shape for key, shape in shapes.items() if key not in samples and "label" not in key
    }
    return as_model(
        symbol, [samples], {key: _tame_weight(key, shape, random) for key, shape in weights.items()}
    )


def _tame_weight(name, shape, random):
    """Small enough that a hundred residual blocks neither overflow nor saturate a softmax."""
    if name.endswith("std"):
        return random.uniform(50, 70, shape).astype(np.float32)
    return random_weight(name, shape, random) * np.float32(0.7 if len(shape) > 1 else 1)
