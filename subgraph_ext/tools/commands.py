"""What each subcommand of `subgraph-ext` does."""

from __future__ import annotations

import json
import math
import re
import runpy
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..api.model import Model, as_model
from ..files import require_folder
from . import bench, check, doctor, draw, explain, profile, zoo
from .report import Report


def _sample(text: str, random: np.random.Generator) -> np.ndarray:
    if text.endswith(".npy"):
        return np.load(text, allow_pickle=False)
    if not re.fullmatch(r"[(\[]?\s*[1-9]\d*(\s*[,x]\s*[1-9]\d*)*\s*,?[)\]]?", text):
        raise ValueError(f"an input is a shape such as 1,3,224,224 or a .npy file, not '{text}'")
    return random.random([int(size) for size in re.findall(r"\d+", text)], np.float32)


def _model(arguments: Namespace) -> Model:
    random = np.random.default_rng(0)
    pairs = [text.partition("=") if "=" in text else ("", "", text) for text in arguments.input]
    samples: list[Any] = [_sample(text, random) for _, _, text in pairs]
    if arguments.model.startswith("zoo:"):
        block, x = zoo.zoo_block(arguments.model[4:])
        return replace(as_model(block, samples or [x]), nesting=None)
    if pairs and all(name for name, _, _ in pairs):
        samples = [dict(zip((name for name, _, _ in pairs), samples))]
    elif any(name for name, _, _ in pairs):
        raise ValueError("name all the inputs, or none")
    model = as_model(arguments.model, samples, arguments.params)
    if not samples and arguments.command not in ("explain", "draw"):
        raise ValueError(
            f"{arguments.command} needs sample inputs: "
            + " ".join(f"--input {name}=SHAPE" for name in model.inputs)
        )
    return model


def _finite(data: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    return None if isinstance(data, float) and not math.isfinite(data) else data


def _optimize(model: Model, arguments: Namespace, options: dict[str, Any]) -> Report:
    require_folder(Path(arguments.output))  # before the slow part
    optimized, _ = model.optimized(arguments.backend, options)
    verdict = check.compare(model, optimized, arguments.backend, options)
    if not verdict["ok"]:
        return Report(verdict, f"{verdict}\nnothing was written")
    files = [str(path) for path in optimized.save(arguments.output)]
    return Report({**verdict, "files": files}, f"{verdict}\nwrote {' and '.join(files)}")


def _demo(model: Model, arguments: Namespace, options: dict[str, Any]) -> Report:
    backend = arguments.backend
    optimized, reasons = model.optimized(backend, options)
    print(explain.describe(optimized, reasons), end="\n\n", flush=True)
    verdict = check.compare(model, optimized, backend, options)
    timing = bench.bench(
        model, ["ours", "hybridized", "fused"], backend, options, rounds=3, plugins=arguments.plugin
    )
    ratios = {runner: result.get("ratio", math.nan) for runner, result in timing["runners"].items()}
    speed_up = "speed-up: {hybridized:.2f}x over hybridized MXNet, {fused:.2f}x over its own fusion"
    return Report(verdict, f"{timing}\n\n{verdict}\n{speed_up.format(**ratios)}")


def _report(arguments: Namespace) -> Report:
    if arguments.command == "doctor":
        return doctor.doctor()
    for plugin in arguments.plugin:
        runpy.run_path(plugin)
    options: dict[str, Any] = bench.parse_options(arguments.option)
    model, backend = _model(arguments), arguments.backend
    if arguments.command == "demo":
        return _demo(model, arguments, options)
    if arguments.command == "optimize":
        return _optimize(model, arguments, options)
    if arguments.command == "draw":
        draw.draw(model, path=arguments.output, backend=backend, **options)
        return Report({}, f"wrote {arguments.output}")
    if arguments.command == "bench":
        runners = arguments.runners.split(",") if arguments.runners else bench.default_runners()
        return bench.bench(
            model, runners, backend, options, arguments.threads, arguments.rounds, arguments.plugin
        )
    tools: dict[str, Any] = {
        "explain": explain.explain,
        "profile": profile.profile,
        "check": check.check,
    }
    return tools[arguments.command](model, backend=backend, **options)


def run(arguments: Namespace) -> int:
    report = _report(arguments)
    print(json.dumps(_finite(report), indent=1) if getattr(arguments, "json", False) else report)
    return 0 if report.get("ok", True) else 1
