"""Float16 weights beside our own float32, in turn, through a `Predictor`.

python -m tests.benchmarks.float16 [--tiny] [MODEL...]

The weights are seeded. `gpt2` is one token after 64 others, whose keys and values are inputs.
"""

import argparse

import mxnet as mx

from subgraph_ext import Predictor
from subgraph_ext.accuracy import largest_error
from subgraph_ext.testing.builder import Builder
from subgraph_ext.testing.recurrent_recipes import parameters, state_shapes

from . import decoding, language
from .turns import in_turn


def gpt2(tiny):
    layers = 1 if tiny else 12
    return decoding.gpt2(layers, True), [x.asnumpy() for x in decoding.inputs_at(65, layers, True)]


def lstm(units, steps):
    b, attrs = Builder(), {"mode": "lstm", "state_size": units, "num_layers": 2}
    x, states = b.input((steps, 1, units)), map(b.input, state_shapes(1, **attrs))
    return b.model(mx.sym.RNN(x, parameters(b, units, **attrs), *states, **attrs)), None


MODELS = {
    "gpt2": gpt2,
    "lstm_step": lambda tiny: lstm(64 if tiny else 1500, 1),
    "lstm_35_steps": lambda tiny: lstm(64 if tiny else 1500, 35),
    "bert": lambda tiny: (language.encoder(1 if tiny else 6), None),
}


def compare(name, tiny):
    model, inputs = MODELS[name](tiny)
    inputs = inputs or [each.asnumpy() for each in model.samples.values()]
    runs, sizes = {}, {}
    for precision in ("float16", "float32"):
        optimized, _ = model.optimized("onednn_ext", {"precision": precision})
        sizes[precision] = sum(each.size for each in optimized.params.values())
        runs[precision] = lambda run=Predictor(optimized): run(*inputs)  # noqa: B008
    first = (run() for run in runs.values())
    error = largest_error(*([y[0] if isinstance(y, (list, tuple)) else y] for y in first))
    milliseconds, ratios = in_turn(runs, 1 if tiny else 5)
    print(
        f"{name}: {milliseconds:.2f} ms, {ratios['float32']:.2f} times as fast as float32, "
        f"{sizes['float16'] / sizes['float32']:.3f} of its size, error {error:.1e}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--tiny", action="store_true")
    given = parser.parse_args()
    for each in given.models:
        compare(each, given.tiny)
