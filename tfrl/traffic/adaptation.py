"""Fine-tunes a FRAP++ or MetaLight run for the lights of a SUMO project. It is one call of `fit`."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.agents.metalight.settings import FrapSettings
from tfrl.config.conversion import convert
from tfrl.envs.source import EnvSource
from tfrl.experiments.run import Run, fit, load_run
from tfrl.support.errors import InputError
from tfrl.traffic.refusals import check_adaptable

PRETRAINED = Path(__file__).with_name("pretrained")  # a FRAP++ run with only its weights left
_ENV = "tfrl/SumoNetwork-v0"
_DEFAULT_DECISIONS = 7200  # of each environment, which is ten hours
_CANDIDATES = 2  # that `keep_best` chooses from, besides the pretrained weights
# The pretrained weights already control well, so they are changed gently.
_FINE_TUNING = {
    "keep_best": True,
    "eval_episodes": 10,  # three could miss a lock that comes in one episode of five
    "num_envs": 2,
    "batch_size": 128,
    "learning_rate": 3e-4,
    "epsilon": 0.05,
    "warmup_steps": 360,
}


def adapt(
    env_args: Mapping[str, Any],
    *,
    episodes: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Run:
    """Trains a controller for every light of a SUMO project, or for counts, from tfrl's own pretrained weights.

    Args:
        env_args: The arguments of `tfrl/SumoNetwork-v0`, such as `sumocfg`, `flow` and `keep_order`.
        episodes: How many each of two copies trains for. The default comes to ten hours of traffic.
        seed: As for `fit`.
        out: As for `fit`.
        **settings: Those of the algorithm `frap`.

    Returns:
        The new run. Its folder has `report.html`, and its `result` has the `baselines` and the score `before`.

    Raises:
        InputError: SUMO is not installed, or the project or the counts cannot be used.

    Example:
        >>> tfrl.adapt({"sumocfg": "city.sumocfg", "keep_order": True}, out="runs/city")  # doctest: +SKIP
    """
    return adapt_from(PRETRAINED, env_args, episodes, seed, out, settings)


def adapt_from(
    pretrained: str | os.PathLike[str],
    env_args: Mapping[str, Any],
    episodes: int | None,
    seed: int,
    out: str | os.PathLike[str] | None,
    settings: Mapping[str, Any],
) -> Run:
    if episodes is not None and episodes < 1:
        raise InputError(f"episodes must be at least 1, not {episodes}.")
    parent = load_run(pretrained)
    check_adaptable(parent, env_args)
    parent.config = parent.config._replace(env_args={})  # or the new run would inherit the parent's own streets
    settings = {**_FINE_TUNING, **settings}
    num_envs = convert(settings, FrapSettings, "frap setting").num_envs
    decisions = EnvSource(_ENV, env_args).step_limit
    assert decisions
    steps = (episodes or math.ceil(_DEFAULT_DECISIONS / decisions)) * num_envs * decisions
    settings = {"eval_every": steps // _CANDIDATES, **settings}
    return fit("frap", _ENV, env_args=dict(env_args), steps=steps, seed=seed, init=parent, out=out, **settings)
