"""Exports a model as an ONNX file, after checking that in ONNX Runtime against MXNet."""

from __future__ import annotations

import functools
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from ..api.model import Model, as_model
from ..api.outputs import Choice
from ..checking.draws import with_draws_as_inputs
from ..checking.reference import draws_samples
from ..checking.resizing import Sizes
from ..checking.stable_sorts import with_stable_sorts
from ..checking.verdict import judge_outputs, plain_answer
from ..exporting import protos
from ..exporting.models import OnnxModel
from ..exporting.nodes import NodesRefused
from ..exporting.tensors import Shape
from ..files import replace_files, require_writable
from ..graph import Graph, Node
from ..host import inference, runtime
from ..host.compiling.fidelity import faithful_graph
from ..ir.quantized import is_quantized
from ..ir.zeros import tie_inferred_sizes
from ..partition.bodies import bodies_in
from .check import allowed_error, require_tolerance
from .report import Report, some

Run = Callable[[Model], list[np.ndarray]]  # on a model's samples
_QUANTIZED_TOLERANCE = 0.25  # a byte that rounds the other way changes all that follows it
_MOST_NAMED = 5


def export_onnx(
    model: Any,
    path: str | os.PathLike[str],
    *samples: Any,
    params: Any = None,
    inputs: Sequence[str] | None = None,
    outputs: Choice | None = None,
    tolerance: float | None = None,
    force: bool = False,
) -> Report:
    """Writes the model, in any form that `optimize` takes, as an ONNX file.

    It raises a ValueError, and writes nothing, if a node has no ONNX form, or if ONNX Runtime's
    answers differ from MXNet's at the samples or at a second size. `force` writes despite the latter.
    """
    source = as_model(model, samples, params, inputs, outputs)
    report = export_model(source, Path(path), tolerance, force)
    if "files" not in report:
        raise ValueError(str(report))
    return report


def export_model(model: Model, path: Path, tolerance: float | None, force: bool) -> Report:
    """The report has `files` if they were written."""
    require_tolerance(tolerance)
    if not model.samples:
        raise ValueError(f"export needs sample inputs, for {model.inputs}")
    require_writable(path)
    _onnx_runtime()  # before the slow part
    graph, sizes = _prepared(model), Sizes(model)
    exported = _converted(graph, sizes.shapes, model.symbol.list_outputs())
    if tolerance is None:
        is_rounded = any(map(is_quantized, graph.nodes))
        tolerance = max(allowed_error(model), _QUANTIZED_TOLERANCE * is_rounded)
    with tempfile.TemporaryDirectory(prefix=".export", dir=path.parent) as folder:
        drafts = exported.save(Path(folder, path.name))
        checks = _checks(model, sizes, drafts[0], tolerance)
        data: dict[str, Any] = {
            "ok": all(each["ok"] for each in checks),
            "tolerance": tolerance,
            "checks": checks,
            "inputs": {x.name: x.shape for x in exported.contents.inputs},
            "outputs": {x.name: x.shape for x in exported.contents.outputs},
        }
        if data["ok"] or force:
            moves = {path.with_name(each.name): functools.partial(_move, each) for each in drafts}
            replace_files(moves)
            data["files"] = list(map(str, moves))
    if "files" in data and (layers := exported.unrounded_layers):
        warnings.warn(
            f"QDQ has no form for ranges that each call finds, so these quantized layers compute in "
            f"float32: {some(layers)}",
            stacklevel=3,
        )
    return Report(data, _described(data))


def _move(source: Path, target: Path) -> bool:
    source.replace(target)
    return True


def _prepared(model: Model) -> Graph:
    graph = faithful_graph(model.symbol)
    tie_inferred_sizes(graph)
    graph.params = {
        name: runtime.view(array.tostype("default") if array.stype != "default" else array)
        for name, array in model.params.items()
    }
    specs = {name: runtime.spec_of(each) for name, each in model.samples.items()}
    inference.annotate(graph, {key: spec._replace(stype="default") for key, spec in specs.items()})
    _annotate_bodies(graph)
    return graph


def _annotate_bodies(graph: Graph) -> None:
    for body in bodies_in(graph):
        with body.opened():
            inference.annotate(body.graph, body.specs)
            _annotate_bodies(body.graph)


def _converted(graph: Graph, inputs: Mapping[str, Shape], outputs: Sequence[str]) -> OnnxModel:
    try:
        return OnnxModel(graph, inputs, outputs)
    except NodesRefused as refusal:
        reasons = refusal.reasons
    named = [f"'{node.name}' ({node.op}): {why}" for node, why in reasons.items()]
    more = f"; and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    ends = ",".join(_ends_before(graph, set(reasons)))
    hint = f". The model before that exports with --outputs {ends}" if ends else ""
    raise ValueError(f"cannot export {'; '.join(named[:_MOST_NAMED])}{more}{hint}")


def _ends_before(graph: Graph, refused: set[Node]) -> list[str]:
    """The names of the last tensors that depend on an input, and on none of these nodes."""
    varying = {node for node in graph.variables if not node.is_param}
    for node in graph.nodes:
        sources = {ref.node for ref in node.inputs}
        if sources & refused:
            refused.add(node)
        if sources & varying:
            varying.add(node)
    read = [
        *graph.outputs,
        *(ref for node in graph.nodes if node in refused for ref in node.inputs),
    ]
    ends = [
        ref
        for ref in dict.fromkeys(read)
        if ref.node in varying and ref.node not in refused and not ref.node.is_variable
    ]
    return runtime.to_symbol(graph, ends).list_outputs() if ends else []


def _onnx_runtime() -> Any:
    protos.require("onnx")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return protos.require("onnxruntime")


def runner(path: Path) -> Run:
    """Runs the file in ONNX Runtime."""
    onnxruntime = _onnx_runtime()
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4  # an error is raised anyway
    threads = os.environ.get("OMP_NUM_THREADS", "")
    settings.intra_op_num_threads = int(threads) if threads.isdigit() else 0
    session = onnxruntime.InferenceSession(str(path), settings, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda model: session.run(None, {name: model.samples[name].asnumpy() for name in names})


def _checks(model: Model, sizes: Sizes, path: Path, tolerance: float) -> list[dict[str, Any]]:
    """At the samples, and at the first other size at which MXNet runs."""
    opened = functools.cache(lambda: runner(path))

    def run_part(part: Model) -> list[np.ndarray]:
        shapes = {name: sizes.shapes.get(name, part.samples[name].shape) for name in part.inputs}
        exported = _converted(_prepared(part), shapes, part.symbol.list_outputs())
        return runner(exported.save(path.with_name(f"part-{path.name}"))[0])(part)

    def check(case: Model, expected: list[np.ndarray]) -> dict[str, Any]:
        shapes = {"shapes": {name: case.samples[name].shape for name in case.inputs}}
        try:
            actual = opened()(case)
        except Exception as error:  # ONNX Runtime's errors have no base of their own
            return {**shapes, "ok": False, "failure": inference.last_line(error)}
        is_alike = [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
        if is_alike and draws_samples(case):
            case = with_draws_as_inputs(case)
            actual, expected = run_part(case), plain_answer(case)
        verdict = judge_outputs(case, actual, expected, tolerance, run_part)
        if not verdict.ok:
            stable, tied = with_stable_sorts(case)
            if tied and judge_outputs(case, actual, stable, tolerance).ok:
                verdict.ok, verdict.near_ties = True, tied
        return {
            **shapes,
            "ok": verdict.ok,
            "error": verdict.error,
            "near_ties": verdict.near_ties,
            "float64": verdict.float64,
        }

    checks = [check(model, plain_answer(model))]
    for other in sizes.others():
        try:
            expected = plain_answer(other)
        except mx.MXNetError:
            continue
        return [*checks, check(other, expected)]
    return checks


def _shapes(shapes: Mapping[str, Shape]) -> str:
    def shown(shape: Shape) -> str:
        return ", ".join("?" if size is None else str(size) for size in shape or ())

    return ", ".join(f"{name} ({shown(shape)})" for name, shape in shapes.items())


def _described(data: Mapping[str, Any]) -> str:
    lines = [f"{side}: {_shapes(data[side])}" for side in ("inputs", "outputs")]
    for each in data["checks"]:
        if "failure" in each:
            outcome = f"ONNX Runtime fails: {each['failure']}"
        elif not each["ok"]:
            outcome = f"MISMATCH: largest error {each['error']:.1e}, above {data['tolerance']:g}"
        else:
            outcome = f"largest error {each['error']:.1e}"
            if each["near_ties"]:
                outcome += f", from ties or near-ties in {some(each['near_ties'])}"
            elif each["float64"]:
                outcome += ", and as near to float64 as MXNet"
        lines.append(f"at {_shapes(each['shapes'])}: {outcome}")
    if len(data["checks"]) == 1:
        lines.append("MXNet takes no second size to check")
    if "files" not in data:
        return "\n".join([*lines, "nothing was written; see --tolerance and --force"])
    despite = "" if data["ok"] else " despite the mismatch"
    return "\n".join([*lines, f"wrote {' and '.join(data['files'])}{despite}"])
