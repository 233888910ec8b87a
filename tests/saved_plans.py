"""Reads tests/fixtures/plans-VERSION.json.gz: small regions, as the release of that format ran them."""

import gzip
import json
from pathlib import Path

import numpy as np


def _array(saved):
    return np.frombuffer(bytes.fromhex(saved["data"]), saved["dtype"]).reshape(saved["shape"])


def saved_plans(version):
    """Each region's attributes, frozen parameter or None, inputs and outputs."""
    path = Path(__file__).parent / f"fixtures/plans-{version}.json.gz"
    for case in json.loads(gzip.decompress(path.read_bytes())):
        inputs, outputs = ([_array(each) for each in case[key]] for key in ("inputs", "outputs"))
        yield case["attrs"], case["frozen"] and _array(case["frozen"]), inputs, outputs
