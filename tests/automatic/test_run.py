"""Scripts that nobody edits: `subgraph-ext run`, and the variables behind it."""

import logging
import re
import textwrap

import numpy as np
import pytest
from helpers import assert_close, bind, python, small_net

import subgraph_ext
from subgraph_ext import Backend, Compiled
from subgraph_ext.automatic import hybridizing
from subgraph_ext.host import runtime
from subgraph_ext.testing.hard_graphs import hard_graph
from subgraph_ext.tools.cli import main

SCRIPT = """
    import sys
    import mxnet as mx
    from mxnet.gluon import nn

    F = mx.np if mx.npx.is_np_array() else mx.nd

    def left_to_mxnet(*args):
        if F is mx.nd:
            return args[0].contrib.quadratic(args[1], b=1)
        return mx.nd.contrib.quadratic(args[0].as_nd_ndarray(), b=1).as_np_ndarray()

    class Lazy(nn.HybridSequential): pass
    class Eager(nn.HybridSequential): pass

    x = F.ones((2, 3))
    for net in (Lazy(), Eager()):
        net.add(nn.Dense(4, "relu"), nn.Dense(2), nn.HybridLambda(left_to_mxnet))
        net.initialize()
        net.hybridize(isinstance(net, Lazy))
        with mx.autograd.record():
            net(x)
        for _ in range(10):
            net(x).wait_to_read()
    print(sys.argv[1:])
"""


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "my script.py"
    path.write_text(textwrap.dedent(SCRIPT))
    return str(path)


def row(text, model):
    return re.split(r"\s\s+", re.search(rf"^{model}  .*", text, re.M)[0])[1:]


def test_run_ends_with_a_table(script, capfd):
    assert main(["run", "--check", "-o", "threads=1", script, "--check", "a b"]) == 0
    out, err = capfd.readouterr()
    assert out == "['--check', 'a b']\n"
    *counts, _, _, error, speed_up = row(err, "Lazy")
    assert counts == ["11", "10", "1", "3 of 4"] and float(error) < 1e-4 < float(speed_up[:-1])
    assert row(err, "Eager") == ["11", "0", "-", "-", "0.00 s", "0.00 s", "-", "-"]
    assert "1 call ran in MXNet: training" in err and re.search("left to MXNet: 1 .*quadratic", err)
    assert "10 calls ran in MXNet: it is not hybridized" in err and "--hybridize" in err
    assert "the script LOST about" in err


def test_run_keeps_a_scripts_status_and_does_not_import_mxnet(tmp_path):
    (tmp_path / "fails.py").write_text("raise SystemExit(7)")
    launch = f"""
        import sys
        from subgraph_ext.tools.cli import main
        assert main(["run", {str(tmp_path / "fails.py")!r}]) == 7 and "numpy" not in sys.modules
        assert main(["run", "-o", "threads=1", {str(tmp_path / "fails.py")!r}]) == 7
        assert "mxnet" not in sys.modules
    """
    assert "the script did not import MXNet" in python(launch).stderr


@pytest.mark.parametrize(("value", "backend"), [("careless",) * 2, ("NONE", "onednn_ext")])
def test_run_takes_an_exported_backend_and_leaves_a_scripts_flags(
    value, backend, tmp_path, monkeypatch, capfd
):
    subgraph_ext.register(Careless())
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", value)
    path = tmp_path / "tells.py"
    path.write_text("import os, sys; print(os.environ['MXNET_SUBGRAPH_BACKEND'], *sys.argv[1:])")
    assert main(["run", str(path), "--h", "3"]) == 0
    assert capfd.readouterr().out == f"{backend} --h 3\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-b", "onednn"], "there is no backend 'onednn'; the known ones are: "),
        (["-o", "thread=1"], "backend 'onednn_ext' has no option 'thread'; it has: "),
        (["-o", "threads"], "an option is written NAME=VALUE, not 'threads'"),
        (["-o", "precision=int8", "-o", "freeze=no"], "with these options, backend 'onednn_ext'"),
        (["absent.py"], "there is no file absent.py"),
        (["sh"], "there is no file sh; name the script itself"),
        (["-o", "precision=int8", "-o", "calibration=absent"], "there is no file absent"),
        (["-b", "NONE"], "run cannot see what MXNet's own backend 'NONE' does"),
    ],
)
def test_a_mistake_gets_one_line_before_the_script_starts(flags, message, script, capfd):
    assert main(["run", *flags, script]) == 2
    out, err = capfd.readouterr()
    assert not out and err.startswith(f"subgraph-ext: error: {message}") and err.count("\n") == 1


def test_a_server_gets_the_same_through_variables_and_logging():
    setup = "    import logging; logging.basicConfig(format='%(name)s says %(message)s')"
    result = python(
        setup + SCRIPT,
        MXNET_SUBGRAPH_BACKEND="onednn_ext",
        SUBGRAPH_EXT_REPORT="Yes",
        SUBGRAPH_EXT_HYBRIDIZE=1,
    )
    assert result.stderr.count("Lazy: regions: 1, holding 3 nodes") == 1
    assert "subgraph_ext says Eager: it was hybridized" in result.stderr
    assert (
        row(result.stderr, "Eager")[:4]
        == row(result.stderr, "Lazy")[:4]
        == ["11", "10", "1", "3 of 4"]
    )


def test_without_a_report_one_warning_says_that_a_block_is_not_hybridized(records, caplog):
    net, x = small_net()
    for _ in range(20):
        hybridizing.call_block(lambda *_: x, net, x)
    (record,) = caplog.records
    assert record.levelno == logging.WARNING and "HybridSequential: it is not" in record.message


@pytest.mark.parametrize("text", ["threads=3,winograd=off", " threads = 3; winograd=No ,"])
def test_options_come_through_a_variable(text, records, monkeypatch):
    monkeypatch.setenv("SUBGRAPH_EXT_OPTIONS", text)
    model = hard_graph("default_attributes")
    executor = bind(model.symbol, model.arrays)
    assert_close(executor.forward(), model.run())
    plan = runtime.to_graph(executor.get_optimized_symbol()).nodes[-1].attrs["plan"]
    assert '"winograd":false' in plan and '"threads":3' in plan
    assert [record.optimized for record in records] == [1]
    monkeypatch.setenv("SUBGRAPH_EXT_OPTIONS", "thread=3")
    with pytest.raises(ValueError, match=r"^SUBGRAPH_EXT_OPTIONS: .* no option 'thread'"):
        bind(model.symbol, model.arrays)


@pytest.mark.parametrize("as_block", [True, False])
def test_weights_that_an_option_froze_still_follow_every_change(
    as_block, records, when_it_pays, monkeypatch
):
    monkeypatch.setenv("SUBGRAPH_EXT_OPTIONS", "freeze=true")
    model = hard_graph("default_attributes")
    block, executor = model.block(), bind(model.symbol, model.arrays)
    x = runtime.to_ndarray(model.samples["x0"])
    with pytest.warns(RuntimeWarning, match="change too often"):
        for _ in range(4):
            for _ in range(2):
                assert_close(block(x) if as_block else executor.forward(), model.run())
            weight = model.params["p0_weight"]
            weight *= -1.5
            executor.arg_dict["p0_weight"][:] = weight.copy()  # on 2.0 it has its own
    (record,) = [each for each in records if each.optimized]
    assert (record.optimized, record.fallbacks) == (6, {"its weights change too often": 2})


def test_int8_with_calibration_files_is_checked_at_its_own_limit(records, monkeypatch, tmp_path):
    net, x = small_net()
    expected = net(x).asnumpy()
    np.save(tmp_path / "0.npy", x.asnumpy())
    monkeypatch.setenv("SUBGRAPH_EXT_OPTIONS", f"precision=int8 calibration={tmp_path}")
    monkeypatch.setenv("SUBGRAPH_EXT_CHECK", "1")
    net.hybridize()
    error = abs(net(x).asnumpy() - expected).max() / abs(expected).max()
    (record,) = [each for each in records if each.optimized]
    assert 1e-4 < error < 0.1 and record.error == pytest.approx(error, 0.01) and not record.is_wrong


def test_a_check_names_the_weight_that_makes_nan(records, monkeypatch):
    net, x = small_net()
    variance = next(each for name, each in net.collect_params().items() if name.endswith("_var"))
    variance.data()[0] = -1
    monkeypatch.setenv("SUBGRAPH_EXT_CHECK", "1")
    net.hybridize()
    net(x)
    (note,) = list(records)[-1].notes
    assert note.startswith("NaN comes from the weights, in MXNet too: the variance")


class Careless(Backend):
    name = "careless"

    def supported_ops(self, graph, options):
        return [0 if node.op == "Activation" else -2 for node in graph.nodes]

    def compile(self, region, options):
        return Compiled()

    def load(self, artifact):
        return np.abs


def test_after_a_mismatch_mxnet_answers(records, monkeypatch, caplog):
    monkeypatch.delenv("MXNET_SUBGRAPH_BACKEND")  # or the reference's calls may be counted
    net, x = small_net()
    expected = net(x)
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", subgraph_ext.register(Careless()).name)
    monkeypatch.setenv("SUBGRAPH_EXT_CHECK", "1")
    net.hybridize()
    assert_close([net(x), net(x)], [expected, expected])
    (record,) = records
    assert record.is_wrong and record.fallbacks == {"a check found a mismatch": 2}
    assert "MISMATCH" in caplog.text
