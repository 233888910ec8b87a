"""Unedited scripts from start to exit: stock MXNet's time over that of `subgraph-ext run`.

    python -m tests.benchmarks.whole_scripts [--rounds N] [--busy N] [--tiny] [NAME...]

Both have two threads. They are stopped and continued in short turns, so that they meet the same
noise, and each figure is the median of the rounds. Weights are random.
A script whose packages are missing is left out. The output is the table of docs/scripts.md.
"""

import argparse
import contextlib
import importlib.util
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).with_name("user_scripts")
TRANSLATE = "-m sockeye.translate --use-cpu -m {model} -i {model}/%d.txt -o {model}/out.txt"
TURN_SECONDS = 0.4


class Script(NamedTuple):
    title: str
    command: str
    needs: str = ""  # a package, or "v1" for MXNet 1.9
    tiny: str = ""  # the command under --tiny, if it runs there


SCRIPTS = {
    "import": Script("`import mxnet` alone", "import_only.py"),
    "sockeye30": Script("Sockeye translates 30 sentences", TRANSLATE % 30, "sockeye"),
    "sockeye300": Script("Sockeye translates 300 sentences", TRANSLATE % 300, "sockeye"),
    "feedforward": Script(
        "GluonTS SimpleFeedForward, 1,000 series", "forecast.py {model}/feedforward 1000", "gluonts"
    ),
    "deepar100": Script("GluonTS DeepAR, 100 series", "forecast.py {model}/deepar 100", "gluonts"),
    "deepar640": Script("GluonTS DeepAR, 640 series", "forecast.py {model}/deepar 640", "gluonts"),
    "wavenet": Script("GluonTS WaveNet, 16 series", "forecast.py {model}/wavenet 16", "gluonts"),
    "pyramids": Script("MTCNN's first stage on 60 image pyramids", "pyramids.py 60", "v1"),
    "faces": Script("A MobileFaceNet Module on 1,000 faces", "faces.py 1000", "v1"),
    "buckets": Script("One pass over 60 buckets of an LSTM", "buckets.py 60", "v1"),
    "modules": Script("300 short-lived Modules", "short_lived.py 300", "v1"),
    "acting": Script("Acting and training in turn", "acting.py 3000", tiny="acting.py 5"),
}


def is_available(script):
    if script.needs and not metadata.version("mxnet").startswith("1."):
        return False
    return script.needs in ("", "v1") or importlib.util.find_spec(script.needs)


class Run:
    """A process, which gets the machine a turn at a time. It starts with its first turn."""

    def __init__(self, command, **variables):
        self._command, self._child = command, None
        self._environment = {"OMP_NUM_THREADS": "2", **os.environ, **variables}
        for name in ("MXNET_SUBGRAPH_BACKEND", "SUBGRAPH_EXT_COMPILE", "PYTHONDONTWRITEBYTECODE"):
            self._environment.pop(name, None)
        self.seconds, self.megabytes = 0, None  # the peak of its largest process, once it has ended

    def take_turn(self, log):
        start = time.perf_counter()
        if self._child:
            os.killpg(self._child.pid, signal.SIGCONT)
        else:
            self._child = subprocess.Popen(
                self._command, cwd=FOLDER, env=self._environment, stdout=log, stderr=log,
                start_new_session=True,
            )  # fmt: skip
        with open(os.pidfd_open(self._child.pid)) as process:
            ended = select.select([process], [], [], TURN_SECONDS)[0]
        os.killpg(self._child.pid, signal.SIGSTOP)
        self.seconds += time.perf_counter() - start
        if ended:
            _, self._child.returncode, usage = os.wait4(self._child.pid, 0)
            self.megabytes = usage.ru_maxrss / 1024
        if self._child.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(self._command)} failed:\n{log.read()}")

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            if self._child:
                os.killpg(self._child.pid, signal.SIGKILL)


def measure(*runs):
    """The seconds and megabytes of each."""
    with tempfile.TemporaryFile("w+") as log, contextlib.ExitStack() as stack:
        for run in runs:
            stack.callback(run.kill)
        while waiting := [run for run in runs if run.megabytes is None]:
            for run in waiting:
                run.take_turn(log)
    return [figure for run in runs for figure in (run.seconds, run.megabytes)]


def row(script, words, rounds):
    launcher = [str(Path(sys.executable).with_name("subgraph-ext")), "run"]
    launcher += ["--hybridize"] * (script.needs == "gluonts")
    pairs = [
        measure(Run([sys.executable, *words], SUBGRAPH_EXT_AUTOLOAD="0"), Run(launcher + words))
        for _ in range(rounds)
    ]
    stock, stock_mb, ours, our_mb = map(statistics.median, zip(*pairs))
    cells = f"{stock:.2f} | {ours:.2f} | {stock / ours:.2f} | {stock_mb:.0f} | {our_mb:.0f}"
    return f"| {script.title} | {cells} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(SCRIPTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--busy", type=int, default=0, help="processes that spin meanwhile")
    parser.add_argument("--tiny", action="store_true")
    given = parser.parse_args()
    scripts = [SCRIPTS[name] for name in given.names or SCRIPTS]
    scripts = [each for each in scripts if is_available(each) and (each.tiny or not given.tiny)]
    with tempfile.TemporaryDirectory() as model:
        if any(each.needs == "sockeye" for each in scripts):
            measure(Run([sys.executable, "make_translator.py", model, "30", "300"]))
        if any(each.needs == "gluonts" for each in scripts):
            measure(Run([sys.executable, "make_forecasters.py", model]))
        spin = [sys.executable, "-c", "while True: pass"]
        busy = [subprocess.Popen(spin) for _ in range(given.busy)]
        try:
            print("| Script | Stock, s | Ours, s | Speed-up | Stock, MB | Ours, MB |")
            print("|---|--:|--:|--:|--:|--:|")
            for script in scripts:
                command = script.tiny if given.tiny else script.command
                words = [word.format(model=model) for word in command.split()]
                print(row(script, words, 1 if given.tiny else given.rounds), flush=True)
        finally:
            for process in busy:
                process.kill()


if __name__ == "__main__":
    main()
