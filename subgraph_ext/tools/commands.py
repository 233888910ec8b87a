"""What each subcommand of `subgraph-ext` does."""

from __future__ import annotations

import json
import math
import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..api import saving
from ..api.model import Model, as_model
from ..deploy.flags import photograph_flags
from ..files import require_writable
from ..host import signatures
from ..host.calibration.array_files import CalibrationFiles
from ..options import parse_pairs
from ..serving import paths
from . import bench, check, doctor, draw, explain, export, profile, zoo
from .report import Report, some
from .samples import FileReader, fitted, read_samples

_ZOO = "zoo:"


def _model(arguments: Namespace, read: FileReader, calibration: CalibrationFiles | None) -> Model:
    first = next(iter(calibration)).batch if calibration else None
    if first is None and (photograph_flags(arguments) or (not arguments.input and read.settings)):
        first = read.made_up_photograph()
    samples = read_samples(arguments.input, read, first)
    outputs = [name.strip() for text in arguments.outputs for name in text.split(",")] or None
    if arguments.model.startswith(_ZOO):
        block, x = zoo.zoo_block(arguments.model.removeprefix(_ZOO))
        model = replace(as_model(block, [x]), nesting=None)
        return fitted(as_model(model.symbol, samples or [x], model.params, model.inputs, outputs))
    model = as_model(arguments.model, samples, arguments.params, outputs=outputs)
    if not samples and arguments.command not in ("explain", "draw"):
        raise ValueError(
            f"{arguments.command} needs sample inputs: "
            + " ".join(f"--input {name}=SHAPE" for name in model.inputs)
        )
    return fitted(model)


def _output(arguments: Namespace, suffix: str = "") -> Path:
    """In a folder, the output takes the model's name. A final slash makes the folder."""
    path = Path(arguments.output)
    if arguments.output.endswith(os.sep):
        path.mkdir(exist_ok=True)
    if not path.is_dir():
        return path
    if arguments.model.startswith(_ZOO):
        return path / (arguments.model.removeprefix(_ZOO) + suffix)
    return path / (paths.prefix_of(paths.find_symbol(Path(arguments.model))) + suffix)


def _require_harmless(arguments: Namespace, symbol_file: Path, params_file: Path) -> None:
    """The source keeps both its files, and no params lose the symbol that they go with."""
    stranded = dict.fromkeys(saving.other_params(symbol_file, params_file), symbol_file)
    if not arguments.model.startswith(_ZOO):
        symbol, params = paths.find_files(Path(arguments.model), arguments.params)
        same_symbol, same_params = _is_same(symbol, symbol_file), _is_same(params, params_file)
        if same_symbol and same_params:
            raise FileExistsError(
                f"{params} is the source, and what is written cannot be turned back into it; "
                "choose another output, or replace it with --force"
            )
        if params and same_symbol != same_params:
            stranded.update({params: symbol_file} if same_symbol else {symbol: params_file})
    if stranded:
        names = some(list(dict.fromkeys(path.name for path in stranded)))
        raise FileExistsError(
            f"{names} cannot be used without the present {next(iter(stranded.values()))}; "
            "choose another output, or replace it with --force"
        )


def _is_same(source: Path | None, target: Path) -> bool:
    """A target that is a link is replaced itself, and its source stays."""
    entry = target.parent.resolve() / target.name
    return source is not None and entry in (source.resolve(), source.parent.resolve() / source.name)


def _optimize(model: Model, arguments: Namespace, options: dict[str, Any]) -> Report:
    prefix = _output(arguments)
    if prefix.name.endswith("-symbol.json"):
        prefix = prefix.with_name(paths.prefix_of(prefix))
    files = saving.model_files(prefix)
    for file in files:  # before the slow part
        require_writable(file)
    if not arguments.force:
        _require_harmless(arguments, *files)
    options = model.with_data_read(options)
    optimized, _ = model.optimized(arguments.backend, options)
    verdict = check.compare(model, optimized, arguments.backend, options, arguments.tolerance)
    if not (verdict["ok"] or arguments.force):
        return Report(verdict, f"{verdict}\nnothing was written; see --tolerance and --force")
    if (flags := photograph_flags(arguments)) and (known := signatures.read(optimized.symbol)):
        settings = {**(known.photographs or {}), **flags}
        signatures.write(optimized.symbol, known._replace(photographs=settings))
    names = [str(path) for path in optimized.save(prefix)]
    wrote = f"wrote {' and '.join(names)}" + ("" if verdict["ok"] else " despite the mismatch")
    return Report({**verdict, "files": names}, f"{verdict}\n{wrote}")


def _demo(model: Model, arguments: Namespace, options: dict[str, Any]) -> Report:
    backend = arguments.backend
    optimized, reasons = model.optimized(backend, options)
    print(explain.describe(optimized, reasons), end="\n\n", flush=True)
    verdict = check.compare(model, optimized, backend, options, arguments.tolerance)
    timing = bench.bench(
        model, ["ours", "hybridized", "fused"], backend, options, rounds=3, plugins=arguments.plugin
    )
    ratios = {runner: result.get("ratio", math.nan) for runner, result in timing["runners"].items()}
    speed_up = "speed-up: {hybridized:.2f}x over hybridized MXNet, {fused:.2f}x over its own fusion"
    return Report(verdict, f"{timing}\n\n{verdict}\n{speed_up.format(**ratios)}")


def _report(arguments: Namespace) -> Report:
    if arguments.command == "doctor":
        return doctor.doctor()
    check.require_tolerance(arguments.tolerance)
    source = None if arguments.model.startswith(_ZOO) else Path(arguments.model)
    read = FileReader(source, photograph_flags(arguments), arguments.input, arguments.params)
    options: dict[str, Any] = parse_pairs(arguments.option)
    paths = [*arguments.calibration, *filter(None, [options.pop("calibration", None)])]
    if paths:
        options["calibration"] = CalibrationFiles(paths, read)
    model = _model(arguments, read, options.get("calibration"))
    return _on_model(arguments.command, model, arguments, options)


def _on_model(command: str, model: Model, given: Namespace, options: dict[str, Any]) -> Report:
    if command == "export":
        return export.export_model(model, _output(given, ".onnx"), given.tolerance, given.force)
    if command == "draw":
        draw.draw(model, path=(path := _output(given, ".svg")), backend=given.backend, **options)
        return Report({}, f"wrote {path}")
    if command == "bench":
        runners = given.runners.split(",") if given.runners else []
        return bench.bench(
            model, runners, given.backend, options, given.threads, given.rounds, given.plugin
        )
    if command == "check":
        return check.check_model(model, given.backend, options, given.tolerance)
    if command in ("demo", "optimize"):
        return (_demo if command == "demo" else _optimize)(model, given, options)
    tool = explain.explain if command == "explain" else profile.profile
    return tool(model, backend=given.backend, **options)


def run(arguments: Namespace) -> int:
    report = _report(arguments)
    if arguments.json:  # which has no NaN or infinity
        print(json.dumps(json.loads(json.dumps(report), parse_constant=lambda _: None), indent=1))
    else:
        print(report)
    return 0 if report.get("ok", True) or "files" in report else 1
