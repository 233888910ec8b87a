"""How much of each family in GluonCV's and GluonNLP's zoos is taken, and whether it is right.

    python tests/zoo_sweep.py [--keep FILE] [MODEL ...]

Prints the table of docs/models.md. Needs MXNet 1.9, gluoncv and gluonnlp; downloads nothing.
With --keep, a later sweep runs only the models that FILE does not yet show whole and right.
"""

import argparse
import collections
import contextlib
import io
import json
import re
import sys
import warnings
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from unittest import mock

import mxnet as mx
import numpy as np

from subgraph_ext.accuracy import TOLERANCE, largest_error
from subgraph_ext.api.model import as_model
from subgraph_ext.backend import owner_name
from subgraph_ext.checking.reference import evaluate
from subgraph_ext.checking.verdict import judge
from subgraph_ext.host import runtime
from subgraph_ext.partition import regions
from subgraph_ext.tools.zoo import random_weight


def image(height, width=None):
    return [(1, 3, height, width or height)]


def clip(frames, size):
    return [(1, 3, frames, size, size)]


# A name, the shapes of its inputs, and arguments. Sizes are small where the model lets them be.
VISION = {
    "alexnet": (image(96), {}),
    "vgg11_bn": (image(32), {}),
    "resnet18_v1": (image(64), {}),
    "resnet18_v2": (image(64), {}),
    "resnet18_v1b_0.89": (image(64), {}),
    "resnet50_v1d_0.11": (image(64), {}),
    "se_resnet18_v1": (image(64), {}),
    "resnext50_32x4d": (image(64), {}),
    "se_resnext50_32x4d": (image(64), {}),
    "senet_154": (image(32), {}),
    "resnest14": (image(64), {}),
    "densenet121": (image(224), {}),
    "squeezenet1.1": (image(224), {}),
    "googlenet": (image(224), {}),
    "inceptionv3": (image(299), {}),
    "xception": (image(64), {}),
    "mobilenet0.25": (image(64), {}),
    "mobilenetv2_0.25": (image(64), {}),
    "mobilenetv3_small": (image(64), {}),
    "shufflenet_v1": (image(224), {}),
    "shufflenet_v2": (image(224), {}),
    "nasnet_4_1056": (image(224), {}),
    "darknet53": (image(64), {}),
    "dla34": (image(224), {}),
    "hrnet_w18_small_v1_c": (image(224), {}),
    "cifar_residualattentionnet56": (image(32), {}),
    "cifar_resnet20_v1": (image(32), {}),
    "cifar_wideresnet16_10": (image(32), {}),
    "cifar_resnext29_32x4d": (image(32), {}),
    "ssd_300_mobilenet0.25_voc": (image(160), {}),
    "ssd_300_vgg16_atrous_voc": (image(300), {}),
    "yolo3_mobilenet0.25_voc": (image(96), {}),
    "center_net_resnet18_v1b_voc": (image(96), {}),
    "center_net_resnet18_v1b_dcnv2_voc": (image(96), {}),
    "center_net_dla34_voc": (image(96), {}),
    "faster_rcnn_resnet50_v1b_voc": (image(96), {}),
    "faster_rcnn_fpn_resnet50_v1b_coco": (image(128), {}),
    "doublehead_rcnn_resnet50_v1b_voc": (image(96), {}),
    "mask_rcnn_resnet18_v1b_coco": (image(96), {}),
    "mask_rcnn_fpn_resnet18_v1b_coco": (image(128), {}),
    "fcn_resnet50_voc": (image(64), {"crop_size": 64}),
    "psp_resnet50_ade": (image(64), {"crop_size": 64}),
    "deeplab_resnet50_ade": (image(64), {"crop_size": 64}),
    "deeplab_v3b_plus_wideresnet_citys": (image(32), {"crop_size": 32}),
    "icnet_resnet50_citys": (image(192), {"crop_size": 192}),
    "fastscnn_citys": (image(192), {"crop_size": 192}),
    "danet_resnet50_citys": (image(64), {"crop_size": 64}),
    "hrnet_w18_small_v1_s": (image(64), {}),
    "simple_pose_resnet18_v1b": (image(64), {}),
    "mobile_pose_mobilenetv3_small": (image(64), {}),
    "alpha_pose_resnet101_v1b_coco": (image(64), {}),
    "i3d_slow_resnet101_f16s4_kinetics700": (clip(16, 32), {}),
    "c3d_kinetics400": (clip(16, 112), {}),
    "p3d_resnet50_kinetics400": (clip(16, 32), {}),
    "r2plus1d_resnet18_kinetics400": (clip(8, 32), {}),
    "i3d_inceptionv1_kinetics400": (clip(8, 64), {}),
    "i3d_nl5_resnet50_v1_kinetics400": (clip(8, 64), {}),
    "slowfast_4x16_resnet50_kinetics400": (clip(36, 32), {}),
    "siamrpn_alexnet_v2_otb15": (image(127) + image(255), {"bz": 1, "is_train": True}),
    "monodepth2_resnet18_kitti_stereo_640x192": (image(64), {}),
    "monodepth2_resnet18_posenet_kitti_mono_640x192": ([(1, 6, 64, 64)], {}),
}
LANGUAGE = ("bert_12_768_12", "standard_lstm_lm_200", "awd_lstm_lm_600")
MODELS = (*VISION, *LANGUAGE)
_HAS_BASE = re.compile(r"_(voc|coco|ade|citys|kinetics[47]00|ucf101|kitti)|_pose_")
_LEARNED = re.compile(r".*(weight|bias|gamma|beta|(running|moving)_(mean|var)|alpha)$")


def _keep_few_proposals(block):
    """The zoo's R-CNNs take no argument for it, and would run their heads on up to 1,000."""
    for key, count in (("_rpn_test_post_nms", 16), ("_test_post_nms", 16), ("_rcnn_max_dets", 8)):
        if hasattr(block, key):
            setattr(block, key, count)


def _vision_block(name, random):
    from gluoncv import model_zoo

    shapes, arguments = VISION[name]
    if _HAS_BASE.search(name):
        arguments = {**arguments, "pretrained_base": False}
    block = model_zoo.get_model(name, **arguments)
    block.apply(_keep_few_proposals)
    return block, [mx.nd.array(random.standard_normal(shape)) for shape in shapes]


def _language_block(name, random):
    import gluonnlp

    tokens = gluonnlp.data.count_tokens(map(str, range(500)))
    if name.startswith("bert"):
        vocab = gluonnlp.vocab.BERTVocab(tokens)
        block, _ = gluonnlp.model.get_model(
            name, vocab=vocab, pretrained=False, use_decoder=False, use_classifier=False
        )
        words, segments = (mx.nd.array(random.integers(0, high, (2, 16))) for high in (500, 2))
        return block, [words, segments, mx.nd.array([16, 9])]
    # With dropout, the standard model cannot be hybridized.
    block, _ = gluonnlp.model.get_model(name, vocab=gluonnlp.Vocab(tokens), dropout=0)
    states = block.begin_state(batch_size=2, func=mx.nd.ones)
    return block, [mx.nd.array(random.integers(0, 500, (12, 2))), states]


def zoo_model(name):
    """With seeded weights; anchors and other constants are the model's own."""
    random = np.random.default_rng(0)
    chatter = contextlib.redirect_stdout(io.StringIO())
    offline = mock.patch("requests.get", side_effect=OSError("the sweep downloads nothing"))
    # GluonCV still uses aliases that NumPy has dropped.
    aliases = mock.patch.dict(vars(np), {"float": float, "int": int})
    with chatter, offline, aliases, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        block, samples = (_vision_block if name in VISION else _language_block)(name, random)
        learned = {key: each for key, each in block.collect_params().items() if _LEARNED.match(key)}
        for param in learned.values():
            param.init, param.grad_req = mx.init.Zero(), "null"
        block.initialize()
        try:
            block.infer_shape(*samples)
        except KeyError:  # it holds a layer that it never calls
            block(*samples)
        for key, param in block.collect_params().items():
            if 0 in (param.shape or (0,)):
                continue
            param._finish_deferred_init()
            if key in learned:
                param.set_data(mx.nd.array(random_weight(key, param.shape, random)))
        return as_model(block, samples)


def calibrate(model):
    """Scales each BatchNorm's statistics to what it is given, so that signals neither die nor grow."""

    def watcher(node, operator, inputs):
        if "BatchNorm" in node.op:
            size = float(np.sqrt(np.mean(np.square(inputs[0].asnumpy())))) or 1.0
            for index, factor in ((3, size), (4, size**2)):
                inputs[index] = inputs[index] * factor
                model.params[node.inputs[index].node.name][:] = inputs[index]
        results = operator(inputs)
        # MXNet's ReLU would turn NaN into zeros, which agree too easily.
        if "BatchNorm" in node.op and not np.isfinite(results[0].asnumpy()).all():
            raise ValueError(f"the seeded weights make '{node.name}' give NaN")
        return results

    evaluate(model, watcher=watcher)


def _require_a_signal(optimized):
    """Suppression that keeps no box, or a network that forgets its input, agrees with anything."""
    first, value = next(iter(optimized.samples.items()))
    other = replace(optimized, samples={**optimized.samples, first: value.flip(value.ndim - 1)})
    if not largest_error(other.run(), optimized.run()) > 30 * TOLERANCE:
        raise ValueError("its answer hardly depends on its input")


@dataclass
class Row:
    inputs: str = ""
    regions: int = 0
    left: list[str] = field(default_factory=list)  # each node's operator, and the reason
    is_right: bool = False
    answer: str = ""

    @property
    def is_whole(self):
        return self.regions == 1 and not self.left

    def cells(self):
        causes = "; ".join(f"{n} {cause}" for cause, n in collections.Counter(self.left).items())
        return [self.inputs, str(self.regions), causes, self.answer]


def survey(name):
    model = zoo_model(name)
    calibrate(model)
    optimized, reasons = model.optimized("onednn_ext", {})
    graph = runtime.to_graph(optimized.symbol)
    _require_a_signal(optimized)
    verdict = judge(model, optimized, lambda part: part.optimized("onednn_ext", {})[0])
    notes = {
        "WRONG": not verdict.ok,
        "NOT FINITE": not verdict.is_finite,
        "near-ties": verdict.near_ties,
        "float64 decides": verdict.float64,
    }
    return Row(
        inputs="\N{MULTIPLICATION SIGN}".join(map(str, model.samples[model.inputs[0]].shape)),
        regions=sum(bool(owner_name(node)) for node in regions.walk(graph)),
        left=[f"`{node.op}`: {reasons.get(node.name)}" for node in regions.left(graph)],
        is_right=verdict.ok and verdict.is_finite,
        answer=", ".join([f"{verdict.error:.0e}", *filter(notes.get, notes)]),
    )


def sweep(names, keep=None):
    saved = json.loads(keep.read_text()) if keep and keep.exists() else {}
    for name in names:
        row = Row(**saved.get(name, {}))
        if not (row.is_whole and row.is_right):
            try:
                row = survey(name)
            except Exception as error:  # one model must not end the sweep
                row = Row(answer=f"FAILED: {str(error).strip()[-200:]!r}")
            saved[name] = asdict(row)
            if keep:
                keep.write_text(json.dumps(saved, indent=1))
        yield name, row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    parser.add_argument("--keep", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"{', '.join(sorted(unknown))} is not among {', '.join(MODELS)}")
    print("| Model | First input | Regions | Left to MXNet | Error |\n|---|---|---|---|---|")
    rows = []
    for name, row in sweep(arguments.models, arguments.keep):
        print(f"| `{name}` | {' | '.join(row.cells())} |", flush=True)
        rows.append(row)
    right, whole = sum(row.is_right for row in rows), sum(row.is_whole for row in rows)
    print(
        f"\nOf {len(rows)} models, {right} are right and {whole} are one region with nothing left."
    )
    return right < len(rows)


if __name__ == "__main__":
    sys.exit(main())
