"""How long a file takes to answer."""

import time

import numpy as np

from tfrl.specs.contract import PolicyFunction
from tfrl.specs.spaces import Arrays


def latency(function: PolicyFunction, inputs: Arrays, calls: int) -> tuple[float, float]:
    """The median and 99th percentile of one call, in microseconds."""
    times = []
    for _ in range(calls + 10):
        started = time.perf_counter()
        function(inputs)
        times.append(time.perf_counter() - started)
    median, tail = np.percentile(times[10:], [50, 99]) * 1e6
    return round(float(median), 1), round(float(tail), 1)
