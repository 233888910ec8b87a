"""`subgraph-ext run`: a script that nobody edits, under the variables, and then their table.

The script waits for whatever is imported before it starts, so the rest is imported while it runs.
"""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from argparse import Namespace

from .. import settings


def run(arguments: Namespace) -> int:
    """The script's own exit status, or 1 if that is 0 and a check found a mismatch."""
    command = arguments.script[arguments.script[:1] == ["--"] :]
    if not command:
        raise ValueError("run needs a script, or -m and a module")
    if not (arguments.module or os.path.exists(command[0])):
        hint = "; name the script itself, or -m and a module" if shutil.which(command[0]) else ""
        raise FileNotFoundError(f"there is no file {command[0]}{hint}")
    variables = _variables(arguments)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *["-m"] * arguments.module, *command]
        launch_seconds = time.process_time()
        with subprocess.Popen(command, env={**variables, settings.RUN_FOLDER: folder}) as script:
            # The script decides what a signal means. A terminal sends it Ctrl-C itself.
            interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
            terminate = signal.signal(signal.SIGTERM, lambda *_: script.terminate())
            try:
                import pickle
                from pathlib import Path

                from ..automatic.summary import NOT_HYBRIDIZED, summary

                status = script.wait()
            finally:
                signal.signal(signal.SIGINT, interrupt)
                signal.signal(signal.SIGTERM, terminate)
        processes = [
            pickle.loads(path.read_bytes()) for path in sorted(Path(folder).glob("*.pickle"))
        ]
    text, records = "the script did not import MXNet, or did so without our hook", []
    if processes:
        figures, overheads, overlaps = zip(*processes)
        records = [each for some in figures for each in some]
        text = summary(records, launch_seconds + sum(overheads), sum(overlaps))
    if any(NOT_HYBRIDIZED in each.fallbacks and not each.optimized for each in records):
        text += "\n\n--hybridize hybridizes the blocks that allow it"
    print(f"\nsubgraph-ext: {text}", file=sys.stderr)
    return (128 - status if status < 0 else status) or int(any(each.is_wrong for each in records))


def _variables(arguments: Namespace) -> dict[str, str]:
    """The script's environment. A mistake in it raises."""
    if arguments.backend in settings.HOST_BACKENDS:
        raise ValueError(f"run cannot see what MXNet's own backend '{arguments.backend}' does")
    if not settings.autoload_enabled():
        raise ValueError("SUBGRAPH_EXT_AUTOLOAD is off, so a script would run without us")
    settings.compiles_always()
    text = " ".join([os.environ.get(settings.OPTIONS, ""), *arguments.option]).strip()
    plugins = os.pathsep.join(map(os.path.abspath, arguments.plugin))
    variables = {
        **os.environ,
        settings.BACKEND: arguments.backend,
        settings.OPTIONS: text,
        settings.REPORT: "1",
        settings.RUN_PLUGINS: plugins,
        **({settings.CHECK: "1"} if arguments.check else {}),
        **({settings.HYBRIDIZE: "1"} if arguments.hybridize else {}),
    }
    if text or plugins or arguments.backend != settings.OWN_BACKEND:
        from ..automatic import options
        from ..options import parse_pairs

        for name in (settings.REPORT, settings.CHECK):  # a plugin may import MXNet here
            os.environ.pop(name, None)
        parse_pairs(arguments.option)
        options.run_plugins(plugins)
        options.parse(arguments.backend, text)
    return variables
