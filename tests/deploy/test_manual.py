"""The manual's page takes a checkpoint to a running service."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from helpers import ROOT, assert_close, real_models


def features_by_mxnet(checkpoint, path):
    """Prepared as the model's own example does it."""
    image = mx.image.imresize(mx.image.imread(str(path), to_rgb=False), 112, 112, interp=1)
    data = (image.astype("float32").transpose((2, 0, 1)).expand_dims(0) - 127.5) / 127.5
    symbol, weights, statistics = mx.model.load_checkpoint(str(checkpoint), 0)
    executor = symbol.bind(mx.cpu(), {**weights, "data": data}, aux_states=statistics)
    return executor.forward()[0].asnumpy()


@pytest.mark.slow
@pytest.mark.one_host
def test_from_a_checkpoint_to_a_service(photos, tmp_path, monkeypatch):
    pytest.importorskip("aiohttp", reason="needs the 'serve' extra")
    checkpoint = tmp_path / "MobileFace_Identification_V3"
    for ending in ("-symbol.json", "-0000.params"):
        shutil.copy(real_models()[0] / f"mobileface_v3/model{ending}", f"{checkpoint}{ending}")
    shutil.copytree(photos, tmp_path / "faces")
    shutil.copy(photos / "turned.JPEG", tmp_path / "faces/new.jpg")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    (script,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/production.md").read_text(), re.S)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    shell = subprocess.Popen(
        ["bash", "-ec", script.replace("8080", port)],
        cwd=tmp_path, env={**os.environ, "PATH": path, "no_proxy": "*"}, start_new_session=True,
    )  # fmt: skip
    try:
        assert shell.wait(300) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "NONE")
    rows = [line.split(",") for line in (tmp_path / "features.csv").read_text().splitlines()[1:]]
    scored = {name.lstrip("'"): np.float32([numbers]) for name, *numbers in rows}
    assert len(scored) == 7 and scored["new.jpg"].shape == (1, 256)
    for name, features in scored.items():
        assert_close(features, features_by_mxnet(checkpoint, tmp_path / "faces" / name))
    assert_close(np.float32(json.loads((tmp_path / "new.json").read_text())), scored["new.jpg"])
