"""Compiles models beside MXNet, and saves them with MXNet's answers, for answers.py to check.

PYTHONPATH=tests python tests/serving/cases.py FOLDER [MODEL ...]    (models of zoo_sweep.py)
"""

import sys
from pathlib import Path

import mxnet as mx
import numpy as np
from helpers import numpy_of, sample, small_net

from subgraph_ext.api.model import as_model
from subgraph_ext.testing.builder import Builder

sym = mx.sym


def classifier():
    net, x = small_net()
    return as_model(net, [x])


def detector():
    b = Builder()
    features = sym.tanh(b.conv(b.input((1, 3, 12, 12)), 8, stride=(2, 2)))

    def head(channels):
        return sym.transpose(b.conv(features, channels), (0, 2, 3, 1))

    scores = sym.softmax(sym.transpose(sym.Reshape(head(3), shape=(0, -1, 3)), (0, 2, 1)), axis=1)
    anchors = sym.contrib.MultiBoxPrior(features, sizes=(0.4,))
    return b.model(sym.contrib.MultiBoxDetection(scores, sym.Flatten(head(4)), anchors))


def lstm():
    layer = mx.gluon.rnn.LSTM(12, 2, input_size=5)
    layer.initialize(mx.init.Uniform(0.5))
    return as_model(layer, [sample(7, 3, 5), [sample(2, 3, 12, seed=seed) for seed in (1, 2)]])


def save_case(prefix, model, **options):
    """An int8 model's answer is its own, inside MXNet."""
    optimized = model.optimized("onednn_ext", options)[0]
    optimized.save(prefix)
    answers = optimized.run() if "precision" in options else model.reference()
    inputs = {f"input {name}": numpy_of(array)[0] for name, array in model.samples.items()}
    np.savez(f"{prefix}.npz", *answers, **inputs)


def save_cases(folder):
    for make in (classifier, detector, lstm):
        save_case(folder / make.__name__, make())
    save_case(folder / "live", classifier(), freeze=False)
    save_case(folder / "primitives", classifier(), layout="nhwc")
    batches = [sample(2, 3, 12, 10, seed=seed).asnumpy() for seed in range(4)]
    save_case(folder / "int8", classifier(), precision="int8", calibration=batches)


if __name__ == "__main__":
    from zoo_sweep import calibrate, zoo_model

    target = Path(sys.argv[1])
    target.mkdir(parents=True, exist_ok=True)
    save_cases(target)
    for name in sys.argv[2:]:
        real = zoo_model(name)
        calibrate(real)
        save_case(target / name, real)
