"""Prints the tables of docs/performance.md.

python -m tests.benchmarks.speed SUITE [MODEL...]
"""

import math
import statistics
import sys
from pathlib import Path

from helpers import ROOT, real_model, real_models
from mxnet_onnx import export_by_mxnet

from subgraph_ext.api.model import as_model
from subgraph_ext.tools import bench, zoo

from . import models

RIVALS = ["onnxruntime", "openvino", "ncnn"]
CHOICES = [
    "ours:winograd=False",
    "ours:layout=nhwc",
    "ours:layout=blocked",
    "ours:mode=library",
    "ours:tune=True",
]
# Runners after ours, threads, batch, models.
SUITES = {
    "zoo": (["fused", *RIVALS], 2, 1, zoo.TEN),
    "real": (["fused", "hybridized"], 2, 1, None),
    "bert": (RIVALS[:2], 2, 1, ["real:bert_qa"]),
    "trained": (["fused", *RIVALS], 2, 1, ["trained_resnet50"]),
    "select": (
        ["ours:select=measure", "eager"],
        2,
        10,
        ["resnet18_v1", "mobilenetv2_1.0", "resnext50", "shufflenet_v2"],
    ),
    "choices": (CHOICES, 2, 1, ["resnet18_v1", "mobilenetv2_1.0", "squeezenet1.1"]),
}


def build(name, batch):
    if name.startswith("real:"):
        return real_model(name[5:])
    if hasattr(models, name):
        return getattr(models, name)(batch)
    block, x = zoo.zoo_block(name, batch)
    return as_model(block, [x])


def cell(result):
    if "failed" in result:
        return "fails"
    return f"{result['ratio']:.2f}" if result["agrees"] else "wrong"


def chart(results, runners):
    """Bars of each rival's time over ours."""
    colours, scale = ["#b9b9b9", "#4c86c6", "#e39a3b", "#5aa469"], 170
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{70 + 58 * len(results)}" '
        'font-family="sans-serif" font-size="12">'
    ]
    parts.append(
        '<rect width="100%" height="100%" fill="white"/><text x="10" y="20">Time over ours</text>'
    )
    for index, (runner, colour) in enumerate(zip(runners, colours)):
        x = 130 + 120 * index
        parts.append(
            f'<rect x="{x}" y="10" width="12" height="12" fill="{colour}"/><text x="{x + 17}" y="20">{runner}</text>'
        )
        for row, (name, result) in enumerate(results.items()):
            if "failed" in result[runner]:
                continue
            y, ratio = 40 + 58 * row + 12 * index, result[runner]["ratio"]
            parts.append(
                f'<rect x="130" y="{y}" width="{ratio * scale:.0f}" height="11" fill="{colour}"/>'
            )
            parts.append(
                f'<text x="{134 + ratio * scale:.0f}" y="{y + 10}" font-size="10">{ratio:.2f}</text>'
            )
            if index == 1:
                parts.append(f'<text x="122" y="{y + 10}" text-anchor="end">{name}</text>')
    bottom = 40 + 58 * len(results)
    parts.append(f'<path d="M{130 + scale},34 V{bottom}" stroke="black" stroke-dasharray="3 3"/>')
    parts.append(
        f'<text x="{130 + scale}" y="{bottom + 14}" text-anchor="middle">onednn_ext = 1</text></svg>\n'
    )
    return "\n".join(parts)


def main(suite, *chosen):
    runners, threads, batch, names = SUITES[suite]
    names = chosen or names or [*(f"real:{name}" for name in real_models()[1]), "unet"]
    print(f"| Model | Ours, ms | {' | '.join(runners)} |\n|---|{'--:|' * (len(runners) + 1)}")
    results = {}
    for name in names:
        report = bench.bench(
            build(name, batch),
            ["ours", *runners],
            "onednn_ext",
            {},
            threads,
            {"zoo": 9, "trained": 9, "choices": 17}.get(suite, 5),
            export=export_by_mxnet,
        )
        result = results[name] = report["runners"]
        assert result["ours"]["agrees"]
        cells = " | ".join(cell(result[each]) for each in runners)
        print(
            f"| {name.removeprefix('real:')} | {result['ours']['ms']:.1f} | {cells} |", flush=True
        )
        print(name, report, sep="\n", file=sys.stderr, flush=True)
    for group in [*([runner] for runner in runners), RIVALS] if len(names) > 1 else ():
        ratios = [
            min(result.get(runner, {}).get("ratio", math.inf) for runner in group)
            for result in results.values()
        ]
        if all(map(math.isfinite, ratios)):
            print(
                f"geometric mean over {' or '.join(group)}: "
                f"{statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}"
            )
    if suite == "zoo" and not chosen:
        Path(ROOT, "docs/speed.svg").write_text(chart(results, runners))


if __name__ == "__main__":
    main(*sys.argv[1:])
