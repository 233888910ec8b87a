"""SUBGRAPH_EXT_HYBRIDIZE gives the answers of the block as written."""

import array
import collections
import dataclasses
import os
import random
import sys
import threading
import types
from contextvars import ContextVar

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, native_calls, only_v1
from mxnet.gluon import nn

from subgraph_ext.automatic import costs, hybridizing
from subgraph_ext.host import runtime
from subgraph_ext.host.patches import table

SCALE, SEEN = 2.0, []
settings = types.ModuleType("settings")


@pytest.fixture(autouse=True)
def hybridize(records, monkeypatch):
    monkeypatch.setenv("SUBGRAPH_EXT_HYBRIDIZE", "1")
    table.install_hooks(call_block=hybridizing.call_block, asnumpy=hybridizing.asnumpy)


class Net(nn.HybridBlock):
    def __init__(self, function, **attributes):
        super().__init__()
        self.layer, self.function = nn.Dense(3, in_units=3), function
        vars(self).update(attributes)
        self.initialize(mx.init.One())

    if runtime.IS_V2:

        def forward(self, x):
            return self.function(self, self.layer(x))
    else:

        def hybrid_forward(self, F, x):
            return self.function(self, self.layer(x))


def ones(rows=4):
    return runtime.to_ndarray(np.ones((rows, 3), np.float32))


def counts(net, y):
    net.factor += 1
    return y * net.factor


def stores(net, y):
    net.seen[:] = [y]
    return y


@pytest.mark.parametrize(
    ("function", "answers", "why"),
    [
        (counts, [9, -12, 15], "a call changes 'factor'"),
        (stores, [3, -3, 3], "a call changes 'seen'"),
        (lambda n, y: SEEN.append(y) or y, [3, -3, 3], "a call changes 'SEEN'"),
        (lambda n, y: y if y.asnumpy()[0, 0] > 0 else y * 0, [3, 0, 3], "cannot be"),
        (lambda n, y: y * float(n.held.asnumpy().max()), [3, -3, 3], "reads an array's values"),
        (lambda n, y: y * next(n.factors), [3, -3, 6], "list_iterator in 'factors'"),
        (lambda n, y: y * y.shape[0], [3, -3, 12], "cannot be"),
        (lambda n, y: y if random.random() < 2 else -y, [3, -3, 3], "random numbers"),
        (lambda n, y: y if np.random.rand() < 2 else -y, [3, -3, 3], "random numbers"),
    ],
)
def test_a_block_that_does_not_allow_it_stays_as_written(function, answers, why, records):
    net = Net(function, factor=2, seen=[], held=ones(), factors=iter([1, 1, 2]))
    for x, answer in zip([ones(1), -ones(1), ones()], answers):
        assert_close(net(x), np.full(x.shape, answer))
    assert why in " ".join(next(iter(records)).fallbacks)
    assert all(isinstance(each, mx.nd.NDArray) for each in net.seen + SEEN)


def test_a_block_may_finish_setting_up_in_its_first_call(records):
    net = Net(lambda n, y: setattr(n, "factor", 1000.5) or (y * n.factor,), factor=2)
    for _ in range(3):
        results = net(ones())
        assert_close(results, ones() * 3001.5)
    assert [each.optimized for each in records] == [2]
    assert type(results) is tuple and not net._active


@dataclasses.dataclass
class Head:
    scale: float = 2.0


class Slotted:
    __slots__ = ("scale", "unset")

    def __init__(self):
        self.scale = 2.0


class Defaults:
    scale = 2.0

    class Head:
        scale = 2.0


def nested():
    config = types.SimpleNamespace(a=[{"b": (types.SimpleNamespace(head=Head()),)}])
    config.itself = config
    return config


def from_a_global():
    return SCALE


def enclosed():
    scale = 2.0

    def change():
        nonlocal scale
        scale = 5.0

    return types.SimpleNamespace(get=lambda: scale, change=change)


# What the block holds, how it reads 2 from that, and a statement that makes it 5.
SETTINGS = {
    "attribute": (lambda: 2, lambda c: c, "net.config = 5"),
    "nested": (nested, lambda c: c.a[0]["b"][0].head.scale, "c.a[0]['b'][0].head.scale = 5"),
    "slots": (Slotted, lambda c: c.scale, "c.scale = 5"),
    "class": (Defaults, lambda c: c.scale, "patch.setattr(Defaults, 'scale', 5)"),
    "over a class's": (Defaults, lambda c: c.scale, "c.scale = 5"),
    "deleted": (Head, lambda c: vars(c).get("scale", 5), "del c.scale"),
    "long list": (lambda: [2] * 3000, lambda c: c[2500], "c[2500] = 5"),
    "large array": (lambda: np.full(50_000, 2), lambda c: c[-1], "c[-1] = 5"),
    "key": (lambda: {2: None}, lambda c: max(c), "c[5] = c.pop(2)"),
    "user dict": (lambda: collections.UserDict(a=2), lambda c: c["a"], "c['a'] = 5"),
    "global": (list, lambda c: from_a_global(), "patch.setitem(globals(), 'SCALE', 5)"),
    "module": (list, lambda c: settings.scale, "settings.scale = 5"),
    "environment": (list, lambda c: os.environ["SCALE"], "patch.setenv('SCALE', '5')"),
    "the class itself": (lambda: Defaults, lambda c: c.scale, "patch.setattr(c, 'scale', 5)"),
    "inner class": (Defaults, lambda c: c.Head.scale, "patch.setattr(c.Head, 'scale', 5)"),
    "held module": (lambda: settings, lambda c: c.scale, "c.scale = 5"),
    "getenv": (list, lambda c: os.getenv("SCALE"), "patch.setenv('SCALE', '5')"),
    "event": (threading.Event, lambda c: 5 if c.is_set() else 2, "c.set()"),
    "local": (threading.local, lambda c: getattr(c, "scale", 2), "c.scale = 5"),
    "context": (lambda: ContextVar("scale"), lambda c: c.get(2), "c.set(5)"),
    "buffer": (lambda: array.array("i", [2]), lambda c: c[0], "c[0] = 5"),
    "closure": (enclosed, lambda c: c.get(), "c.change()"),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_change_to_any_setting_is_seen(name, monkeypatch):
    make, read, change = SETTINGS[name]
    settings.scale = 2
    monkeypatch.setenv("SCALE", "2")
    net, before = Net(lambda n, y: y * float(read(n.config)), config=make()), native_calls()
    for _ in range(2):
        assert_close(net(ones()), ones() * 6)
    exec(change, globals(), {"net": net, "c": net.config, "patch": monkeypatch})
    for _ in range(2):
        assert_close(net(ones()), ones() * 15)
    assert native_calls() == before + 4


def test_a_block_with_too_much_to_watch_stays_as_written(records):
    net = Net(lambda n, y: y * n.table[-1], table=list(range(50_000)))
    for last in (2, 5):
        net.table[-1] = last
        assert_close(net(ones()), ones() * 3 * last)
    assert "would take too long" in " ".join(next(iter(records)).fallbacks)


def test_a_block_whose_settings_keep_changing_is_seldom_traced(when_it_pays, records):
    net = Net(lambda n, y: y * n.factor, factor=0)
    for net.factor in range(1, 41):
        assert_close(net(ones()), ones() * 3 * net.factor)
    (record,) = records
    (why,) = record.fallbacks
    assert record.optimized == 6 and "change too often" in why
    for _ in range(300):
        net(ones())
    assert record.optimized > 6, "it returns once they rest"


def test_a_new_child_and_a_new_hook_are_seen():
    net, seen = nn.HybridSequential(), []
    net.add(Net(lambda n, y: -y))
    net(ones())
    net.add(nn.Activation("relu"))
    assert_close(net(ones()), ones() * 0)
    net[0].register_forward_hook(lambda *_: seen.append(1))
    net(ones())
    assert seen == [1]


def test_a_block_that_samples_is_one_region_and_repeats_under_a_seed(records):
    def noise(net, y):
        if runtime.IS_V2:
            return net.layer(y + mx.np.random.normal(size=(4, 3)))
        F = mx.sym if isinstance(y, mx.sym.Symbol) else mx.nd
        return net.layer(F.random.normal_like(y))

    def draws():
        net = Net(noise)
        mx.random.seed(1)
        return np.array([net(ones()).asnumpy() for _ in range(3)])

    first = draws()
    assert np.array_equal(first, draws()) and not np.array_equal(first[1], first[2])
    assert [(each.optimized, each.coverage.is_whole) for each in records] == [(6, True)]


def test_a_debugger_keeps_its_place():
    entered, outer = [], sys.gettrace()

    def tracer(frame, *_):
        entered.append(frame.f_code.co_name)

    net = Net(lambda n, y: y * from_a_global())
    sys.settrace(tracer)
    try:
        net(ones())
        assert sys.gettrace() is tracer and "from_a_global" in entered
    finally:
        sys.settrace(outer)


def test_a_huge_block_that_is_called_once_runs_once(when_it_pays, monkeypatch, records):
    monkeypatch.setattr(costs, "ORDINARY_NODES", 0)
    net, before = Net(lambda n, y: y * 2), native_calls()
    assert_close(net(ones(100_000)), ones(100_000) * 6)
    (record,) = records
    assert sum(record.fallbacks.values()) == 1 and native_calls() == before
    for _ in range(30):
        assert_close(net(ones(100_000)), ones(100_000) * 6)
    assert native_calls() > before


@only_v1
@pytest.mark.parametrize("tail", [lambda y, cast: cast, lambda y, cast: y.astype("int32") + cast])
def test_a_huge_sampler_whose_graph_has_other_dtypes_stays_as_written(
    tail, when_it_pays, monkeypatch
):
    def sampled(net, y):
        is_array = isinstance(y, mx.nd.NDArray)
        y = y + (mx.nd if is_array else mx.sym).random.uniform_like(y) / 2
        return tail(y, y.astype("int32") if is_array else y)

    monkeypatch.setattr(costs, "ORDINARY_NODES", 0)
    net = Net(sampled)
    first, *later = (net(ones()).asnumpy() for _ in range(3))
    assert all(each.dtype == np.int32 and (each == first).all() for each in later)
