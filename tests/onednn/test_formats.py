"""Saved models are untrusted data, and those of every released format keep opening."""

import functools
import json
import struct
from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from helpers import ROOT, assert_close, ops_left, python, small_net
from saved_plans import saved_plans

import subgraph_ext
from subgraph_ext import native, tuning_file
from subgraph_ext.api.model import as_model
from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder

FIXTURES = ROOT / "tests/fixtures"


@pytest.mark.parametrize("name", ["frozen-1", "live-1", "frozen-2"])
def test_a_saved_model_of_each_format_opens(name):
    with np.load(FIXTURES / f"expected-{name[-1]}.npz") as saved:
        assert_close(subgraph_ext.load(FIXTURES / name)(runtime.to_ndarray(saved["x"])), saved["y"])


@pytest.mark.parametrize(("version", "kinds"), [(1, 35), (2, 37), ("2-more", 38), (3, 22)])
def test_saved_plans_with_every_kind_of_step_give_the_same_answers(version, kinds):
    seen = set()
    for attrs, frozen, inputs, expected in saved_plans(version):
        plan = json.loads(attrs["plan"])
        assert plan["format"] == int(str(version)[0])
        seen.update(step["kind"] for step in plan["steps"])
        outputs = native.Runner(attrs, frozen)(inputs)
        assert [each.dtype for each in outputs] == [each.dtype for each in expected]
        assert_close(outputs, expected)
    assert len(seen) == kinds


def test_a_tuning_file_of_each_format_opens(monkeypatch):
    path = FIXTURES / "tuning-1.json"
    monkeypatch.setenv("SUBGRAPH_EXT_TUNING_FILE", str(path))
    ((machine, layers),) = json.loads(path.read_text())["machines"].items()
    assert tuning_file.load() == {} or tuning_file._machine() == machine
    monkeypatch.setattr(tuning_file, "_machine", lambda: machine)
    assert tuning_file.load() == layers != {}


@pytest.mark.parametrize(
    ("data", "digest"),
    [
        (b"", "ef46db3751d8e999"),
        (b"a", "d24ec4f1a98c6e5b"),
        (b"Nobody inspects the spammish repetition", "fbcea83c8a378bf1"),
    ],
)
def test_the_hash_is_xxh64(data, digest):
    assert native.digest(data) == digest


@functools.cache
def compiled(seed=0):
    net, x = small_net(seed)
    return as_model(net, [x]).optimized("onednn_ext", {})[0]


def frozen_bytes(model):
    return bytearray(next(iter(model.params.values())).asnumpy().tobytes())


def with_frozen(model, data, dtype="float32"):
    array = runtime.to_ndarray(np.frombuffer(data, np.float32)).astype(dtype)
    return replace(model, params=dict.fromkeys(model.params, array))


def flipped(data, position):
    data[position] ^= 1
    return data


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-400], "truncated"),
        (lambda data: data[:8], "truncated"),
        (lambda data: data + bytes(8), "data follows its end"),
        (lambda data: flipped(data, 5000), "does not match its hash"),
        (lambda data: flipped(data, 30), "header is damaged"),
        (lambda data: flipped(data, 50), "header is damaged"),
        (lambda data: bytes(len(data)), "never loaded"),
        (lambda data: frozen_bytes(compiled(1)), "belongs to another model"),
        (lambda data: data[:12] + struct.pack("<I", 2) + data[16:], "format 2, newer"),
    ],
)
@pytest.mark.sanitized
def test_a_damaged_frozen_parameter(damage, message):
    model = compiled()
    model.run()  # a sound copy in the cache must not hide the damage
    with pytest.raises(mx.MXNetError, match=message):
        with_frozen(model, damage(frozen_bytes(model))).run()


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_frozen_parameter_that_was_cast():
    model = compiled()
    with pytest.raises(mx.MXNetError, match="cast to float16"):
        with_frozen(model, frozen_bytes(model), "float16").run()


def with_plan(model, edit, rehash=True):
    graph = runtime.to_graph(model.symbol)
    attrs = graph.nodes[-1].attrs
    plan = json.loads(attrs["plan"])
    attrs["plan"] = edit(plan) or json.dumps(plan, separators=(",", ":"))
    if rehash:
        attrs["plan_hash"] = native.digest(attrs["plan"].encode())
    return replace(model, symbol=runtime.to_symbol(graph))


def named(plan, kind):
    return next(step for step in plan["steps"] if step["kind"] == kind)


def conv(plan):
    return named(plan, "conv")


def test_a_plan_is_strict_json_even_with_numbers_that_are_not_finite():
    b = Builder()
    x = b.input((1, 1, 2, 3))
    padded = mx.sym.Pad(x, mode="constant", pad_width=(0,) * 7 + (1,), constant_value="-inf")
    model = b.model(mx.sym.relu(x), x + float("nan"), padded, mx.sym.abs(x) * -0.0)
    optimized, _ = model.optimized("onednn_ext", {"select": "all"})
    assert not ops_left(optimized.symbol)
    (node,) = (node for node in runtime.to_graph(optimized.symbol).nodes if "plan" in node.attrs)
    assert json.loads(node.attrs["plan"], parse_constant=pytest.fail)["format"] == 3
    for ours, theirs in zip(optimized.run(), model.reference()):
        np.testing.assert_array_equal(ours, theirs)
    assert np.signbit(optimized.run()[-1]).all()


def test_white_space_in_a_plan_changes_nothing():
    model = compiled()
    assert_close(with_plan(model, lambda plan: json.dumps(plan, indent=2)).run(), model.run())


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda plan: plan.update(precision="int4"), "no field 'precision'"),
        (lambda plan: plan["options"].update(fast=True), "no field 'fast'"),
        (lambda plan: plan["options"].update(layout="nchw"), "no layout 'nchw'"),
        (lambda plan: plan["options"].update(tuned=1), "'tuned' is not true or false"),
        (lambda plan: plan["inputs"][0].update(scale=2), "no field 'scale'"),
        (lambda plan: plan["tensors"][0].update(dtype="int4"), "no weights of dtype 'int4'"),
        (lambda plan: conv(plan).update(after=[]), "conv '.*no field 'after'"),
        (lambda plan: conv(plan).update(kind="exec"), "no such step"),
        (lambda plan: conv(plan).update(results=2), "'results' is not an integer from 1 to 1"),
        (lambda plan: conv(plan).update(inputs=[0] * 5), "at most 4 inputs"),
        (lambda plan: conv(plan).update(inner=[{"fn": "exp"}]), "no chain 'inner'"),
        (lambda plan: conv(plan).update(post=[{"fn": "cosh"}]), "no fn 'cosh'"),
        (lambda plan: conv(plan).update(post=[{"fn": "exp", "c": 1}]), "no field 'c'"),
        (lambda plan: conv(plan).update(post=[{"fn": "exp", "operand": 0}]), "takes no operand"),
        (lambda plan: conv(plan).update(post=[{"fn": "add", "a": "1"}]), "'a' is not a number"),
        (lambda plan: conv(plan).update(post=[{"fn": "add", "a": np.inf}]), "Infinity or NaN"),
        (lambda plan: conv(plan)["attrs"].update(pad_mode="edge"), "no field 'pad_mode'"),
        (lambda plan: conv(plan)["attrs"].update(groups=None), "'groups' is missing"),
        (lambda plan: conv(plan)["attrs"].update(groups=True), "'groups' is not an integer"),
        (lambda plan: named(plan, "reduce")["attrs"].update(kind="prod"), "no kind 'prod'"),
        (lambda plan: json.dumps(plan)[:-1] + ', "outputs": [0]}', "'outputs' is given twice"),
        (lambda plan: json.dumps(plan).replace(": 2", ": 0x2", 1), "JSON"),
        (lambda plan: json.dumps(plan).replace(": 2", ": 2.", 1), "JSON"),
    ],
)
def test_what_the_loader_does_not_know_is_refused_at_once(edit, message):
    attrs = runtime.to_graph(with_plan(compiled(), edit).symbol).nodes[-1].attrs
    with pytest.raises(RuntimeError, match=message):
        native.Runner(attrs, None)


def test_a_plan_that_does_not_match_its_hash():
    with pytest.raises(mx.MXNetError, match="does not match its hash"):
        with_plan(compiled(), lambda plan: conv(plan).update(post=[]), rehash=False).run()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda plan: plan.update(format=4), "format 4, newer"),
        (lambda plan: plan.update(outputs=[999]), "not an integer from 0"),
        (lambda plan: plan.update(outputs=[0]), "the caller expects"),
        (lambda plan: plan.update(outputs=[]), "gives 0 outputs"),
        (lambda plan: plan["tensors"][0].update(offset=10**9), "outside the frozen parameter"),
        (lambda plan: plan["tensors"][0].update(shape=[2**30] * 4), "too large"),
        (lambda plan: conv(plan).update(inputs=[0]), "input 1 is missing"),
        (lambda plan: conv(plan).update(inputs=[0, 0]), "does not fit"),
        (lambda plan: conv(plan)["attrs"].update(kernel=[1, 1]), "does not fit 16 filters"),
        (lambda plan: conv(plan)["attrs"].update(stride=[0, 0]), "not an integer from 1"),
        (lambda plan: json.dumps(plan, separators=(",", ":"))[:300], "JSON"),
        (lambda plan: "[" * 10**6, "nests deeper"),
    ],
)
@pytest.mark.sanitized
def test_a_forged_plan_is_checked_before_use(edit, message):
    with pytest.raises(mx.MXNetError, match=message):
        with_plan(compiled(), edit).run()


def test_plans_past_the_limits_are_refused_under_a_memory_cap():
    python(
        """
        import resource, pytest
        from subgraph_ext import native
        native.library()
        size = int(open("/proc/self/statm").read().split()[0]) * 4096
        resource.setrlimit(resource.RLIMIT_AS, (size + 2**30,) * 2)
        for plan, message in [("[" + "0," * 30_000_000 + "0]", "more than"), (" " * 2**27, "larger than")]:
            with pytest.raises(RuntimeError, match=message):
                native.Runner({"plan": plan, "plan_hash": native.digest(plan.encode())}, None)
        """,
        timeout=30,
    )
