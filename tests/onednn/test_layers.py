"""Each algorithm is right however its work is divided, and divides it evenly."""

import math

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, numpy_of

from subgraph_ext import native
from subgraph_ext.api import regions
from subgraph_ext.testing.builder import Builder
from subgraph_ext.tools import boundaries

sym = mx.sym
ISA = native.describe()["isa"]
THREADS = (1, 2, 3, 7, 16, 64)


def channels_last(b, shape):
    """Half zeros, and laid out as a layer would leave it."""
    return sym.relu(b.conv(b.input((shape[0], 2, *shape[2:])), shape[1], (1,) * (len(shape) - 2)))


def activated(b, x):
    """What a layer applies as it reads."""
    return sym.relu(b.batch_norm(x))


def finished(b, y):
    """A residual that can be overwritten, a clamp, and operands by element and by channel."""
    shape = b.shape(y)
    like = (lambda: channels_last(b, shape)) if len(shape) > 2 else lambda: b.input(shape)
    y = sym.clip(b.batch_norm(y) + like(), -1, 2) * like()
    return sym.LeakyReLU(y, b.weight((shape[1],), "gamma"), act_type="prelu")


def conv(shape, *arguments, source=channels_last, **attrs):
    return lambda b: b.conv(source(b, shape), *arguments, **attrs)


def dense(shape, channels):
    return lambda b: b.dense(sym.relu(b.input(shape)), channels)


def planes(b, shape):
    return b.input(shape)


def activated_planes(b, shape):
    return activated(b, b.input(shape))


def activated_pixels(b, shape):
    return activated(b, channels_last(b, shape))


def unevenly_padded(b, shape):
    return sym.pad(channels_last(b, shape), mode="constant", pad_width=(0, 0, 0, 0, 0, 3, 4, 1))


HALF = {"stride": (2, 2)}
# Each layer, its algorithm, and the other operations that it must come to with some thread count.
CASES = {
    "deep_pointwise": (conv((1, 600, 13, 11), 203, (1, 1)), "direct"),
    "few_rows": (dense((5, 700), 900), "direct"),
    "prologue": (conv((2, 530, 15, 13), 70, (1, 1), source=activated_pixels), "direct"),
    "stem": (conv((2, 3, 61, 53), 35, (7, 7), source=planes, **HALF), "direct", "pad"),
    "padded_planes": (conv((2, 21, 19, 23), 50, source=activated_planes, **HALF), "direct", "pad"),
    "padded_pixels": (conv((2, 70, 19, 23), 50, source=activated_pixels, **HALF), "direct", "pad"),
    "padded_unevenly": (conv((1, 128, 9, 70), 20, source=unevenly_padded, **HALF), "direct", "pad"),
    "long_line": (
        conv((2, 9, 3001), 20, (5,), source=activated_planes, pad=(900,)),
        "direct",
        "pad",
    ),
    "volume": (conv((2, 10, 5, 9, 8), 33, (3, 2, 3), source=activated_pixels), "direct", "pad"),
    "narrow_groups": (conv((1, 120, 17, 15), 80, num_group=40), "grouped"),
    "groups_of_four": (conv((2, 132, 17, 15), 132, num_group=33, **HALF), "grouped", "pad"),
    "depthwise_lines": (conv((3, 50, 301), 50, (5,), num_group=50), "grouped"),
    "wide_groups": (conv((1, 60, 17, 15), 111, num_group=3), "direct"),
    "three_colours": (conv((2, 70, 23, 19), 3, (9, 5), **HALF), "narrow"),
    "one_logit": (conv((1, 33, 5, 9, 8), 1, (3, 1, 3), source=activated_pixels), "narrow"),
    "deep_gemv": (dense((1, 2500), 301), "gemv"),
    "wide_gemv": (dense((1, 70), 9001), "gemv"),
    "depthwise": (conv((1, 1003, 7, 9), 1003, num_group=1003), "depthwise"),
    "dilated": (conv((1, 330, 9, 21), 330, (5, 5), num_group=330, dilate=(2, 2)), "depthwise"),
    "many_tiles": (conv((2, 41, 38, 31), 75), "winograd4", "winograd input"),
    "one_panel": (conv((1, 200, 45, 47), 15), "winograd4"),
    "few_channels": (conv((1, 130, 15, 16), 27), "winograd4", "winograd input"),
    "few_tiles": (conv((2, 150, 5, 6), 131), "winograd2", "winograd input"),
    "on_the_fly": (conv((1, 330, 12, 16), 510), "winograd4", "winograd input"),
    "lattices": (conv((2, 70, 23, 37), 75, dilate=(2, 3), pad=(5, 1)), "winograd4"),
    "frames": (conv((2, 48, 7, 12, 11), 60, (3, 3, 3), stride=(2, 1, 1)), "winograd4"),
    "few_frames": (conv((1, 208, 2, 8, 12), 270, (2, 3, 3), pad=(1, 1, 1)), "winograd4"),
    "four_words": (conv((3, 100, 50), 90, (4,), pad=(0,)), "winograd4"),
    "five_samples": (conv((1, 70, 333), 90, (5,), dilate=(4,)), "winograd4"),
    "one_by_seven": (conv((1, 90, 17, 17), 100, (1, 7)), "winograd2", "winograd input"),
}


def optimized_with_layers(model, threads):
    """The optimized model, and the profile's row for each layer that it holds."""
    optimized, _ = model.optimized("onednn_ext", {"threads": threads, "select": "all"})
    graph = optimized.graph()
    (node,) = (node for node in graph.nodes if node.inputs)
    region = regions.open_region(node, optimized.params)
    arrays = boundaries.arguments(region, boundaries.input_values(optimized, graph, [node]))
    rows = region._runner.profile(arrays, 0)["rows"]
    return optimized, [row for row in rows if row["algorithm"]]


def heaviest(items):
    return max(items, key=lambda item: item["flops"])


@pytest.mark.parametrize("name", CASES)
def test_any_number_of_threads(name):
    make, algorithm, *others = CASES[name]
    b = Builder()
    model = b.model(finished(b, make(b)))
    expected, seen = model.reference(), set()
    for threads in THREADS:
        optimized, layers = optimized_with_layers(model, threads)
        first, second = (numpy_of(optimized.run()) for _ in range(2))
        assert_close(first, expected)
        assert np.array_equal(first, second)  # whichever thread took which task
        seen |= {each["kernel"] for each in heaviest(layers)["operations"]}
        assert heaviest(layers)["algorithm"] == algorithm or ISA == "baseline"  # then oneDNN's
    assert seen >= set(others) or ISA != "avx2"  # the sizes were picked for its panels


def test_the_cases_cover_our_algorithms():
    ours = set(native.describe()["algorithms"]) - {"onednn", "blocked"}
    ours -= {"phases", "repacking"}  # in test_products.py
    assert {case[1] for case in CASES.values()} == ours


# From the start, the middle and the end of a residual network.
LARGE = {
    "stem": conv((1, 3, 224, 224), 64, (7, 7), source=planes, **HALF),
    "wide_image": conv((1, 64, 56, 56), 64),
    "small_image": conv((1, 256, 14, 14), 256),
    "strided": conv((1, 256, 14, 14), 256, **HALF),
    "seven_by_seven": conv((1, 2048, 7, 7), 512, (1, 1)),
    "classifier": dense((1, 2048), 1000),
}


@pytest.mark.skipif(ISA == "baseline", reason="oneDNN takes the layers")
@pytest.mark.parametrize("name", LARGE)
def test_large_layers_keep_all_threads_busy(name):
    b = Builder()
    model = b.model(sym.relu(LARGE[name](b)))
    for threads, share in ((3, 0.9), (7, 0.85), (16, 0.85), (64, 0.5)):
        operations = heaviest(optimized_with_layers(model, threads)[1])["operations"]
        tasks = heaviest(operations)["tasks"]
        assert tasks / math.ceil(tasks / threads) >= share * threads
        assert len(operations) <= 3


@pytest.mark.parametrize("window", [13, 7])
def test_pooling_with_few_rows_is_cut_by_channel(window):
    b = Builder()
    x = channels_last(b, (1, 1001, 13, 13))
    model = b.model(finished(b, sym.Pooling(x, kernel=(window, window), pool_type="avg")))
    for threads in THREADS:
        optimized, _ = model.optimized("onednn_ext", {"threads": threads, "select": "all"})
        assert_close(optimized.run(), model.reference())
