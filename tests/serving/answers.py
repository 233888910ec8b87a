"""Checks the answers that cases.py saved. It needs only NumPy, and must not import MXNet.

python tests/serving/answers.py PACKAGE FOLDER
"""

import importlib
import pickle
import sys
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"


def check(name, predictor, inputs, expected, is_described=True):
    for each in (predictor, pickle.loads(pickle.dumps(predictor))):
        outputs = each(inputs)
        outputs = outputs if isinstance(outputs, list) else [outputs]
        assert len(outputs) == len(expected) == len(each.outputs), name
        for port, output, wanted in zip(each.outputs, outputs, expected):
            assert (output.dtype, output.shape) == (wanted.dtype, wanted.shape), name
            if is_described:
                assert port.dtype == output.dtype, name
                assert all(size in (None, own) for size, own in zip(port.shape, output.shape)), name
            assert np.abs(output - wanted).max() <= 1e-4 * np.abs(wanted).max(), name
    print("right:", name)


def saved_case(path):
    """Its inputs by name, and its outputs."""
    with np.load(path) as saved:
        inputs = {key[6:]: saved[key] for key in saved if key.startswith("input ")}
        return inputs, [saved[f"arr_{index}"] for index in range(len(saved) - len(inputs))]


def main(package, folder):
    predictor_of = importlib.import_module(package).Predictor
    for path in sorted(Path(folder).glob("*.npz")):
        check(path.stem, predictor_of(path.with_suffix("")), *saved_case(path))
    for name in ("frozen-1", "live-1", "frozen-2"):
        predictor = predictor_of(FIXTURES / name)
        with np.load(FIXTURES / f"expected-{name[-1]}.npz") as saved:
            check(name, predictor, {predictor.inputs[0].name: saved["x"]}, [saved["y"]], False)
    assert "mxnet" not in sys.modules
    print(f"with Python {sys.version.split()[0]} and NumPy {np.__version__}")


if __name__ == "__main__":
    main(*sys.argv[1:])
