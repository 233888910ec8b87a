import mxnet as mx
import pytest
from helpers import assert_close, native_calls, ops_left

from subgraph_ext.testing.builder import Builder, left_to_mxnet


def layer(b):
    weight, bias = b.weight((4, 4, 3, 3)), b.weight((4,), "bias")
    return lambda x: mx.sym.tanh(
        mx.sym.Convolution(x, weight, bias, kernel=(3, 3), pad=(1, 1), num_filter=4)
    )


def foreach(b, conv):
    def body(item, states):
        # Two outputs of one region, with another input read in between.
        shared = conv(item)
        return [shared, left_to_mxnet(states[1])], [shared + states[0], states[1] * 2]

    outputs, states = mx.sym.contrib.foreach(
        body, b.input((3, 1, 4, 5, 6)), [b.input((1, 4, 5, 6)), b.input((3,))]
    )
    return [*outputs, *states]


def while_loop(b, conv):
    _, states = mx.sym.contrib.while_loop(
        lambda i, x: i < 3,
        lambda i, x: ([], [i + 1, conv(left_to_mxnet(x))]),
        [b.input((1,), [0]), b.input((1, 4, 5, 6))],
        max_iterations=5,
    )
    return states


def cond(b, conv):
    x = b.input((1, 4, 5, 6))
    return [
        mx.sym.contrib.cond(b.input((1,), [1]) > 0, lambda: conv(x), lambda: conv(left_to_mxnet(x)))
    ]


@pytest.mark.parametrize("backend", ["onednn_ext", "onednn_ext_property"])
@pytest.mark.parametrize(("build", "runs"), [(foreach, 3), (while_loop, 3), (cond, 1)])
def test_a_convolution_in_a_body_runs_in_onednn(build, runs, backend, classic):
    b = Builder()
    model = b.model(*build(b, layer(b)))
    optimized, _ = model.optimized(backend, {})
    assert "Convolution" not in ops_left(optimized.symbol)
    before = native_calls()
    assert_close(optimized.run(), model.run())
    assert native_calls() - before == runs
