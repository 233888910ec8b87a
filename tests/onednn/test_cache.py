import gc
import json
import threading

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, python, resident_mb, sample, small_net

import subgraph_ext
from subgraph_ext import native
from subgraph_ext.host import runtime
from subgraph_ext.onednn.running import plan_of
from subgraph_ext.testing.builder import Builder


@pytest.fixture(autouse=True)
def empty_cache():
    gc.collect()
    subgraph_ext.clear_cache()
    capacity = subgraph_ext.cache_info()["capacity"]
    yield
    subgraph_ext.set_cache_capacity(capacity)


def dense_model(seed):
    b = Builder(seed)
    return b.model(b.dense(b.input((2, 300)), 200))


def test_a_repeated_shape_builds_nothing_even_if_state_is_made_anew():
    optimized, _ = dense_model(0).optimized("onednn_ext", {"threads": 1})
    optimized.run()
    before = subgraph_ext.cache_info()
    for _ in range(5):
        optimized.run()  # a new CachedOp each time, without static flags
    after = json.loads(json.dumps(subgraph_ext.cache_info()))
    assert (after["hits"], after["misses"], after["bytes"]) == (
        before["hits"] + 5,
        before["misses"],
        before["bytes"],
    )
    assert [(key["threads"], key["shapes"]) for key in after["keys"]] == [(1, [[2, 300]])]


def test_shapes_share_packed_weights_and_stay_under_the_capacity():
    fast = subgraph_ext.optimize(dense_model(0))
    subgraph_ext.set_cache_capacity(400_000)
    for batch in range(2, 200):
        fast(sample(batch, 300)).wait_to_read()
    info = subgraph_ext.cache_info()
    assert info["spare_bytes"] <= 400_000 and 2 < len(info["keys"]) < 198
    subgraph_ext.set_cache_capacity(0)
    assert len(subgraph_ext.cache_info()["keys"]) == 1
    with pytest.raises(ValueError, match="number of bytes"):
        subgraph_ext.set_cache_capacity(-1)


def test_only_bytes_bound_the_cache():
    predictor = subgraph_ext.Predictor(dense_model(0))
    before = subgraph_ext.cache_info()
    for batch in [*range(3, 203)] * 2:
        predictor(np.zeros((batch, 300), np.float32))
    after = subgraph_ext.cache_info()
    assert (after["misses"] - before["misses"], after["evictions"]) == (200, before["evictions"])


def test_threads_that_take_turns_share_one_arena():
    predictor, x = subgraph_ext.Predictor(*small_net()), np.ones((1, 3, 200, 200), np.float32)
    predictor(x)
    one, end = subgraph_ext.cache_info()["arena_bytes"], threading.Event()
    for _ in range(4):
        done = threading.Event()
        threading.Thread(target=lambda done=done: (predictor(x), done.set(), end.wait())).start()
        done.wait()
    held = subgraph_ext.cache_info()["arena_bytes"]
    end.set()
    assert held == one > 2**20


def test_a_large_arena_counts_against_the_capacity():
    predictor = subgraph_ext.Predictor(*small_net())
    predictor(np.ones((1, 3, 700, 700), np.float32))
    info = subgraph_ext.cache_info()
    assert info["spare_bytes"] >= info["arena_bytes"] > 64 << 20
    subgraph_ext.set_cache_capacity(64 << 20)
    assert subgraph_ext.cache_info()["arena_bytes"] == 0


def test_a_call_past_the_memory_limit_is_refused_with_its_sizes():
    net, x = small_net()
    predictor, limit = subgraph_ext.Predictor(net, x), subgraph_ext.cache_info()["memory_limit"]
    image = np.ones((1, 3, 400, 400), np.float32)
    expected = predictor(image)
    subgraph_ext.set_memory_limit(20 << 20)
    try:
        for side in (400, 401):  # with a program, and without
            need = rf"\(1, 3, {side}, {side}\) needs \d+ MiB for intermediate .* limit is 20 MiB"
            with pytest.raises(RuntimeError, match=need):
                predictor(np.ones((1, 3, side, side), np.float32))
        assert_close(predictor(x.asnumpy()), net(x))
    finally:
        subgraph_ext.set_memory_limit(limit)
    assert_close(predictor(image), expected)
    with pytest.raises(ValueError, match="number of bytes"):
        subgraph_ext.set_memory_limit(0)


def test_by_default_a_call_may_not_need_more_than_the_machine_has():
    b = Builder()
    scores = mx.sym.dot(b.input((3, 2)), b.input((2, 3)))
    tall, wide = np.ones((250_000, 2), np.float32), np.ones((2, 250_000), np.float32)
    if subgraph_ext.cache_info()["memory_limit"] > 4 * 250_000**2:
        pytest.skip("this machine has the memory")
    for y, part in (scores, "its outputs"), (mx.sym.max(scores, axis=1), "intermediate tensors"):
        with pytest.raises(RuntimeError, match=rf"\(2, 250000\) needs 2384\d\d MiB for {part}"):
            subgraph_ext.Predictor(b.model(y))(tall, wide)


def test_dropping_a_block_frees_its_packed_weights():
    net, x = small_net(5)
    fast = subgraph_ext.optimize(net, x)
    fast(x).wait_to_read()
    assert len(subgraph_ext.cache_info()["keys"]) == 1
    del fast
    gc.collect()
    (x + 1).wait_to_read()  # the worker lets go of its last task
    assert subgraph_ext.cache_info()["keys"] == []


def live_runner(model):
    """A function that runs the model's one region on arrays given by name."""
    optimized, _ = model.optimized("onednn_ext", {"freeze": False, "select": "all"})
    (node,) = filter(plan_of, optimized.graph().nodes)
    runner = native.Runner(node.attrs, None)
    return lambda arrays: runner([arrays[ref.node.name] for ref in node.inputs])


def test_plans_share_packed_weights_only_where_the_weights_are_equal():
    b = Builder()
    x, weight = b.input((2, 2048)), b.weight((2048, 2048))  # 16 MB
    y = mx.sym.FullyConnected(x, weight, no_bias=True, num_hidden=2048)
    runners = [live_runner(b.model(y + shift)) for shift in (1, 2, 3)]
    arrays, (name,) = {**b.samples, **b.params}, b.params
    other = {**arrays, name: arrays[name][::-1].copy()}
    product = arrays["x0"] @ arrays[name].T
    assert_close(runners[0](arrays), product + 1)
    gc.collect()
    before = resident_mb()
    assert_close(runners[1](arrays), product + 2)
    assert resident_mb() < before + 8
    assert_close(runners[2](other), product[:, ::-1] + 3)
    assert resident_mb() > before + 8


def test_the_oldest_idle_models_go_first_and_those_in_use_stay():
    model = dense_model(0)
    optimized, _ = model.optimized("onednn_ext", {"freeze": False})
    (node,) = filter(plan_of, optimized.graph().nodes)
    values = [optimized.arrays[ref.node.name].asnumpy() for ref in node.inputs]

    def run(shift):
        """Without a binding nothing keeps the model, as with a node that MXNet loaded itself."""
        before = subgraph_ext.cache_info()["misses"]
        arrays = [runtime.to_ndarray(each + np.float32(shift)) for each in values]
        names = [ref.node.name for ref in node.inputs]
        runtime.run_unfused(optimized.symbol, dict(zip(names, arrays)))[0].wait_to_read()
        return subgraph_ext.cache_info()["misses"] - before

    others = subgraph_ext.cache_info()["bytes"]
    kept = native.Runner(node.attrs, None)
    kept(values)
    one = subgraph_ext.cache_info()["bytes"] - others
    subgraph_ext.set_cache_capacity(int(2.5 * one))
    assert [run(shift) for shift in (1, 2, 3, 1, 4, 5, 1, 2, 0)] == [1, 1, 1, 0, 1, 1, 0, 1, 0]
    info = subgraph_ext.cache_info()
    assert (info["bytes"] - others, len(info["keys"])) == (3 * one, 3)


@pytest.mark.parametrize("freeze", [True, False])
def test_models_never_share_results_when_arrays_reuse_an_address(freeze):
    addresses = set()
    for seed in range(30):
        model = dense_model(seed)
        optimized, _ = model.optimized("onednn_ext", {"freeze": freeze})
        addresses.add(runtime.data_address(next(iter(optimized.params.values()))))
        assert_close(optimized.run(), model.run())
        assert_close(optimized.block()(model.samples["x0"]), model.run())
        del model, optimized
        gc.collect(1)
    assert len(addresses) < 30, "no address was reused, so this showed nothing"


def test_memory_comes_back_after_a_huge_image_and_running_out_is_an_error():
    python("""
        from helpers import *
        predictor = subgraph_ext.Predictor(*small_net())
        small, huge = np.ones((1, 3, 20, 20)), np.ones((1, 3, 1000, 1000), np.float32)
        predictor(small)
        before = resident_mb()
        predictor(huge)
        assert resident_mb() > before + 100
        for _ in range(32):
            predictor(small)
        assert resident_mb() < before + 20

        import resource
        net, x = small_net()
        fast, huge = subgraph_ext.optimize(net, x), sample(1, 3, 3000, 3000)
        assert_close(fast(x), net(x))
        size = int(Path("/proc/self/statm").read_text().split()[0]) * 4096
        resource.setrlimit(resource.RLIMIT_AS, (size + 2**29,) * 2)
        with pytest.raises(mx.MXNetError, match="out of memory"):
            fast(huge).asnumpy()
        for _ in range(40):
            assert_close(fast(x), net(x))
    """)
