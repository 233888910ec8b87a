"""The plugin in examples/onnxruntime_backend."""

import ast
import gc
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import pytest
from helpers import assert_close, ops, ops_left, python, sample, small_net
from onnx_plugin import FOLDER, NAME, onnxruntime

import subgraph_ext
from subgraph_ext.api.model import as_model
from subgraph_ext.testing import Conformance, assert_matches
from subgraph_ext.testing.builder import Builder
from subgraph_ext.tools.cli import main
from subgraph_ext.tools.zoo import zoo_block


class TestOnnxRuntime(Conformance):
    backend = NAME
    graphs = 20


@pytest.fixture
def sessions(monkeypatch):
    """The providers and threads of each session that is made."""
    made, real = [], onnxruntime.InferenceSession

    def session(model, settings, providers):
        made.append((providers, settings.intra_op_num_threads))
        return real(model, settings, providers)

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    gc.collect()
    return made


def test_it_uses_only_public_names():
    tree = ast.parse((FOLDER / "onnxruntime_backend.py").read_text())
    imports = [each for each in ast.walk(tree) if "subgraph_ext" in getattr(each, "module", "")]
    assert [each.module for each in imports] == ["subgraph_ext"]
    assert {each.name for each in imports[0].names} <= set(subgraph_ext.__all__)


@pytest.mark.parametrize("name", ["squeezenet1.1", "mobilenetv2_0.25"])
def test_it_takes_a_zoo_model_whole_and_freezes_it(name):
    net, x = zoo_block(name)
    model = as_model(net, [x])
    optimized, _ = model.optimized(NAME, {})
    assert ops(optimized.symbol) == ["_subgraph_ext_python"] and len(optimized.params) == 1
    assert_close(optimized.run(), model.run())


def test_it_takes_a_recurrent_layer_whose_first_state_has_no_batch_size(classic):
    b = Builder()
    state = mx.sym.zeros((1, 0, 3))
    y = mx.sym.RNN(
        b.input((5, 2, 4)), b.weight((81,)), state, state_size=3, num_layers=1, mode="gru"
    )
    model = b.model(y * 2)
    optimized, _ = model.optimized(NAME, {})
    assert ops_left(optimized.symbol) == []
    assert_close(optimized.run(), model.run())


def test_options_reach_the_session_and_are_saved(sessions, tmp_path):
    net, x = small_net(1)
    providers = [("CPUExecutionProvider", {})]
    fast = subgraph_ext.optimize(net, x, backend=NAME, providers=providers, threads=3)
    assert_close(fast(x), net(x))
    assert_close(fast(sample(1, 3, 9, 20)), net(sample(1, 3, 9, 20)))
    fast.export(str(tmp_path / "model"))
    assert_close(
        subgraph_ext.Predictor(tmp_path / "model", backend=NAME, threads=1)(x.asnumpy()), net(x)
    )
    assert sessions == [(providers, 3), (providers, 1)]


def test_live_weights_are_loaded_once_for_each_change_and_train(sessions):
    (net, x), (stock, _) = small_net(2), small_net(2)
    net.optimize_for(x, backend=NAME, freeze=False)
    for loads in (1, 2):
        for _ in range(3):
            assert_close(net(x), stock(x))
        assert len(sessions) == loads
        for each in (net, stock):
            with mx.autograd.record(train_mode=False):
                y = each(x)
            y.backward()
            mx.gluon.Trainer(each.collect_params(), "sgd").step(2)


def test_a_predictor_calls_it_from_many_threads():
    net, x = small_net()
    predictor = subgraph_ext.Predictor(net, x, backend=NAME)
    images = [sample(1, 3, size, size) for size in range(8, 14)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(predictor, [each.asnumpy() for each in images]))
    assert_close(results, [net(each) for each in images])


def test_it_takes_what_the_onednn_backend_leaves():
    net, x = small_net()
    both = "onednn_ext, onnxruntime"
    options = {"mode": "library", "providers": "CPUExecutionProvider", "threads": 1}
    assert_matches(net, x, backend=both, takes=["Convolution"], **options)
    b = Builder()
    y = b.conv(mx.sym.LRN(b.conv(b.input((1, 4, 8, 8))), nsize=3, beta=-1))
    model = b.model(y)
    report = subgraph_ext.explain(model, backend="onnxruntime,onednn_ext", select="all")
    assert [each["backend"] for each in report["regions"]] == [NAME, "onednn_ext", NAME]
    assert report["left"] == []


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("providers=Abacus", "there is no provider 'Abacus'; this onnxruntime has: "),
        ("provider=Abacus", "backend 'onnxruntime' has no option 'provider'; it has: "),
    ],
)
def test_a_mistake_gets_one_line(option, message, tmp_path, capsys):
    net, x = small_net()
    as_model(net, [x]).save(tmp_path / "model")
    assert main(["explain", str(tmp_path / "model"), "-b", NAME, "-o", option]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"subgraph-ext: error: {message}")


def test_a_saved_provider_that_this_machine_lacks_is_named(monkeypatch):
    net, x = small_net(3)
    fast = subgraph_ext.optimize(net, x, backend=NAME)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["Abacus"])
    with pytest.raises(mx.MXNetError, match="cannot run this model: there is no provider 'CPU"):
        fast(x).asnumpy()


def test_the_entry_point_and_a_missing_onnxruntime(tmp_path):
    points = (FOLDER / "pyproject.toml").read_text().split("[project.entry-points.")[1]
    (tmp_path / "plugin-1.dist-info").mkdir()
    (tmp_path / "plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    (tmp_path / "plugin-1.dist-info/entry_points.txt").write_text("[" + points.replace('"', ""))
    net, x = small_net()
    as_model(net, [x]).save(tmp_path / "model")
    code = """
        import sys
        from subgraph_ext.tools.cli import main
        command = ["check", "model", "-i", "1,3,8,8", "-b", "onnxruntime"]
        sys.modules["onnxruntime"] = None
        assert main(command) == 2
        del sys.modules["onnxruntime"]
        assert main(command) == 0
    """
    result = python(code, cwd=tmp_path, PYTHONPATH=f"{tmp_path}:{FOLDER}")
    (line,) = [line for line in result.stderr.splitlines() if not line.startswith("[")]
    assert line.startswith("subgraph-ext: error: backend 'onnxruntime' cannot be imported: ")
    assert result.stdout.startswith("largest error")
