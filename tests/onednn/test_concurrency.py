import os
import threading
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, python, small_net

import subgraph_ext
from subgraph_ext.onednn import OneDnnBackend
from subgraph_ext.testing.builder import Builder, left_to_mxnet


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("layout", ["auto", "nhwc"])
def test_eight_threads_agree_with_one(whole, layout):
    b = Builder(3)
    y = b.conv(mx.sym.relu(b.conv(b.input((1, 8, 9, 9)), 32)), 32)
    model = b.model(y if whole else b.conv(left_to_mxnet(y)))
    predictor = subgraph_ext.Predictor(model, layout=layout)
    assert_close(predictor(model.samples["x0"]), model.run())
    inputs = [
        np.random.default_rng(size).random((1 + size % 2, 8, size, 20)) for size in range(3, 30)
    ]
    expected = [predictor(x) for x in inputs]
    capacity, before = subgraph_ext.cache_info()["capacity"], subgraph_ext.cache_info()["evictions"]
    subgraph_ext.clear_cache()
    subgraph_ext.set_cache_capacity(50_000)
    start = threading.Barrier(8)

    def work(thread):
        start.wait()
        order = [0, *np.random.default_rng(thread).permutation(len(inputs))]
        return all(np.array_equal(predictor(inputs[index]), expected[index]) for index in order)

    try:
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(work, range(8)))
    finally:
        subgraph_ext.set_cache_capacity(capacity)
    assert subgraph_ext.cache_info()["evictions"] > before


def test_a_predictor_names_bad_input():
    predictor = subgraph_ext.Predictor(*small_net())
    with pytest.raises(RuntimeError, match=r"input \(1, 4, 8, 8\) does not fit the weight"):
        predictor(np.zeros((1, 4, 8, 8)))
    with pytest.raises(TypeError, match="2 arrays"):
        predictor(1, 2)


FORK_AFTER_USE = """
    import multiprocessing
    from helpers import *
    net, _ = small_net()
    x = sample(2, 3, 60, 60)
    fast, predictor = subgraph_ext.optimize(net, x, layout="nhwc"), subgraph_ext.Predictor(net, x)
    expected = predictor(x)
    pending = [fast(x) for _ in range(8)]

    def work(_):
        assert_close([fast(x), predictor(x)], [expected] * 2)
        return fast(sample(1, 3, 50, 40)).asnumpy()

    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert_close(pool.map(work, range(4)), [work(0)] * 4)
    assert_close(pending, [expected] * 8)
    pending = [fast(x) for _ in range(50)]  # and exit with work pending
"""


@pytest.mark.parametrize(
    "variables", [{}, {"MXNET_ENGINE_TYPE": "NaiveEngine"}, {"MXNET_CPU_WORKER_NTHREADS": 4}]
)
def test_fork_after_use_and_exit_with_work_pending(variables):
    python(FORK_AFTER_USE, timeout=60, **variables)


def test_a_data_loader_a_spawned_worker_and_a_fork_among_busy_threads():
    python(
        """
        import multiprocessing, threading
        from helpers import *
        net, x = small_net()
        fast, predictor = subgraph_ext.optimize(net, x), subgraph_ext.Predictor(net, x)
        expected = fast(x).asnumpy()
        data = mx.gluon.data.SimpleDataset([x.asnumpy()] * 4).transform(lambda each: predictor(each))
        for batch in mx.gluon.data.DataLoader(data, 1, num_workers=2):
            assert_close(batch[0], expected)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert_close(pool.apply(fast, (x,)), expected)

        done, image = threading.Event(), x.asnumpy()
        def serve():
            while not done.is_set():
                predictor(np.zeros((1, 3, np.random.randint(3, 200), 9)))
        thread = threading.Thread(target=serve)
        thread.start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                os._exit(not np.allclose(predictor(image), expected, atol=1e-5))
            assert os.waitpid(child, 0)[1] == 0
        done.set()
        """,
        timeout=90,
    )


def test_a_pending_python_operator_blocks_neither_fork_nor_exit():
    python(
        """
        import time
        from helpers import *
        class Slow(subgraph_ext.Backend):
            name, patterns = "slow", [subgraph_ext.Pattern("Activation")]
            def compile(self, region, options):
                return subgraph_ext.Compiled()
            def load(self, artifact):
                return lambda x: time.sleep(0.05) or np.maximum(x, 0)
        net, x = small_net()
        fast = subgraph_ext.optimize(net, x, backend=subgraph_ext.register(Slow()).name)
        pending = [fast(x) for _ in range(3)]
        if (child := os.fork()) == 0:
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        pending = [fast(x) for _ in range(3)]
        """,
        timeout=60,
    )


def test_ctrl_c_while_compiling_loses_nothing():
    class Interrupted(OneDnnBackend):
        name = "interrupted"

        def compile(self, region, options):
            raise KeyboardInterrupt

    net, x = small_net()
    expected = net(x).asnumpy()
    with pytest.raises(KeyboardInterrupt):
        net.optimize_for(x, backend=subgraph_ext.register(Interrupted()).name)
    net.optimize_for(x, backend="onednn_ext")
    assert_close(net(x), expected)


@pytest.mark.parametrize(
    ("prelude", "variable", "expected"),
    [("", 3, "3 2"), (f"os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])", None, "1 2")],
)
def test_the_number_of_threads(prelude, variable, expected):
    code = f"""
        import os
        {prelude}
        from helpers import *
        net, x = small_net()
        for threads in (0, 2):
            subgraph_ext.clear_cache()
            fast = subgraph_ext.optimize(net, x, threads=threads)
            fast(x).asnumpy()
            print(subgraph_ext.cache_info()["keys"][0]["threads"])
    """
    assert python(code, OMP_NUM_THREADS=variable).stdout.split() == expected.split()


@pytest.mark.parametrize("layout", ["auto", "nhwc"])
def test_callers_share_one_program(layout):
    b = Builder(1)
    model = b.model(b.conv(b.conv(b.input((1, 32, 40, 40)), 64), 64))
    predictor = subgraph_ext.Predictor(model, layout=layout, threads=3)
    inputs = np.random.default_rng(0).random((6, 1, 32, 40, 40), np.float32)
    expected = [predictor(x) for x in inputs]
    subgraph_ext.clear_cache()
    before, start = subgraph_ext.cache_info()["misses"], threading.Barrier(6)

    def work(x, y):
        start.wait()
        return all(np.array_equal(predictor(x), y) for _ in range(10))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, inputs, expected))
    info = subgraph_ext.cache_info()
    assert (info["misses"] - before, len(info["keys"])) == (1, 1)


@pytest.mark.parametrize(
    "variables",
    [
        {"OMP_MAX_ACTIVE_LEVELS": 0},
        {"OMP_DYNAMIC": "true"},
        {"OMP_THREAD_LIMIT": 2, "OMP_PROC_BIND": "true"},
    ],
)
def test_products_are_whole_however_openmp_is_limited(variables):
    code = """
        from helpers import *
        from subgraph_ext.testing.builder import Builder
        b = Builder(2)
        left, right = b.input((10, 96, 80)), b.input((10, 80, 72))
        model = b.model(mx.sym.softmax(mx.sym.batch_dot(left, right) / 8))
        x, y = (each.asnumpy() for each in model.samples.values())
        expected = np.exp(x @ y / 8)
        expected /= expected.sum(-1, keepdims=True)
        options = {"threads": 2 * os.cpu_count() + 1, "layout": "nhwc"}
        assert any(name.startswith("onednn") for name in kernels(model, **options))
        assert_close(model.optimized("onednn_ext", {**options, "select": "all"})[0].run(), expected)
    """
    python(code, **variables)
