"""Compiling only when it will pay, and saying whether it did."""

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, bind, native_calls, only_v1, real_model, sample

import subgraph_ext
from subgraph_ext.automatic import costs, report
from subgraph_ext.automatic.dispatcher import UNPAID
from subgraph_ext.automatic.summary import summary
from subgraph_ext.host import runtime
from subgraph_ext.onednn import OneDnnBackend

pytestmark = pytest.mark.usefixtures("classic", "records", "when_it_pays")


def unrolled(steps, rows=1, width=8):
    """An executor with weights of its own, and its answer."""
    y, weight = mx.sym.var("x"), mx.sym.var("weight")
    for _ in range(steps):
        y = mx.sym.tanh(mx.sym.FullyConnected(y, weight, num_hidden=width, no_bias=True))
    arrays = {"x": sample(rows, width), "weight": mx.nd.array(np.eye(width) * 1.5)}
    return bind(y, arrays, grad_req="null"), runtime.run_unfused(y, arrays)


def takers(executor, expected, calls):
    """For each call, whether the backend ran it."""
    found = []
    for _ in range(calls):
        before = native_calls()
        assert_close(executor.forward(), expected)
        found.append(native_calls() > before)
    return found


@pytest.fixture
def no_allowance(monkeypatch):
    monkeypatch.setattr(costs, "ORDINARY_NODES", 0)


def test_a_huge_graph_waits_until_its_work_outweighs_compiling(records):
    ran = takers(*unrolled(costs.ORDINARY_NODES // 2 + 1), 12)
    assert ran == sorted(ran) and not ran[1] and ran[-1]
    (record,) = records
    assert record.fallbacks == {UNPAID: ran.count(False)}


def test_heavy_calls_pay_at_once(no_allowance):
    assert takers(*unrolled(10, rows=4096, width=64), 1) == [True]
    assert takers(*unrolled(11, rows=1, width=64), 1) == [False]


@only_v1
@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet50_v2", "bert_qa", "se_resnext101"])
def test_real_models_are_ordinary(name):
    model = real_model(name)
    executor = bind(model.symbol, model.arrays, grad_req="null")
    assert "_onednn_ext" in executor.get_optimized_symbol().tojson()


def test_many_graphs_use_the_allowance_up_and_savings_restore_it():
    ran = [takers(*unrolled(1, width=width), 1)[0] for width in range(1, 31)]
    assert ran == sorted(ran, reverse=True) and 10 < sum(ran) < 30
    assert all(takers(*unrolled(10, rows=4096, width=64), 5))
    assert takers(*unrolled(2), 1) == [True]


def test_short_lived_executors_of_one_graph_stay_with_mxnet():
    ran = [takers(*unrolled(3), 1)[0] for _ in range(20)]
    assert ran == [True] * 8 + [False] * 12
    assert takers(*unrolled(3, rows=64), 200)[-1], "a long-lived one still gets there"


@only_v1
def test_a_module_that_reshapes_on_every_call_binds_once(no_allowance):
    symbol = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=8)
    module = mx.mod.Module(mx.sym.tanh(symbol), label_names=None)
    module.bind([("data", (1, 3, 64, 64))], for_training=False)
    module.init_params()
    before = native_calls()
    for size in range(20, 60):
        module.forward(mx.io.DataBatch([sample(1, 3, size, size)]))
    mx.nd.waitall()
    assert 5 < native_calls() - before < 40
    assert type(module._exec_group.execs[0]).__name__ == "_Deferred"


class Unsure(OneDnnBackend):
    name = "unsure"
    is_pure_speed_up = subgraph_ext.Backend.is_pure_speed_up


@pytest.mark.parametrize(
    "setting",
    [
        ("SUBGRAPH_EXT_COMPILE", " Always"),
        ("SUBGRAPH_EXT_CHECK", "1"),
        ("SUBGRAPH_EXT_OPTIONS", "precision=int8"),
        ("MXNET_SUBGRAPH_BACKEND", "unsure"),
    ],
)
def test_anything_but_a_pure_speed_up_takes_effect_at_once(setting, no_allowance, monkeypatch):
    subgraph_ext.register(Unsure())
    monkeypatch.setenv(*setting)
    executor, before = unrolled(2)[0], native_calls()
    executor.forward()[0].wait_to_read()
    assert native_calls() > before


def test_a_mistyped_setting_is_named(monkeypatch):
    monkeypatch.setenv("SUBGRAPH_EXT_COMPILE", "yes")
    with pytest.raises(ValueError, match="SUBGRAPH_EXT_COMPILE must be 'auto' or 'always'"):
        unrolled(1)


def test_a_model_that_is_too_small_goes_back_to_mxnet(records, monkeypatch):
    monkeypatch.setattr(costs, "_TOLERATED_LOSS", 1000)
    x = mx.sym.var("x")
    executor = bind(mx.sym.dot(x, x), {"x": mx.nd.ones((1, 1))}, grad_req="null")
    ran = takers(executor, np.ones((1, 1), "f"), 300)
    assert ran[0] and not ran[-1] and [*next(iter(records)).fallbacks] == ["it is faster there"]


def test_a_model_that_reads_much_and_writes_little_stays_with_the_backend(monkeypatch):
    monkeypatch.setattr(costs, "_TOLERATED_LOSS", 100)
    x = mx.sym.var("x")
    best = mx.sym.topk(mx.sym.dot(mx.sym.topk(x, ret_typ="value"), mx.sym.ones((1, 1))))
    executor = bind(best, {"x": sample(1, 20_000)}, grad_req="null")
    assert all(takers(executor, np.zeros((1, 1), "f"), 50))


def test_changing_weights_go_back_at_the_same_call_and_return_once_they_rest(monkeypatch):
    monkeypatch.setattr(costs, "_TOLERATED_LOSS", 0)
    monkeypatch.setattr(costs, "_RETRY_FACTOR", 2)

    def run():
        executor, expected = unrolled(4, width=256)
        ran = []
        for _ in range(20):
            executor.arg_dict["weight"][:] *= 1
            ran += takers(executor, expected, 1)
        return ran + takers(executor, expected, 30)

    with pytest.warns(RuntimeWarning, match="change too often"):
        ran = run()
    assert ran[0] and not all(ran[:20]) and ran[-1] and ran == run()


def told(overhead_seconds=0.0, overlapped_seconds=0.0, **given):
    """Of ten calls that took half a second, and two seconds in MXNet."""
    timings = {"work": 1e6, "call_seconds": 0.5, "own_rate": 5e-7, "mxnet_rate": 2e-6, **given}
    record = report.Record("Net", "", optimized=10, **timings)
    return summary([record], overhead_seconds, overlapped_seconds).splitlines()[-1]


def test_the_report_says_what_was_gained_or_lost():
    assert told(compile_seconds=0.2).endswith("about 1.50 s: the script gained at least 0.53 s.")
    assert "LOST about 0.50 s" in told(compile_seconds=2)
    assert "LOST about 0.10 s" in told(overhead_seconds=1.6)
    assert "LOST about 0.30 s" in told(mxnet_rate=2e-7)


@pytest.mark.parametrize(
    "doubt",
    [
        {"compile_seconds": 1.4},  # near breaking even
        {"mxnet_rate": 6e-7},
        {"mxnet_rate": None},  # it was never timed
        {"mxnet_rate": 1e-3, "call_seconds": 3},  # it was timed during a stall
        {"overlapped_seconds": 1},
        {"unfused_work": 1e6},
    ],
)
def test_the_report_claims_no_gain_that_it_cannot_show(doubt):
    assert "too unsure" in told(**doubt)


def test_the_report_adds_up_copies_and_sums_up_the_least_models():
    records = [report.Record("Net", f"{key}", optimized=key) for key in [*range(1, 31), 30]]
    records[-1].is_final = False
    rows = [line.split() for line in summary(records, 0, 0).splitlines()[3:-2]]
    assert len(rows) == 20 and rows[0][:3] == ["Net", "#30", "60+"]
    assert rows[-1][:3] == ["(11", "more)", "66"]


@pytest.fixture
def process(monkeypatch):
    monkeypatch.setattr(report, "_process", report._Process())
    report._process.is_wanted = True
    return report._process


def test_time_that_mxnet_would_have_spent_beside_the_script_is_no_gain(process):
    record = report.Record("Net", "", mxnet_rate=1e-6)

    def call(at, then_waits=False):
        record.ran_compiled(2e6, at, at)
        process.since = at
        if then_waits:
            process.queued = 0

    call(0, then_waits=True)
    call(5)
    assert process.overlapped_seconds == 0
    call(6)
    call(20)
    assert process.overlapped_seconds == pytest.approx(4)
    report.note_wait()
    assert process.overlapped_seconds == pytest.approx(6) and process.queued == 0


def test_the_report_times_mxnet_once_that_is_a_small_part(records, process):
    executor, expected = unrolled(10, rows=64, width=64)
    (record,) = records
    takers(executor, expected, 20)
    assert record.mxnet_rate is None and record.compile_seconds > 0 and record.call_seconds > 0
    before = process.overhead_seconds
    assert all(takers(executor, expected, 400)) and record.mxnet_rate > 0
    assert process.overhead_seconds > before
