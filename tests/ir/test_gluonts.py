"""GluonTS's networks each save as one region, answer without MXNet, and export."""

import functools
import importlib.util

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, only_v1, ops, ops_left, python

import subgraph_ext
from subgraph_ext.api.model import as_model
from subgraph_ext.checking.draws import with_draws_as_inputs

pytestmark = [
    pytest.mark.slow,
    only_v1,
    pytest.mark.skipif(not importlib.util.find_spec("gluonts"), reason="needs GluonTS"),
    pytest.mark.filterwarnings("ignore"),  # GluonTS's own
]
PATHS = 400
SAMPLING = {"num_parallel_samples": PATHS}
ESTIMATORS = {
    "DeepAR": {"freq": "H", **SAMPLING},
    "SimpleFeedForward": SAMPLING,
    "MQCNN": {"freq": "H"},
    "Transformer": {"freq": "H", **SAMPLING},
    "WaveNet": {"freq": "H", "n_residue": 4, "n_skip": 4, "dilation_depth": 2, **SAMPLING},
}


@pytest.fixture(scope="module", params=ESTIMATORS)
def model(request):
    """The network that predicts, after one step of training, with a batch of two series."""
    from gluonts import mx as models
    from gluonts.dataset.common import ListDataset
    from gluonts.dataset.loader import InferenceDataLoader
    from gluonts.mx.batchify import batchify

    mx.random.seed(0)
    np.random.seed(0)
    values = np.random.rand(2, 200) + np.array([[5], [50]])
    series = ListDataset([{"start": "2020-01-01", "target": each} for each in values], "H")
    trainer = models.Trainer(
        epochs=1, num_batches_per_epoch=1, hybridize=False, add_default_callbacks=False
    )
    estimator = getattr(models, f"{request.param}Estimator")
    predictor = estimator(prediction_length=3, trainer=trainer, **ESTIMATORS[request.param]).train(
        series
    )
    stack = functools.partial(batchify, ctx=mx.cpu(), dtype=np.float32)
    batch = next(
        iter(
            InferenceDataLoader(
                series, transform=predictor.input_transform, batch_size=2, stack_fn=stack
            )
        )
    )
    samples = [batch[name] for name in predictor.input_names]
    predictor.prediction_net(*samples)
    return as_model(predictor.prediction_net, samples)


def test_it_saves_as_one_region_and_answers_without_mxnet(model, tmp_path):
    optimized, reasons = model.optimized("onednn_ext", {})
    assert ops_left(optimized.symbol) == [], reasons
    assert ops(optimized.symbol).count("_onednn_ext") == 1
    optimized.save(tmp_path / "model")
    np.savez(tmp_path / "x", **{name: each.asnumpy() for name, each in model.samples.items()})
    python(
        """
        import sys, numpy, subgraph_ext
        y = subgraph_ext.Predictor("model", seed=0)(dict(numpy.load("x.npz")))
        numpy.savez("y", *(y if isinstance(y, list) else [y]))
        assert "mxnet" not in sys.modules
        """,
        cwd=tmp_path,
    )
    for ours, theirs in zip(np.load(tmp_path / "y.npz").values(), model.run()):
        if PATHS not in theirs.shape:
            assert_close(ours, theirs)
            continue
        # By Kolmogorov and Smirnov's test, at each series and time.
        assert ours.shape == theirs.shape == (2, PATHS, 3)
        levels = np.concatenate([ours, theirs], 1)[:, :, None] * (1 + 1e-5)
        gaps = (ours[:, None] <= levels).mean(2) - (theirs[:, None] <= levels).mean(2)
        assert abs(gaps).max() < 4 / PATHS**0.5


def test_given_mxnets_draws_it_gives_mxnets_answer(model):
    case = with_draws_as_inputs(model)
    assert_close(case.optimized("onednn_ext", {})[0].run(), case.reference())


def test_it_exports(model, tmp_path):
    pytest.importorskip("onnx")
    assert subgraph_ext.export_onnx(model, tmp_path / "model.onnx")["ok"]
