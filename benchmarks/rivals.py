"""What makes a comparison fair: a rival tuned by search, and episodes that neither side has met."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize

import tfrl
from tfrl.envs.conditions.limits import PASSED
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource
from tfrl.experiments.comparing import rival
from tfrl.training.evaluation import Evaluation

FRESH_SEED = 7  # of episodes that no training and no search has played


def played(player: Any, env: Any, episodes: int, env_args: Mapping[str, Any] = {}, **conditions: Any) -> Evaluation:
    """`player` is an exported policy's path or a controller, and `conditions` are `vary` and `limits`."""
    source = under_conditions(EnvSource(env, dict(env_args)), conditions)
    return rival(player, source.plain, FRESH_SEED).play(source.make, episodes)


def violations(found: Evaluation) -> int:
    return round(len(found.returns) * found.metrics[PASSED])


def onnx_file(folder: Path, *arguments: Any, **settings: Any) -> str:
    """Trains with `tfrl.fit`, and exports through the gate."""
    return str(tfrl.fit(*arguments, out=folder / "run", **settings).export(folder / "file", formats=["onnx"]))


def searched(cost: Callable[[np.ndarray], float], start: Sequence[float], evaluations: int = 150) -> list[float]:
    """The positive gains that cost least, by Nelder and Mead's search on their logarithms."""
    logs = np.log(start)
    options = {"initial_simplex": [logs, *(logs - 0.5 * np.eye(len(logs)))], "xatol": 0.05, "fatol": 0.05}
    found = optimize.minimize(
        lambda logs: cost(np.exp(logs)), logs, method="Nelder-Mead", options=options | {"maxfev": evaluations}
    )
    print(f"The search's lowest cost is {found.fun:.2f}")
    return [float(f"{gain:.4g}") for gain in np.exp(found.x)]
