"""The ways to run a model that the benchmark compares. Each gives a function that runs it once."""

from __future__ import annotations

import importlib.util
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..api.model import Model
from ..checking.verdict import allowed_error
from ..host import eager, runtime
from ..host.libraries import names
from ..host.runtime import STATIC
from . import export

Run = Callable[[], list[np.ndarray]]
IN_MXNET = ("eager", "hybridized", "fused")
THROUGH_ONNX = ("onnxruntime", "openvino", "ncnn")


def installed() -> list[str]:
    can_export = all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))
    return [name for name in THROUGH_ONNX if can_export and importlib.util.find_spec(name)]


def _calling(block: Any, model: Model) -> Run:
    samples = [runtime.to_ndarray(model.samples[name]) for name in model.inputs]
    return lambda: [each.asnumpy() for each in runtime.as_list(block(*samples))]


def ours(model: Model, backend: str, options: dict[str, Any]) -> Run:
    optimized, _ = model.optimized(backend, options)
    run = _calling(optimized.block(), model)
    vars(run)["tolerance"] = allowed_error(optimized)
    return run


def in_mxnet(model: Model, how: str) -> Run:
    if how == "eager":
        run = eager.stepwise(runtime.to_graph(model.symbol), eager.imperative)
        return lambda: run(model.arrays)
    if how == "fused":
        model, _ = model.optimized(names.OWN_FUSION, {})
    block = model.block()
    block.hybridize(**STATIC)
    return _calling(block, model)


def export_onnx(model: Model, path: Path) -> None:
    """For the samples' sizes alone: the rivals do better when they know the shapes."""
    export.export_model(model, path, None, force=True)
    import onnx

    proto = onnx.load(path, load_external_data=False)
    for port in proto.graph.input:
        for axis, size in zip(port.type.tensor_type.shape.dim, model.samples[port.name].shape):
            axis.dim_value = size
    onnx.save(proto, path)


def onnxruntime(path: Path, samples: dict[str, np.ndarray], threads: int) -> Run:
    import onnxruntime as ort

    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    session = ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, samples)


def openvino(path: Path, samples: dict[str, np.ndarray], threads: int) -> Run:
    # With this module unimportable, OpenVINO uses its own stub and sends nothing.
    modules: dict[str, Any] = sys.modules
    modules["openvino_telemetry"] = None
    import openvino as ov

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    settings["INFERENCE_NUM_THREADS"] = str(threads)
    request = ov.Core().compile_model(str(path), "CPU", settings).create_infer_request()
    return lambda: list(request.infer(samples, share_inputs=True).values())


def ncnn(path: Path, samples: dict[str, np.ndarray], threads: int) -> Run:
    """Converted by ncnn's own pnnx. Its tensors have no batch axis, so the batch must be 1."""
    import ncnn as library

    converter = importlib.util.find_spec("pnnx")  # importing it would need PyTorch
    if not (converter and converter.origin):
        raise RuntimeError("ncnn needs its converter: pip install --no-deps pnnx")
    command = [str(Path(converter.origin).with_name("pnnx")), path.name, "fp16=0"]
    subprocess.run(command, cwd=path.parent, capture_output=True, check=True)
    net = library.Net()
    net.opt.num_threads = threads
    for use in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{use}", False)
    net.load_param(str(path.with_suffix(".ncnn.param")))
    net.load_model(str(path.with_suffix(".ncnn.bin")))

    def run() -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            for name, (sample,) in zip(net.input_names(), samples.values()):
                extractor.input(name, library.Mat(sample))
            return [np.array(extractor.extract(name)[1])[None] for name in net.output_names()]

    return run
