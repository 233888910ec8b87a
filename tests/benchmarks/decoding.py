"""A decoding loop on a stack of GPT-2's size, in which every call has a new shape.

    python -m tests.benchmarks.decoding [--cached] [--layers N] [--start N] [--turns N]

Each call reads the whole sequence so far, or with --cached one token and the keys and values of
those before it. Hybridized MXNet, with and without the static flags, and the optimized block take
turns of eight lengths. The optimized block then goes over those lengths twice more: the last time,
nothing is planned or built, which shows what a new shape costs. The weights are seeded. Four calls
come first and are not timed, and a call ends when its outputs can be read.
"""

import argparse
import collections
import math
import statistics
import time

import mxnet as mx
import numpy as np

import subgraph_ext
from subgraph_ext.accuracy import TOLERANCE, largest_error
from subgraph_ext.host import runtime
from subgraph_ext.partition import regions
from subgraph_ext.testing.builder import Builder
from subgraph_ext.tools.zoo import random_weight

sym = mx.sym
WIDTH, HEADS, WORDS, POSITIONS = 768, 12, 50257, 1024
TURN = 8


def normalized(b, x):
    return sym.LayerNorm(x, b.weight((WIDTH,), "gamma"), b.weight((WIDTH,), "beta"))


def dense(b, x, inputs, outputs):
    weights = b.weight((outputs, inputs)), b.weight((outputs,), "bias")
    return sym.FullyConnected(x, *weights, num_hidden=outputs, flatten=False)


def attention(b, x, past):
    """Also gives the keys and values so far, each as (heads, length, 64)."""
    queries, *new = (
        part.reshape((0, 0, HEADS, -1)).swapaxes(1, 2).reshape((-3, 0, 0))
        for part in sym.split(dense(b, x, WIDTH, 3 * WIDTH), num_outputs=3, axis=-1)
    )
    keys, values = (sym.concat(*both, dim=1) for both in zip(past, new)) if past else new
    scores = sym.batch_dot(sym.contrib.div_sqrt_dim(queries), keys, transpose_b=True)
    if not past:
        places = sym.contrib.arange_like(x, axis=1)
        mask = sym.broadcast_lesser_equal(places.reshape((1, 1, -1)), places.reshape((1, -1, 1)))
        mask = sym.broadcast_like(mask, scores, lhs_axes=(0,), rhs_axes=(0,))
        scores = sym.where(mask, scores, sym.ones_like(scores) * -1e18)
    mixed = sym.batch_dot(sym.softmax(scores), values).reshape((-4, -1, HEADS, 0, 0))
    return dense(b, mixed.swapaxes(1, 2).reshape((0, 0, -1)), WIDTH, WIDTH), [keys, values]


def gpt2(layers, cached):
    b = Builder()
    table = sym.var("table")  # too large for the builder
    b.params["table"] = random_weight("table", (WORDS, WIDTH), np.random.default_rng(0))
    x = sym.Embedding(b.indices((1, 1), 0, 1), table, WORDS, WIDTH)
    x = x + sym.Embedding(b.indices((1, 1), 0, 1), b.weight((POSITIONS, WIDTH)), POSITIONS, WIDTH)
    states = []
    for _ in range(layers):
        past = [b.input((HEADS, 1, WIDTH // HEADS)) for _ in range(2 * cached)]
        y, present = attention(b, normalized(b, x), past)
        x, states = x + y, states + present * cached
        y = dense(b, normalized(b, x), WIDTH, 4 * WIDTH)
        y = 0.5 * y * (1 + sym.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)))
        x = x + dense(b, y, 4 * WIDTH, WIDTH)
    last = normalized(b, sym.slice_axis(x, axis=1, begin=-1, end=None))
    return b.model(sym.FullyConnected(last, table, num_hidden=WORDS, no_bias=True), *states)


def inputs_at(length, layers, cached):
    random = np.random.default_rng(length)
    places = np.arange(length)[None, -1:] if cached else np.arange(length)[None]
    shape = (2 * layers * cached, HEADS, length - 1, WIDTH // HEADS)
    arrays = random.integers(0, WORDS, places.shape), places, *random.standard_normal(shape)
    return [runtime.to_ndarray(each.astype(np.float32)) for each in arrays]


def timed(block, calls):
    """The seconds that each call of a loop takes, and the last logits."""
    mx.nd.waitall()
    time.sleep(0.1)  # the other side's threads stop spinning
    seconds = []
    for inputs in calls:
        start = time.perf_counter()
        logits = runtime.as_list(block(*inputs))[0].asnumpy()
        mx.nd.waitall()
        seconds.append(time.perf_counter() - start)
    return seconds, logits


def main(cached, layers, start, turns):
    model = gpt2(layers, cached)
    optimized = model.optimized("onednn_ext", {})[0]
    assert not list(regions.left(runtime.to_graph(optimized.symbol)))
    stock, static, ours = model.block(), model.block(), optimized.block()
    stock.hybridize()
    static.hybridize(static_alloc=True, static_shape=True)
    for block in (stock, static, ours):
        timed(block, [inputs_at(length, layers, cached) for length in range(start - 4, start)])
    times, misses = collections.defaultdict(list), subgraph_ext.cache_info()["misses"]
    for first in range(start, start + turns * TURN, TURN):
        calls = [inputs_at(first + step, layers, cached) for step in range(TURN)]
        answers = {}
        for name, block in (("MXNet", stock), ("MXNet, static", static), ("ours", ours)):
            seconds, answers[name] = timed(block, calls)
            times[name] += seconds
        assert largest_error([answers["ours"]], [answers["MXNet"]]) <= TOLERANCE
        times["ours, the loop again"] += timed(ours, calls)[0]
        times["ours, a third time"] += timed(ours, calls)[0]
    assert subgraph_ext.cache_info()["misses"] == misses + turns * TURN
    means = {name: statistics.mean(each) * 1e3 for name, each in times.items()}
    for name, mean in means.items():
        ratio = min(means["MXNet"], means["MXNet, static"]) / mean
        print(f"{name}: {mean:.1f} ms a call, {ratio:.2f}x the faster MXNet")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cached", action="store_true")
    for option, default in (("--layers", 12), ("--start", 16), ("--turns", 4)):
        parser.add_argument(option, type=int, default=default)
    main(**vars(parser.parse_args()))
