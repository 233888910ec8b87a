import json

import mxnet as mx
import pytest
from helpers import assert_close, kernels, ops, python, small_net, symbol_of

import subgraph_ext
from subgraph_ext import native, tuning_file
from subgraph_ext.host.compiling import measuring
from subgraph_ext.testing.builder import Builder
from subgraph_ext.testing.hard_graphs import hard_graph


@pytest.mark.parametrize(("seconds", "taken"), [((1, 2), True), ((2, 1), False)])
def test_measure_keeps_only_winners(monkeypatch, seconds, taken):
    real = measuring.in_turn
    monkeypatch.setattr(measuring, "in_turn", lambda runs: min(real(runs)) > 0 and seconds)
    net, x = small_net()
    expected = net(x).asnumpy()
    net.optimize_for(x, backend="onednn_ext", select="measure")
    assert (ops(symbol_of(net)) == ["_onednn_ext"]) == taken
    assert_close(net(x), expected)


def test_measuring_needs_shapes():
    with pytest.raises(ValueError, match="needs sample inputs"):
        hard_graph("one_tensor_twice").symbol.optimize_for("onednn_ext", select="measure")


def test_tuning_is_saved_and_obeyed(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("subgraph_ext.sparing.SILENT_SECONDS", 0)
    net, x = small_net()
    fast = subgraph_ext.optimize(net, x, tune=True)
    assert "tuning" in capsys.readouterr().err
    assert_close(fast(x), net(x))
    document = json.loads(tuning_file.path().read_text())
    ((machine, layers),) = document["machines"].items()
    assert "oneDNN 3" in machine and len(layers) == 3 and all("threads=" in key for key in layers)

    layers.update(dict.fromkeys(layers, "onednn"))
    tuning_file.path().write_text(json.dumps(document))
    assert sum(name.startswith("onednn") for name in kernels(net, x, tune=True)) >= 2
    assert "tuning" not in capsys.readouterr().err
    fast.export(str(tmp_path / "tuned"))
    python(f"""
        from helpers import *
        assert sum(name.startswith("onednn") for name in kernels("{tmp_path}/tuned", sample(2, 3, 12, 10))) >= 2
    """)


@pytest.mark.parametrize(
    "content",
    [
        "{broken",
        '{"other": 1}',
        '{"subgraph_ext_tuning": 2}',
        '{"subgraph_ext_tuning": 1, "machines": [1]}',
    ],
)
def test_a_damaged_or_foreign_file_is_ignored_and_left_alone(content):
    tuning_file.path().write_text(content)
    net, x = small_net()
    with pytest.warns(RuntimeWarning, match="ignoring the tuning file"):
        assert_close(subgraph_ext.optimize(net, x, tune=True)(x), net(x))
    assert tuning_file.path().read_text() == content


@pytest.mark.skipif(native.describe()["isa"] == "baseline", reason="nothing is grouped before AVX2")
@pytest.mark.parametrize("faster", ["separable", "apart"])
def test_the_tuner_decides_whether_a_group_stays_fused(monkeypatch, faster):
    real = native.Runner.profile

    def rigged(*arguments):
        report = real(*arguments)
        fused = any(row["group"] for row in report["rows"])
        for row in report["rows"]:
            row["seconds"] *= 1e-6 if fused == (faster == "separable") else 1
        return report

    b = Builder()
    wide = b.conv(b.input((1, 8, 26, 28 + len(faster))), 48, (1, 1))
    model = b.model(b.conv(b.conv(mx.sym.relu(wide), 48, num_group=48), 8, (1, 1)))
    options = {"tune": True, "threads": 1}
    with monkeypatch.context() as patch:
        patch.setattr(native.Runner, "profile", rigged)
        tuned, _ = model.optimized("onednn_ext", options)
    assert_close(tuned.run(), model.run())
    (saved,) = json.loads(tuning_file.path().read_text())["machines"].values()
    assert [name for key, name in saved.items() if key.startswith("separable")] == [faster]
    assert len(saved) == (1 if faster == "separable" else 4)
    fused = any(name.startswith("separable") for name in kernels(model, **options))
    assert fused == (faster == "separable")
