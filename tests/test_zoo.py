"""A few models of tests/zoo_sweep.py, which docs/models.md reports on."""

import importlib.util
import re

import pytest
import zoo_sweep
from helpers import ROOT

from subgraph_ext.host import runtime

needs_the_zoos = pytest.mark.skipif(
    runtime.IS_V2 or not all(map(importlib.util.find_spec, ("gluoncv", "gluonnlp"))),
    reason="it needs MXNet 1.9, GluonCV and GluonNLP, which .ci/run installs",
)


@needs_the_zoos
@pytest.mark.parametrize(
    "name",
    [
        "ssd_300_mobilenet0.25_voc",
        "center_net_resnet18_v1b_dcnv2_voc",
        "mask_rcnn_fpn_resnet18_v1b_coco",
        "fastscnn_citys",
        "standard_lstm_lm_200",
    ],
)
def test_a_model_of_the_zoos_is_whole_and_right(name):
    row = zoo_sweep.survey(name)
    assert row.is_whole and row.is_right, row


def test_the_table_has_every_model_of_the_sweep():
    rows = re.findall(r"^\| `(\S+)` \|", (ROOT / "docs/models.md").read_text(), re.M)
    assert rows == list(zoo_sweep.MODELS)
