import os
from pathlib import Path
from xml.etree import ElementTree

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, ops, small_net, symbol_of

import subgraph_ext
from subgraph_ext.api.model import as_model
from subgraph_ext.testing.builder import Builder, left_to_mxnet
from subgraph_ext.testing.hard_graphs import hard_graph
from subgraph_ext.tools import rivals
from subgraph_ext.tools.samples import FileReader, fitted, read_samples

SHAPE = ("--input", "2,16,9,7")
WRONG_BACKEND = """
import numpy as np, subgraph_ext
class Wrong(subgraph_ext.Backend):
    name, patterns = "wrong", [subgraph_ext.Pattern(["sin", "tanh"])]
    def compile(self, region, options):
        return subgraph_ext.Compiled(region.nodes[0].op.encode())
    def load(self, artifact):
        return np.sin
subgraph_ext.register(Wrong())
"""


def test_optimize_writes_a_model_that_explain_and_profile_read(run):
    assert "wrote fast-symbol.json" in run("optimize", "model", "fast", *SHAPE)
    model = hard_graph("cycle_through_mxnet")
    assert_close(subgraph_ext.load("fast")(model.samples["x0"]), model.run())
    report = run("explain", "fast-symbol.json", *SHAPE, "--json")
    (region,) = report["regions"]
    assert region["frozen"] == ["p0_weight", "p1_bias"] and region["conversions"]
    assert [node["op"] for node in report["left"]] == ["_contrib_quadratic", "elemwise_add"]
    assert "operator _contrib_quadratic is not supported" in run("explain", "model")
    steps = run("profile", "fast", *SHAPE, "--json")["steps"]
    assert any(step["nodes"] == region["nodes"] and step["gflops"] > 0 for step in steps)
    assert steps[-1]["kernel"] == "MXNet" and "GFLOP/s" in run("profile", "model", *SHAPE)


def test_check_finds_the_first_wrong_node_and_optimize_writes_nothing(run, tmp_path):
    (tmp_path / "wrong.py").write_text(WRONG_BACKEND)
    b = Builder()
    y = mx.sym.sin(b.conv(mx.sym.sin(b.input((2, 16, 9, 7)))))
    b.model(mx.sym.tanh(mx.sym.sin(mx.sym.tanh(y, name="culprit")) + y)).save("model")
    wrong = (*SHAPE, "--plugin", "wrong.py", "--backend", "wrong")
    assert run("check", "model", *SHAPE, "--json")["ok"]
    assert run("check", "model", *wrong, "--json", status=1)["first_wrong_node"] == "culprit"
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "nothing was written" in run("optimize", "model", "fast", *wrong, status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert run("check", "model", *wrong, "--tolerance", "10", "--json")["tolerance"] == 10
    assert "despite the mismatch" in run("optimize", "model", "forced", *wrong, "--force")
    assert (tmp_path / "forced-0000.params").exists()


def test_draw_colours_regions_and_keeps_names_as_text(run):
    b = Builder()
    name = '<script>&"é"\x1b'
    b.model(b.conv(left_to_mxnet(b.conv(b.input((1, 3, 5, 5)), name=name)))).save("model")
    run("draw", "model", "graph.svg")
    root = ElementTree.parse("graph.svg").getroot()
    assert name.replace("\x1b", r"\x1b") in [each.text for each in root.iterfind(".//{*}text")]
    assert len({each.get("fill") for each in root.iterfind(".//{*}g/{*}rect")}) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("check", "absent"), "neither absent nor"),
        (("check", "model"), "--input x0=SHAPE"),
        (("check", "model", "-i", "y=1,2"), "no input 'y'"),
        (("check", "model", "-i", "1,3,9,7"), "weight 'p0_weight' has shape"),
        (("check", "model", "-i", "big"), "not 'big'"),
        (("check", "model", *SHAPE, "-o", "threads"), "NAME=VALUE"),
        (("check", "model", *SHAPE, "-b", "nope"), "no backend 'nope'"),
        (("bench", "model", *SHAPE, "--runners", "ours,tvm"), "no runner 'tvm'"),
        (("optimize", "model", "absent/out", *SHAPE), "no folder absent"),
        (("check", "model", *SHAPE, "-o", "winograd=2"), "type bool"),
        (("check", "model", *SHAPE, "--tolerance", "nan"), "tolerance must be"),
        (("check", "model", *SHAPE, "--outputs", "absent"), "no output or node 'absent'"),
        (("check", "model", *SHAPE, "--outputs", "7"), "no output 7"),
        (("check", "model", "-i", "x0=1,2", "-i", "x0=1,2"), "given twice"),
        (("check", "model", "-i", "a=b/absent.npy"), "absent.npy"),
        (("draw", "model", "graph.png"), ".svg"),
        (("draw", "model", "absent/graph.svg"), "no folder absent"),
        (("check", "model", *SHAPE, "--plugin", "absent.py"), "absent.py"),
    ],
)
def test_bad_input_gets_one_line(run, arguments, message):
    output = run(*arguments, status=2)
    assert message in output and output.count("\n") == 1


@pytest.mark.parametrize(
    ("word", "frozen"),
    [("0", 0), ("No", 0), ("OFF", 0), ("FALSE", 0), ("1", 2), ("yes", 2), ("On", 2)],
)
def test_booleans_as_people_type_them(run, word, frozen):
    (region,) = run("explain", "model", "-o", f"freeze={word}", "--json")["regions"]
    assert len(region["frozen"]) == frozen


@pytest.mark.parametrize("dtype", ["uint8", "int64", "uint16", "float16", ">f4", ">i4", "bool"])
def test_a_sample_of_any_dtype_gives_the_same_result(run, dtype):
    values = np.random.default_rng(0).integers(0, 2, (2, 16, 9, 7))
    Path("lr=0.1").mkdir()
    np.save("lr=0.1/x=1.npy", np.asfortranarray(values.astype(dtype)))
    np.save("clean.npy", values.astype(np.float32))
    expected = run("check", "model", "-i", "clean.npy", "--json")
    for text in ("lr=0.1/x=1.npy", "x0=lr=0.1/x=1.npy"):
        assert run("check", "model", "-i", text, "--json") == expected


def test_integers_stay_integers_where_the_model_takes_them(run):
    ids = mx.sym.var("ids")
    as_model(mx.sym.Cast(ids - 2**24, dtype="float32"), [np.ones(2, np.int32)]).save("shift")
    np.save("ids.npy", np.array([2**24 + 1, 2**24 + 3], np.int32))
    model = fitted(as_model("shift", read_samples(["ids.npy"], FileReader(None, {}, []), None)))
    assert model.run()[0].tolist() == [1, 3]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.touch(), "is empty"),
        (lambda path: np.save(path, np.ones((0, 16, 9, 7))), "is empty"),
        (lambda path: np.save(path, np.array(["a"])), "not real numbers"),
        (lambda path: np.save(path, np.array([{}])), "not a .npy file of numbers"),
        (lambda path: path.write_text("1,2,3"), "not a .npy file"),
        (lambda path: (np.save(path, np.ones(99)), os.truncate(path, 200)), "is truncated"),
    ],
)
def test_a_bad_sample_gets_one_line(run, write, message):
    write(Path("x.npy"))
    output = run("check", "model", "-i", "x.npy", status=2)
    assert "x.npy" in output and message in output and output.count("\n") == 1


def test_folders_as_the_output_and_as_the_model(run):
    run("optimize", "model-symbol.json", "new/", *SHAPE)
    run("draw", "model-0000.params", "new")
    assert sorted(os.listdir("new")) == ["model-0000.params", "model-symbol.json", "model.svg"]
    assert run("explain", "new", "--json")["regions"]


def test_a_layer_has_one_row_and_a_group_is_seen():
    b = Builder()
    x = b.conv(b.input((1, 32, 32, 32)), name="first")
    x = b.conv(x, num_group=16, name="depthwise")
    model = b.model(b.conv(x, 24, (1, 1), name="pointwise"))
    steps = subgraph_ext.profile(model, repeats=1)["steps"]
    layers = [step["nodes"] for step in steps if step["step"] != "output"]
    assert layers == [["first"], ["depthwise", "pointwise"]]
    assert steps[0]["ms"] == pytest.approx(sum(each["ms"] for each in steps[0]["operations"]))
    report = subgraph_ext.explain(model)
    (group,) = report["regions"][0]["groups"]
    assert group["nodes"] == layers[1] and group["group"] in str(report)


def test_an_error_in_a_plugin_keeps_its_traceback(run, tmp_path):
    (tmp_path / "faulty.py").write_text("raise ValueError('a slip')")
    with pytest.raises(ValueError, match="a slip"):
        run("check", "model", *SHAPE, "--plugin", "faulty.py")


def test_bench_runs_a_runner_and_checks_it(run):
    """The example in docs/tools.md runs several in turn."""
    np.save("x.npy", np.ones((2, 16, 9, 7)))
    given = ("-i", "x0=x.npy", "--rounds", "1", "--runners", "ours:layout=nhwc")
    (result,) = run("bench", "model", *given, "--json")["runners"].values()
    assert result["agrees"] and result["ratio"] == 1 and min(result["ms"], result["peak_mb"]) > 0


@pytest.mark.parametrize("rival", [*rivals.IN_MXNET, "onnxruntime"])
def test_a_rival_gives_mxnets_answer(rival, tmp_path):
    model = hard_graph("addend_is_an_input")
    if rival in rivals.IN_MXNET:
        call = rivals.in_mxnet(model, rival)
    elif rival in rivals.installed():
        rivals.export_onnx(model, tmp_path / "model.onnx")
        samples = {name: each.asnumpy() for name, each in model.samples.items()}
        call = rivals.onnxruntime(tmp_path / "model.onnx", samples, 1)
    else:
        pytest.skip("the extra [onnx] is not installed")
    assert_close(call(), hard_graph("addend_is_an_input").reference())


def test_doctor(run):
    report = run("doctor", "--json")
    assert (
        report["host"].endswith(mx.__version__)
        and report["ABI"] == 11
        and report["oneDNN"].startswith("3.")
    )
    assert subgraph_ext.lib_path() in report["libraries"] and report["threads"] >= 1


def test_a_gluon_export_loads(tmp_path):
    net, x = small_net()
    net.optimize_for(x, backend="onednn_ext")
    net.export(str(tmp_path / "model"), epoch=12)
    loaded = subgraph_ext.load(tmp_path / "model")
    assert ops(symbol_of(loaded)) == ["_onednn_ext"]
    assert_close(loaded(x), net(x))
