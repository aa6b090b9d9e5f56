"""Which algorithm to start with, and for how many steps, from an environment's spaces and speed."""

from collections.abc import Collection
from typing import NamedTuple

from tfrl.config import registry
from tfrl.config.resolution import Choices, configure, resolve, select
from tfrl.envs.source import EnvSource
from tfrl.experiments.planning import advised

# In steps a second. Below this, PPO's million steps take longer than SAC's or DQN's fewer steps and many updates.
_SLOW = 500
_LONGEST_HOURS = 2  # of simulation, for a first run
_FEWEST_STEPS = 10_000


class Recommendation(NamedTuple):
    algo: str
    steps: int
    reason: str
    simulation_seconds: float | None  # on one core, unless the environment is compiled


def recommend(source: EnvSource, fitting: Collection[str], steps_per_second: float) -> Recommendation:
    """`fitting` are the algorithms that accept the spaces."""
    algo, reason = _algorithm(source, fitting, steps_per_second)
    asked = Choices(algo=algo, env=source.name, env_args=source.args)
    steps = configure(advised(asked, None, source.advice) if source.advice else select(asked), source).steps
    if source.compiled:
        return Recommendation(algo, steps, reason, None)
    affordable = int(float(f"{_LONGEST_HOURS * 3600 * steps_per_second:.1g}"))
    if (shortened := max(affordable, _FEWEST_STEPS)) < steps:
        steps, reason = shortened, f"{reason} Its usual {steps:,} steps would take long, so this is a first look."
    return Recommendation(algo, steps, reason, steps / steps_per_second)


def _algorithm(source: EnvSource, fitting: Collection[str], steps_per_second: float) -> tuple[str, str]:
    if "frap" in fitting:
        return "frap", "It is made for junctions."
    if not source.compiled and steps_per_second < _SLOW:
        for algo in (algo for algo in ("sac", "qmix", "dqn") if algo in fitting):
            return algo, "The environment is slow, and this algorithm learns from each step many times."
    for algo in (algo for algo in fitting if source.name in registry.find(algo).presets):
        return algo, "It has a preset for this environment."
    if "apg" in fitting and not source.pays_only_for_survival(resolve(Choices(algo="apg")).settings.rollout_steps):
        return "apg", "The reward's gradient says what actions do, and following it is quickest."
    if "ppo" in fitting:
        return "ppo", "It takes any spaces, and is the quickest where steps are cheap."
    return next(iter(fitting)), "It takes these spaces."
