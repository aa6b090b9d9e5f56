"""Chooses how the host driver's copies of an environment are stepped."""

import os
import time
from contextlib import closing
from itertools import islice

import numpy as np

from tfrl.envs.adapters.vector import VectorBatch
from tfrl.envs.batch import EnvBatch
from tfrl.envs.conditions.on_batch import VariedBatch
from tfrl.envs.conditions.source import Conditioned
from tfrl.envs.host import Outcome
from tfrl.envs.random_play import play_at_random
from tfrl.envs.source import UNNAMED_FACTORY, EnvSource
from tfrl.envs.stepping.local import LocalBatch
from tfrl.envs.stepping.workers import WorkerBatch
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, TfrlError
from tfrl.support.limits import usable_cores
from tfrl.support.text import say

_SHARED_SECONDS = 200e-6  # one step of all copies must take this long to be worth sharing out
_STARTING_SECONDS = 2  # and the whole run's steps this long: a worker starts in half a second, and saves half
_MOST_WAITING_WORKERS = 15


def make_batch(source: EnvSource, count: int, steps: int, workers: int | None) -> EnvBatch:
    """A native vector environment if there is one; else with `workers`, or as many as pay over so many `steps`."""
    if isinstance(source, Conditioned) and source.mismatch and not (source.mismatch.arguments or source.is_compiled):
        return VariedBatch(make_batch(source.nominal, count, steps, workers), source.mismatch)
    if source.make_vector and not workers:
        return VectorBatch(source.make_vector(count), source.spec)
    can_start_workers = source.name != UNNAMED_FACTORY and os.name == "posix"
    if workers and not can_start_workers:
        raise InputError("Workers need a POSIX system, and an environment that has a name, such as file.py:factory.")
    if workers is None:
        chosen = _paying_workers(source, count, steps) if can_start_workers and source.is_named else 0
    else:
        chosen = workers
    if chosen := min(chosen, count - 1):
        try:
            batch = WorkerBatch(source, count, chosen)
            say(f"Stepping the environment in {chosen + 1} processes")
            return batch
        except (TfrlError, OSError) as error:
            if workers:
                raise
            say(f"note: workers could not start, so one process steps every copy. {error}")
    return LocalBatch([source.make() for _ in range(count)])


def _paying_workers(source: EnvSource, count: int, steps: int) -> int:
    if count == 1 or source.is_compiled or not steps:
        return 0
    times, deadline = [], time.perf_counter() + 0.5
    with closing(source.make()) as env:

        def timed_step(action: Arrays) -> Outcome:
            wall, busy = time.perf_counter(), time.thread_time()
            outcome = env.step(action)
            times.append((time.perf_counter() - wall, time.thread_time() - busy))
            return outcome

        for _ in islice(play_at_random(env, step=timed_step), 30):
            if times and time.perf_counter() > deadline:
                break
    wall, busy = np.median(times, 0)
    if wall * count < _SHARED_SECONDS or wall * steps < _STARTING_SECONDS:
        return 0
    return _MOST_WAITING_WORKERS if busy < 0.25 * wall else usable_cores() - 1  # one that waits needs no core
