"""Times this build beside the one that another interpreter imports, in turn, with equal threads.

python -m tests.benchmarks.beside OTHER_PYTHON [MODEL[:OPTION=VALUE]...]

A model is the zoo's, or one of models.py. The pseudo-option sizes=new gives each call a new size.
"""

import argparse
import statistics
import tempfile
import time

import numpy as np

from subgraph_ext.accuracy import TOLERANCE, largest_error
from subgraph_ext.tools import zoo

from . import speed, worker

# Regions between MXNet's operators; oneDNN's primitives between our kernels; a build on each call.
OTHERS = (
    "interleaved:select=all",
    "mobilenetv2_1.0:layout=nhwc",
    "interleaved:select=all:sizes=new",
)
SETTLE_SECONDS = 0.03  # idle OpenMP threads spin for a while before they sleep


def compare(workers, spec, rounds, seconds):
    """Each round's median times, as [round][worker]."""
    name, *pairs = spec.split(":")
    options = dict(pair.split("=") for pair in pairs)
    new_sizes = options.pop("sizes", "") == "new"
    with tempfile.TemporaryDirectory() as folder:
        worker.save(speed.build(name, 1), folder)
        for each in workers:
            each.send("load", folder, options)
        ours, theirs = (np.array(each.receive()) for each in workers)
    assert largest_error([ours], [theirs]) <= TOLERANCE
    times = np.empty((rounds, 2))
    for index in range(rounds):
        for side in (index % 2, 1 - index % 2):
            time.sleep(SETTLE_SECONDS)
            times[index, side] = np.median(workers[side].ask("time", seconds, new_sizes)[1:])
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the other environment's interpreter")
    parser.add_argument("models", nargs="*", default=[*zoo.TEN, *OTHERS])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.15, help="of each round")
    given = parser.parse_args()
    variables = {"OMP_NUM_THREADS": given.threads}
    workers = [worker.Worker(**variables), worker.Worker(given.other, **variables)]
    print("| Model | This, ms | Other, ms | Other over this | Quartiles |\n|---|--:|--:|--:|--:|")
    ratios = []
    for spec in given.models:
        times = compare(workers, spec, given.rounds, given.seconds)
        ours, theirs = np.median(times, 0) * 1e3
        low, ratio, high = np.percentile(times[:, 1] / times[:, 0], [25, 50, 75])
        ratios.append(ratio)
        print(
            f"| {spec} | {ours:.2f} | {theirs:.2f} | {ratio:.2f} | {low:.2f}-{high:.2f} |",
            flush=True,
        )
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    for each in workers:
        each.close()


if __name__ == "__main__":
    main()
