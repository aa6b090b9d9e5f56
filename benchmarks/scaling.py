"""How the cost of training grows with environments, width and agents, and where PPO's time goes. Draws a chart."""

import argparse
import math
import statistics
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf
from matplotlib.figure import Figure

from benchmarks.ours import PPO_WORKLOAD
from tfrl.config.resolution import checked_choices, resolve
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource
from tfrl.experiments.assembly import assemble
from tfrl.support import pictures
from tfrl.support.text import table
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled, fast_call
from tfrl.training.cluster import Cluster


def seconds_of(works: dict[object, Callable[[], object]]) -> dict[object, float]:
    """Medians over 30 seconds, after calls that compile. The works take turns, so that noise reaches all of them."""
    for work in works.values():
        work()
    times, deadline = {name: [] for name in works}, time.perf_counter() + 30
    while time.perf_counter() < deadline:
        for name, work in works.items():
            times[name] += timeit.repeat(work, number=1, repeat=3)
    return {name: statistics.median(samples) for name, samples in times.items()}


def build(**asked):
    config = resolve(checked_choices(asked))
    return *assemble(config, under_conditions(EnvSource(config.env, config.env_args), {}), Cluster()), config.settings


def stretch(**asked) -> tuple[int, Callable[[], object]]:
    """A number of steps, and the work of training for so many."""
    _, driver, settings = build(**asked)
    count = min(4, driver.most_iterations)
    return count * settings.iteration_steps, lambda: driver.advance(0, count, 10**6)


def team(agents: int) -> tuple[int, Callable[[], object]]:
    # More users make up for few pairs, so that every observation has 272 values.
    layout = {"pairs": agents, "users": max(4, math.ceil((16 - agents) / 2)), "resource_blocks": 8}
    return stretch(algo="ddpg", env="tfrl/Power-v0", env_args=layout, settings={"warmup_steps": 0})


GROWTH = {
    "PPO, environments": ((4, 16, 64, 256), lambda count: stretch(settings=PPO_WORKLOAD | {"num_envs": count})),
    "PPO, width": ((32, 64, 128, 256), lambda width: stretch(settings=PPO_WORKLOAD | {"hidden": [width] * 2})),
    "Independent DDPG, agents": ((1, 10, 40), team),
}


def growth(chart: Path) -> None:
    figure = Figure(figsize=(9, 2.8), dpi=100, layout="constrained")
    stretches = {(title, size): make(size) for title, (sizes, make) in GROWTH.items() for size in sizes}
    seconds = seconds_of({case: work for case, (_, work) in stretches.items()})
    for axes, (title, (sizes, _)) in zip(figure.subplots(1, len(GROWTH)), GROWTH.items(), strict=True):
        rates = [stretches[title, size][0] / seconds[title, size] for size in sizes]
        print(table([title, "steps/s"], [[size, f"{rate:,.0f}"] for size, rate in zip(sizes, rates, strict=True)]))
        bars = axes.bar(list(map(str, sizes)), [rate / 1000 for rate in rates])
        axes.bar_label(bars, fmt="%.3g")
        axes.set(xlabel=title, ylabel="thousand steps a second", ymargin=0.12)
    pictures.save(figure, chart)


def breakdown() -> None:
    """The limit is the rate of XLA's own large float32 product, on all cores."""
    square = tf.ones([2048, 2048])
    multiply = compiled(tf.matmul)
    staged, driver, settings = build(settings=PPO_WORKLOAD)
    agent = staged.agent
    steps, seed, rollout = settings.iteration_steps, seeds.root(0, 0), driver.collect(0)[0]
    # Multiplications and additions for one row: a forward pass, and a backward one without the input's gradient.
    kernels = [[2 * math.prod(layer.kernel.shape) for layer in net.dense] for net in (agent.actor, agent.critic)]
    needed = steps * sum(sum(net) + settings.epochs * (3 * sum(net) - net[0]) for net in kernels)

    def batch_and_rounds(rollout):
        batch = agent.make_batch(rollout, agent.measure(rollout), tf.constant(0.0))
        return batch.features, batch.estimates.advantage, agent.draw_rounds(seed)

    plan = fast_call(compiled(batch_and_rounds))
    learn = fast_call(compiled(lambda rollout: agent.learn(rollout, tf.constant(0.0), seed), False), is_small=False)
    parts = seconds_of(
        {
            "product": lambda: multiply(square, square).numpy(),
            "rollout": lambda: driver.collect(0),
            "advantages and shuffling": lambda: plan(rollout),
            "updates": lambda: learn(rollout),
            "whole iteration": lambda: driver.advance(0, 8, 10**6),
        }
    )
    parts["updates"] -= parts["advantages and shuffling"]
    parts["whole iteration"] /= 8
    limit, whole = 2 * 2048**3 / parts.pop("product"), parts["whole iteration"]
    rows = [[name, f"{1000 * seconds:.2f}"] for name, seconds in parts.items()]
    print(table(["part", "ms"], [*rows, ["its products at the limit", f"{1000 * needed / limit:.2f}"]]))
    print(f"The limit is {limit / 1e9:.0f} GFLOP/s, and PPO reaches {needed / limit / whole:.0%} of it")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["growth", "breakdown"])
    parser.add_argument("--chart", type=Path, default=Path("docs/performance.png"))
    options = parser.parse_args()
    growth(options.chart) if options.what == "growth" else breakdown()


if __name__ == "__main__":
    main()
