"""The commands `score` and `serve`, which both wheels have. Importing this loads no library."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

from .flags import add_photograph_flags, count, photograph_flags

COMMANDS = {
    "score": "run a model over a folder of photographs, a table or a file of arrays",
    "serve": "serve models over HTTP",
}
_PACKAGE = __name__.partition(".")[0]


def add_flags(name: str, command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    if name == "score":
        add("model", help="a saved model's prefix, or either of its files")
        add("input", help="a folder of photographs, or a .rec, .npy, .npz, .csv or .parquet file")
        add("output", help="a .npy, .npz, .csv or .parquet file")
        add("--batch", type=count, help="records to a call; by default about 1 MB of them")
        add("--id", metavar="COLUMN", help="a column, by name or from 1, that names each row")
        add("--columns", metavar="NAME,...", help="use only these columns, in this order")
        add("--header", action=argparse.BooleanOptionalAction, help="line 1 of a CSV file is names")
        add("--decimal", choices=".,", help="a CSV file's decimal mark")
        add("--scheduler", metavar="ADDRESS", help="spread the job over this Dask cluster")
        add("--force", action="store_true", help="replace the output")
    else:
        add("model", metavar="models", help="a saved model, or a folder of them")
        add("--host", default="127.0.0.1", help="the address to listen on (%(default)s)")
        add("--port", type=int, default=8080, help="%(default)s; 0 takes a free one")
        add("--max-batch", type=count, default=1, metavar="N", help="join requests, to N items")
        add("--max-queue", type=count, default=256, metavar="N", help="requests in hand")
        add("--max-body", type=count, default=128, metavar="MIB", help="a request's size")
    add("--workers", type=count, metavar="N", help="calls at once; by default one for each core")
    add_photograph_flags(command)


def run(arguments: argparse.Namespace, load: Any) -> int:
    """`load` makes a Predictor, of whichever wheel this is."""
    from .. import native

    arguments.workers = arguments.workers or native.describe()["threads"]
    arguments.photographs = photograph_flags(arguments)
    arguments.model = os.path.expanduser(arguments.model)
    try:
        if arguments.command == "score":
            from .scoring.job import score

            return score(arguments, load)
        from .server.app import serve

        return serve(arguments, load)
    except ModuleNotFoundError as error:
        extra = "dask" if error.name == "distributed" else arguments.command
        raise RuntimeError(f"{error}; run: pip install '{_PACKAGE}[{extra}]'") from None


def main(arguments: Sequence[str] | None = None) -> int:
    """The runtime-only wheel's command. It exits with 0; 1 if records were bad; 2 for bad input."""
    parser = argparse.ArgumentParser("subgraph-ext-runtime", description="Run compiled models.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        add_flags(name, commands.add_parser(name, help=summary, description=summary))
    parsed = parser.parse_args(arguments)
    from ..serving.predictor import Predictor

    try:
        return run(parsed, Predictor)
    except (OSError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        hint = "; compile it with `subgraph-ext optimize`" * isinstance(error, ImportError)
        print(f"{parser.prog}: error: {error}{hint}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
