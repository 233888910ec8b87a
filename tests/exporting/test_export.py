"""`export_onnx` and `subgraph-ext export`."""

import json
from collections import Counter

import mxnet as mx
import numpy as np
import pytest
from helpers import ROOT, assert_close, sample, small_net
from int8_models import quantized_by_mxnet
from networks import random_network
from onnx_plugin import NAME, onnx, onnxruntime

import subgraph_ext
from subgraph_ext import export_onnx
from subgraph_ext.accuracy import signal_to_noise
from subgraph_ext.exporting import chains, protos
from subgraph_ext.exporting.writer import FORMS
from subgraph_ext.ir.kinds import KINDS, Softmax
from subgraph_ext.testing.builder import Builder, left_to_mxnet
from subgraph_ext.testing.random_graphs import describe, random_model, verdict_on
from subgraph_ext.tools.cli import main

sym = mx.sym


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def run(path, *arrays):
    session = onnxruntime.InferenceSession(str(path))
    names = [each.name for each in session.get_inputs()]
    return session.run(None, {name: x.asnumpy() for name, x in zip(names, arrays)})


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def test_every_kind_of_step_and_every_function_has_an_onnx_form():
    assert set(KINDS.values()) <= set(FORMS)
    header = (ROOT / "lib_src/kernels/fused_ops.h").read_text()
    functions = {each.partition(")")[0] for each in header.split(" X(")[1:]}
    assert functions == {*chains.UNARY, *chains.BINARY, *chains.FILLS}


def test_a_block_keeps_its_batch_and_image_size_free(path):
    net, x = small_net()
    report = export_onnx(net, path, x)
    onnx.checker.check_model(path, full_check=True)
    assert [*report["inputs"].values(), *report["outputs"].values()] == [
        (None, 3, None, None),
        (None, 5),
    ]
    assert [list(each["shapes"].values()) for each in report["checks"]] == [
        [x.shape],
        [(3, 3, 13, 11)],
    ]
    other = sample(5, 3, 7, 30)
    assert_close(run(path, other), net(other))
    assert list(path.parent.iterdir()) == [path]


def test_inputs_and_outputs_keep_their_names_and_order(path):
    a, b = sym.var("a"), sym.var("b")
    y = sym.broadcast_sub(a, b, name="y")
    symbol = sym.Group([sym.exp(y, name="z"), y, y, a, *sym.split(y, 2, name="half")])
    samples = sample(3, 4), sample(3, 4, seed=1)
    report = export_onnx(symbol, path, *samples, inputs=["b", "a"])
    onnx.checker.check_model(path, full_check=True)
    assert list(report["inputs"]) == ["b", "a"]
    names = ["z_output", "y_output", "y_output_1", "a", "half_output0", "half_output1"]
    assert [each.name for each in onnx.load(path).graph.output] == names
    assert_close(run(path, *samples)[1], samples[1] - samples[0])


def test_a_size_that_a_rank_depends_on_is_fixed(path):
    report = export_onnx(sym.softmax(sym.squeeze(sym.var("x")), axis=0), path, sample(1, 5))
    assert report["inputs"] == {"x": (1, None)} and len(report["checks"]) == 2


def test_a_size_that_only_mxnets_inference_lets_through_is_fixed(path):
    b = Builder()
    report = export_onnx(b.model(b.batch_norm(b.input((2, 4, 5)))), path)
    assert report["inputs"] == {"x0": (None, 4, None)}


def test_the_command_cuts_a_training_head_and_takes_outputs(path, tmp_path, capsys, classic):
    b = Builder()
    hidden = sym.relu(b.dense(b.input((2, 6)), 4), name="hidden")
    symbol = sym.SoftmaxOutput(b.dense(hidden, 3), name="softmax")
    symbol.save(str(tmp_path / "net-symbol.json"))
    mx.nd.save(
        str(tmp_path / "net-0003.params"), {f"arg:{k}": mx.nd.array(v) for k, v in b.params.items()}
    )
    command = ["export", str(tmp_path / "net"), str(path), "--input", "2,6"]
    assert main(command) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == ["inputs: x0 (?, 6)", "outputs: softmax_output (?, 3)"]
    assert lines[-1] == f"wrote {path}"
    assert main([*command, "--outputs", "hidden", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["outputs"] == {"hidden_output": [None, 4]}


def test_what_cannot_be_exported_is_named_with_the_outputs_that_avoid_it(path):
    b = Builder()
    hidden = sym.relu(b.dense(b.input((2, 6)), 4), name="hidden")
    model = b.model(sym.exp(left_to_mxnet(hidden, name="odd")))
    path.write_bytes(b"earlier")
    with pytest.raises(
        ValueError, match=r"'odd' \(_contrib_quadratic\): .* --outputs hidden_output$"
    ):
        export_onnx(model, path)
    assert path.read_bytes() == b"earlier"
    assert export_onnx(model, path, outputs="hidden_output")["ok"]


@pytest.mark.parametrize("wrong_at", [2, 3])
def test_a_mismatch_at_either_size_leaves_an_earlier_file_whole(wrong_at, path, monkeypatch):
    def wrong(g, kind, x):
        return g.Softmax(x) + g.Equal(x.size(0), wrong_at).cast("float32")

    monkeypatch.setitem(FORMS, Softmax, wrong)
    symbol, x = sym.softmax(sym.var("x")), sample(2, 7)
    path.write_bytes(b"earlier")
    with pytest.raises(ValueError, match=rf"at x \({wrong_at}, .\): MISMATCH"):
        export_onnx(symbol, path, x)
    assert path.read_bytes() == b"earlier" and list(path.parent.iterdir()) == [path]
    assert not export_onnx(symbol, path, x, force=True)["ok"] and operators(path)["Equal"]


def test_weights_past_the_limit_go_to_external_data(path, monkeypatch):
    monkeypatch.setattr(protos, "MOST_BYTES", 10_000)
    net, x = small_net()
    assert export_onnx(net, path, x)["files"] == [str(path), f"{path}.data"]
    assert path.stat().st_size < 10_000
    onnx.checker.check_model(path)
    assert_close(run(path, x), net(x))


@pytest.mark.parametrize("name", ["frozen-1", "live-1", "frozen-2"])
def test_a_model_that_was_saved_optimized(name, path):
    with np.load(ROOT / f"tests/fixtures/expected-{name[-1]}.npz") as saved:
        export_onnx(ROOT / "tests/fixtures" / name, path, saved["x"])
        assert_close(run(path, mx.nd.array(saved["x"])), saved["y"])


def test_float16_weights_stay_float16(path):
    net, x = small_net()
    assert export_onnx(subgraph_ext.optimize(net, x, precision="float16"), path, x)["ok"]
    dtypes = [each.data_type for each in onnx.load(path).graph.initializer if len(each.dims) == 4]
    assert dtypes == [onnx.TensorProto.FLOAT16] * 2


def test_weights_that_another_backend_froze_are_refused(path):
    net, x = small_net()
    with pytest.raises(ValueError, match="only the backend 'onnxruntime' can read its weights"):
        export_onnx(subgraph_ext.optimize(net, x, backend=NAME), path, x)


@pytest.mark.filterwarnings("ignore:QDQ has no form")
@pytest.mark.parametrize("name", ["int8-2", "int8-2-mixed"])
def test_our_int8_comes_out_with_int8_weights(name, path):
    with np.load(ROOT / f"tests/fixtures/{name}.npz") as saved:
        report = export_onnx(ROOT / "tests/fixtures" / name, path, saved["arr_0"], tolerance=0.03)
    assert report["ok"] and operators(path)["DequantizeLinear"]


def test_our_int8_convolutions_are_qdq_and_a_dense_layer_is_named(path):
    b = Builder()
    x = b.input((2, 16, 12, 12))
    y = sym.relu(b.batch_norm(b.conv(sym.relu(b.conv(x, 32)), 32), fix_gamma=False))
    model = b.model(b.dense(sym.Pooling(b.conv(y, 32) + y, kernel=(2, 2), stride=(2, 2)), 64))
    fast = subgraph_ext.optimize(model, precision="int8", calibration=[model.samples["x0"]])
    with pytest.warns(UserWarning, match="compute in float32: fullyconnected"):
        export_onnx(fast, path, model.samples["x0"], tolerance=0.03)
    nodes = onnx.load(path).graph.node
    producers = {node.output[0]: node.op_type for node in nodes}
    sources = [
        producers[name] for node in nodes if node.op_type == "Conv" for name in node.input[:2]
    ]
    assert sources == ["DequantizeLinear"] * 6


@pytest.mark.filterwarnings("ignore:Cannot decide type", "ignore:register_op_hook")
@pytest.mark.parametrize("mode", ["smart", "full"])
def test_what_mxnet_quantized_is_qdq_that_onnx_runtime_runs_on_integers(mode, path, tmp_path):
    b = Builder()
    y = b.input((2, 8, 12, 12))
    for _ in range(3):
        y = sym.Activation(b.batch_norm(b.conv(y), fix_gamma=False), "relu")
    model = b.model(b.dense(sym.flatten(sym.Pooling(y, kernel=(2, 2), stride=(2, 2))), 10))
    assert export_onnx(quantized_by_mxnet(model, quantize_mode=mode), path)["ok"]
    assert signal_to_noise(run(path, model.samples["x0"])[0], model.reference()[0]) > 20
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(str(path), settings)
    assert operators(tmp_path / "fused.onnx")["QLinearConv"] == 3


def test_equal_elements_may_be_sorted_in_another_order(path):
    b = Builder()
    x = b.indices((2, 200), 0, 3)
    values, places = sym.topk(x, k=90, ret_typ="both", name="top")
    report = export_onnx(b.model(sym.argsort(x, name="all") + 0, values + places), path)
    assert report["checks"][0]["near_ties"] == ["all", "top"]


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 120), marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "make", [random_model, lambda seed: random_network(seed)[0]], ids=["graphs", "networks"]
)
def test_random_models(make, seeds, path):
    checked = 0
    for seed in seeds:
        model = make(seed)
        nodes = [node for node in model.graph().nodes if not (node.is_variable or node.subgraphs)]
        if any(map(subgraph_ext.onnx_refusal, nodes)):
            continue
        try:
            expected = model.reference()
        except mx.MXNetError:
            continue
        report = export_onnx(model, path, force=True)
        onnx.checker.check_model(path, full_check=True)
        if not report["ok"]:  # the random testers know where MXNet's answer is no reference
            actual = run(path, *(model.samples[name] for name in model.inputs))
            verdict = verdict_on(model, actual, expected)
            assert verdict == "ill-conditioned", f"seed {seed}: {report}\n{describe(model)}"
        checked += report["ok"]
    assert checked >= len(seeds) / 2
