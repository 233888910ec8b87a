"""Times functions of one process in turn."""

import statistics
import time

import numpy as np


def median_milliseconds(run):
    time.sleep(0.1)  # the last contender's threads stop spinning
    times, end = [], time.perf_counter() + 0.12
    while len(times) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


def in_turn(runs, rounds):
    """The first one's milliseconds, and each one's time over that, as medians of the rounds."""
    times = np.array([[median_milliseconds(run) for run in runs.values()] for _ in range(rounds)])
    return np.median(times[:, 0]), dict(zip(runs, np.median(times / times[:, :1], axis=0)))
