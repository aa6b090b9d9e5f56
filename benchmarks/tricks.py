"""What each speed trick in `tfrl/tensors/` gains: the same work with it, and without it."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
import tensorflow as tf

from benchmarks.ours import PPO_WORKLOAD
from benchmarks.scaling import stretch
from tfrl.support.text import table
from tfrl.tensors import calls, kernels

Work = Callable[[], object]


def without_kernel(name: str) -> AbstractContextManager:
    """That one function of `kernels` takes its plain path, as it does in an export."""
    is_compiling = kernels.is_compiling_for_cpu
    return patch.object(
        kernels, "is_compiling_for_cpu", lambda: sys._getframe(1).f_code.co_name != name and is_compiling()
    )


def training(**asked: object) -> Callable[[], Work]:
    return lambda: stretch(**asked)[1]


def convolution_gradients() -> Work:
    """The second layer of an Atari network, on a batch of 32."""
    images, kernel = tf.ones([32, 20, 20, 16]), tf.ones([4 * 4 * 16, 32])

    def gradients(images: tf.Tensor, kernel: tf.Tensor) -> list[tf.Tensor]:
        return tf.gradients(tf.square(kernels.convolution(images, kernel, 4, 2)), [images, kernel])

    # Inside a loop, as in training.
    def twice(images: tf.Tensor, kernel: tf.Tensor) -> object:
        def descend(count: tf.Tensor, *values: tf.Tensor) -> list[tf.Tensor]:
            return [count + 1, *(one - 1e-9 * step for one, step in zip(values, gradients(*values), strict=True))]

        return tf.while_loop(lambda count, *_: count < 2, descend, [0, images, kernel])

    return partial(calls.compiled(twice), images, kernel)


def small_calls(with_xla: bool) -> Work:
    """16 rows through a 64 x 64 network. The host driver calls one with XLA, and evaluation one without."""
    weights = [tf.Variable(tf.ones(shape)) for shape in ([4, 64], [64, 64], [64, 2])]

    def act(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        values = inputs["observation"]
        for weight in weights:
            values = tf.tanh(values @ weight)
        return {"action": tf.argmax(values, -1)}

    call = calls.fast_call(calls.compiled(act, with_xla))
    inputs = {"observation": np.ones((16, 4), np.float32)}
    return lambda: [call(inputs)["action"].numpy() for _ in range(100)]


LINEAR = {"low_method": "linear", "num_options": 1, "warmup_steps": 0}
PINBALL = "Linear options on Pinball", training(algo="options", env="tfrl/Pinball-v0", settings=LINEAR)
ACTING = "100 small calls with XLA", partial(small_calls, True)
EVALUATING = "100 small calls without XLA", partial(small_calls, False)
TRICKS = {
    "fast_call": (*ACTING, lambda: patch.object(calls, "_has_private_api", lambda: False)),
    "inline": (*EVALUATING, lambda: patch.object(calls, "_INLINE", "DEFAULT")),
    "product": ("PPO, compiled", training(settings=PPO_WORKLOAD), partial(without_kernel, "product")),
    "convolution": ("A layer's gradients", convolution_gradients, partial(without_kernel, "convolution")),
    "transposed_product": (*PINBALL, partial(without_kernel, "transposed_product")),
    "cos_pi": (*PINBALL, partial(without_kernel, "cos_pi")),
    "weighted_sums": (*PINBALL, partial(without_kernel, "weighted_sums")),
}


def warmed_up(make: Callable[[], Work], switch: AbstractContextManager) -> Work:
    with switch:
        work = make()
        work()
    return work


def cpu_seconds(works: list[Work], budget: float) -> list[float]:
    """Medians. The works take turns, so that noise reaches all of them."""
    samples, deadline = [[] for _ in works], time.process_time() + budget
    while time.process_time() < deadline or len(samples[0]) < 3:
        for work, times in zip(works, samples, strict=True):
            started = time.process_time()
            work()
            times.append(time.process_time() - started)
    return [statistics.median(times) for times in samples]


def steady(names: list[str], budget: float) -> None:
    rows, with_every_trick = [], {}
    for name in names:
        workload, make, switch_off = TRICKS[name]
        if workload not in with_every_trick:
            with_every_trick[workload] = warmed_up(make, nullcontext())
        on, off = cpu_seconds([with_every_trick[workload], warmed_up(make, switch_off())], budget)
        rows.append([name, workload, f"{1000 * on:.1f}", f"{1000 * off:.1f}", f"{off / on:.2f}"])
    print(table(["trick", "workload", "CPU ms with it", "without", "ratio"], rows))


FIRST_FIT = """
import sys, time, tfrl
from tfrl.tensors import calls
if sys.argv[1] == "without":
    calls._precompile = lambda traced: None
started = time.perf_counter()
tfrl.fit("ppo", "CartPole-v1", steps=1, eval_episodes=1, out=sys.argv[2])
print(time.perf_counter() - started)
"""


def start(repeats: int) -> None:
    """`compiled_ahead` saves no work but spreads it over cores, so this needs two idle ones, and reads the clock."""
    seconds = {"with": [], "without": []}
    for _ in range(repeats):
        for switch, times in seconds.items():
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, "-c", FIRST_FIT, switch, folder]
                times.append(float(subprocess.run(command, check=True, capture_output=True).stdout))
    rows = [
        [switch, *(f"{pick(times):.1f}" for pick in (statistics.median, min, max))] for switch, times in seconds.items()
    ]
    print(table(["compiled_ahead", "seconds to a first fit's end", "least", "most"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["steady", "start"])
    parser.add_argument("--only", nargs="+", choices=TRICKS, default=list(TRICKS))
    parser.add_argument("--seconds", type=float, default=4, help="of CPU time, to measure each trick for")
    parser.add_argument("--repeats", type=int, default=3, help="of the start")
    options = parser.parse_args()
    if options.what == "steady":
        steady(options.only, options.seconds)
    else:
        start(options.repeats)


if __name__ == "__main__":
    main()
