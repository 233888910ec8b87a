"""Every benchmark still runs, at a tiny size. Its figures mean nothing here."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, only_v1, real_models

BENCHMARKS = sorted(
    path.stem
    for path in (ROOT / "tests/benchmarks").glob("*.py")
    if f"-m tests.benchmarks.{path.stem}" in path.read_text()
)
# The others take --tiny.
ARGUMENTS = {
    "accuracy": "faces {folder}",
    "beside": "{python} squeezenet1.1 --rounds 1",
    "decoding": "--layers 1 --turns 1",
    "detectors": "time {folder} ssd_512_mobilenet1.0_voc",
    "imported": "squeezenet1.1 --rounds 1",
    "int8": "{folder} squeezenet1.1 --rounds 1",
    "kernels": "avx2",
    "plugin": "squeezenet1.1 1",
    "recurrent": "--rounds 1",
    "reshaping": "1",
    "schedule": "squeezenet1.1 --threads 3 --rounds 1",
    "sharing": "squeezenet1.1 --processes 1 --rounds 1 --seconds 0.01",
    "speed": "bert squeezenet1.1",
    "startup": "squeezenet1.1",
}


@only_v1
@pytest.mark.benchmark
@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_runs(name, tmp_path):
    if name == "accuracy":
        from PIL import Image

        real_models()
        for index, pixels in enumerate(np.random.default_rng(0).random((8, 224, 224, 3))):
            Image.fromarray(np.uint8(255 * pixels)).save(tmp_path / f"{index}.jpg")
    words = ARGUMENTS.get(name, "--tiny").split()
    done = subprocess.run(
        [sys.executable, "-m", f"tests.benchmarks.{name}"]
        + [word.format(folder=tmp_path, python=sys.executable) for word in words],
        env={**os.environ, "SUBGRAPH_EXT_CHECK_MEMORY": "0"},
        cwd=ROOT, capture_output=True, text=True, timeout=600,
    )  # fmt: skip
    assert done.returncode == 0, done.stdout + done.stderr
    assert any(map(str.isdigit, done.stdout))
