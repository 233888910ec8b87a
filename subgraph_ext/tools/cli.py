"""The `subgraph-ext` command."""

from __future__ import annotations

import argparse
import io
import os
import runpy
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from .. import __version__
from ..deploy import cli as deploy
from ..settings import BACKEND, HOST_BACKENDS, OWN_BACKEND

# A flag's help, and what it takes. One that takes nothing is a switch.
_FLAGS = {
    "--params": ("the params file, if it is not the one beside the symbol", "FILE"),
    "--input": ("a sample: a shape such as 1,3,224,224, a .npy file or a photograph", "[NAME=]X"),
    "--outputs": ("end the model at these nodes, or keep these outputs", "NAME|POSITION,..."),
    "--calibration": (".npy files, each a batch, photographs, or a folder of them", "[NAME=]PATH"),
    "--backend": ("a name, or several with commas", "NAME"),
    "--option": ("an option of the backend", "NAME=VALUE"),
    "--plugin": ("run this first, to register a backend or an operator", "FILE.py"),
    "--tolerance": ("the error allowed: 1e-4 of an output's largest value, or int8's", "ERROR"),
    "--force": ("write despite a mismatch, and over the source or files that others need", ""),
    "--json": ("print JSON in place of text", ""),
    "--runners": ("of ours[:NAME=VALUE] eager hybridized fused onnxruntime openvino ncnn", "A,B"),
    "--threads": ("for each runner", "N"),
    "--rounds": ("turns that each runner takes (%(default)s)", "N"),
    "--check": ("compare each model's first calls with plain MXNet, and time both", ""),
    "--hybridize": ("hybridize the blocks that allow it", ""),
}
_SHORT = {"--input": ["-i"], "--backend": ["-b"], "--option": ["-o"]}
_SETTINGS: dict[str, Any] = {
    **{
        flag: {"action": "append", "default": []}
        for flag in ("--input", "--outputs", "--option", "--plugin")
    },
    "--calibration": {"action": "extend", "nargs": "+", "default": []},
    "--backend": {"default": OWN_BACKEND},
    "--tolerance": {"type": float},
    "--threads": {"type": int},
    "--rounds": {"type": int, "default": 7},
}
_MODEL, _BACKEND = "--params --input --outputs", "--backend --option --plugin"
_BOTH = f"{_MODEL} --calibration {_BACKEND}"
_WRITER = "--json --tolerance --force"
_COMMANDS = {
    "demo": ("optimize a built-in model and show what happened", f"{_BOTH} --tolerance"),
    "run": ("run a Python script under a backend, and report", f"{_BACKEND} --check --hybridize"),
    "optimize": ("write an optimized model, after checking it", f"{_BOTH} {_WRITER}"),
    "export": ("write an ONNX file, after checking it in ONNX Runtime", f"{_MODEL} {_WRITER}"),
    "explain": (
        "show regions, fusions, frozen weights, and why nodes were left",
        f"{_BOTH} --json",
    ),
    "draw": ("draw the graph, coloured by region, as SVG", _BOTH),
    "profile": ("time each step", f"{_BOTH} --json"),
    "check": ("compare with MXNet, and find the first wrong node", f"{_BOTH} --json --tolerance"),
    "bench": ("time us and other runtimes in turn", f"{_BOTH} --json --runners --threads --rounds"),
    **{name: (summary, "--plugin") for name, summary in deploy.COMMANDS.items()},
    "doctor": ("show the host, the CPU and the loaded libraries", "--json"),
}
_TRACEBACK = ("Traceback", "  File", "  [bt]")  # MXNet puts one into its messages
_WRITTEN = {"optimize": "the new model's prefix", "export": "the ONNX file", "draw": "the SVG file"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "subgraph-ext", description="Optimize and inspect MXNet models."
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.set_defaults(plugin=[], option=[], calibration=[], tolerance=None, json=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, flags) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        add = command.add_argument
        for flag in flags.split():
            text, takes = _FLAGS[flag]
            settings = {"metavar": takes} if takes else {"action": "store_true"}
            add(*_SHORT.get(flag, ()), flag, help=text, **settings | _SETTINGS.get(flag, {}))
        if name == "run":
            # argparse would stop at a script's own flag, such as --h, that abbreviates two of ours.
            command.allow_abbrev = False
            if (inherited := os.environ.get(BACKEND, "").strip()) not in ("", *HOST_BACKENDS):
                command.set_defaults(backend=inherited)
            add("-m", dest="module", action="store_true", help="it is a module, as in python -m")
            add("script", nargs=argparse.REMAINDER, help="the script and its own arguments")
        elif name in deploy.COMMANDS:
            deploy.add_flags(name, command)
        elif name != "doctor":
            model = "a saved model's prefix or symbol file, or zoo:NAME for one with random weights"
            add(
                "model",
                help=model,
                nargs="?" if name == "demo" else None,
                default="zoo:resnet18_v1",
            )
        if name in _WRITTEN:
            add("output", help=f"{_WRITTEN[name]}, or a folder")
        if "--calibration" in flags:
            deploy.add_photograph_flags(command)
    return parser


def _show_warning(message: object, *place: object, **more: object) -> None:
    print(f"subgraph-ext: warning: {message}", file=sys.stderr)


def _deploy(arguments: argparse.Namespace) -> int:
    from ..api import mxnet_thread
    from ..api.predictor import Predictor

    def load(*files: object, **options: Any) -> Predictor:
        with mxnet_thread.turn:  # a server loads one model while it calls others
            return Predictor(*files, **options)

    return deploy.run(arguments, load)


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 0; 1 for a mismatch with MXNet, or bad records; 2 for bad input."""
    parsed = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # names need not fit the locale
    try:
        if parsed.command == "run":  # it must not spend seconds on importing MXNet
            from .run import run
        elif parsed.command in deploy.COMMANDS:
            run = _deploy
        else:
            from .commands import run

        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            for plugin in parsed.plugin if parsed.command != "run" else ():
                runpy.run_path(plugin)
            return run(parsed)
    except (OSError, ImportError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        import traceback

        passed = (frame.filename for frame in traceback.extract_tb(error.__traceback__))
        if set(map(os.path.abspath, passed)).intersection(map(os.path.abspath, parsed.plugin)):
            raise  # an author wants the traceback
        lines = (x for x in str(error).splitlines() if not x.startswith(_TRACEBACK))
        message = " ".join(filter(None, map(str.strip, lines)))
        print(f"subgraph-ext: error: {message or repr(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
