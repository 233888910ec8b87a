"""Scores batches on a Dask cluster, loading the model once in each worker.

pip install ".[dask]" && python examples/score_with_dask.py MODEL INPUTS.npy SCORES.npy [SCHEDULER]

The model is compiled here and sent to the workers. Without a scheduler's address, a local cluster
starts.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from distributed import Client, WorkerPlugin, get_worker

import subgraph_ext

BATCH = 8


class Model(WorkerPlugin):
    name = "model"

    def __init__(self, path: str) -> None:
        # Dask calls from several threads, and supplies the parallelism.
        self.predict = subgraph_ext.Predictor(path, threads=1)


def score(batch: np.ndarray) -> Any:
    return get_worker().plugins[Model.name].predict(batch)


def packed_models() -> int:
    return len({key["model"] for key in subgraph_ext.cache_info()["keys"]})


def main(model: str, inputs: str, output: str, scheduler: str | None = None) -> None:
    rows = np.load(inputs)
    local = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": None}
    with Client(scheduler) if scheduler else Client(**local) as client:
        client.register_plugin(Model(model))
        batches = client.scatter([rows[at : at + BATCH] for at in range(0, len(rows), BATCH)])
        np.save(output, np.concatenate(client.gather(client.map(score, batches))))
        print("models packed in each worker:", sorted(client.run(packed_models).values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
