"""A short trial of an environment under random legal actions, and what it shows to be wrong. Needs no TensorFlow."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

import numpy as np

from tfrl.envs.host import HostEnv, Outcome
from tfrl.envs.source import EnvSource
from tfrl.errors import InputError
from tfrl.specs import spaces
from tfrl.specs.env import ALIVE, MASK, EnvSpec
from tfrl.specs.spaces import Arrays

_SECONDS = 5
_REPLAYED_STEPS = 50
_Walk: TypeAlias = Iterator[tuple[Arrays, Outcome | None]]  # a reset has no outcome


@dataclass
class Trial:
    steps: int = 0
    steps_per_second: float | None = None
    terminated: int = 0  # episodes
    truncated: int = 0
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # of the finite values
    deterministic: bool | None = None
    errors: list[str] = field(default_factory=list)  # these would stop training
    warnings: list[str] = field(default_factory=list)


def try_out(source: EnvSource, most_steps: int) -> Trial:
    trial = Trial()
    try:
        with closing(source.make()) as env, closing(source.make()) as other:
            _measure(trial, env, most_steps)
            steps = 1 + min(trial.steps, _REPLAYED_STEPS)
            alone = _fingerprints(play_at_random(env), steps)
            trial.deterministic = _fingerprints(play_at_random(other), steps) == alone
            in_turn = (ours for ours, _ in zip(play_at_random(env), play_at_random(other, seed=1), strict=False))
            if not trial.deterministic:
                trial.warnings.append(
                    "One seed and the same actions gave two different episodes, so runs cannot be repeated. Call "
                    "super().reset(seed=seed) in reset, and draw only from self.np_random."
                )
            elif _fingerprints(in_turn, steps) != alone:
                trial.warnings.append(
                    "Two copies disturb each other, through a global random generator or a global or class variable. "
                    "Keep all state on self, and draw only from self.np_random."
                )
    except InputError as error:
        trial.errors.append(f"At step {trial.steps + 1}: {error}")
    return trial


def _measure(trial: Trial, env: HostEnv, most_steps: int) -> None:
    spec, findings, seconds, walk = env.spec, dict[str, str](), 0.0, play_at_random(env)
    list(islice(play_at_random(env), 2))  # a compiled environment compiles here
    deadline = time.perf_counter() + _SECONDS
    while not trial.steps or (trial.steps < most_steps and time.perf_counter() < deadline):
        started = time.perf_counter()
        inputs, outcome = next(walk)
        seconds += time.perf_counter() - started
        trial.steps += outcome is not None
        trial.steps_per_second = trial.steps / seconds
        if outcome and outcome.last:
            trial.terminated += bool(np.all(outcome.terminated))
            trial.truncated += not np.all(outcome.terminated)
        for name, values in (inputs | ({"reward": np.asarray(outcome.reward)} if outcome else {})).items():
            if not np.isfinite(values).all():
                trial.errors.append(f"At step {trial.steps}, {name} is not finite. Make it return finite numbers.")
                return
            low, high = trial.ranges.get(name, (np.inf, -np.inf))
            trial.ranges[name] = min(low, float(values.min())), max(high, float(values.max()))
        findings = dict(_findings(spec, inputs, bool(outcome and outcome.last))) | findings
    trial.ranges.pop(ALIVE, None)
    trial.warnings += findings.values()
    if not (trial.terminated or trial.truncated or env.step_limit):
        trial.warnings.append(
            f"No episode ended in {trial.steps:,} steps. If none can, return truncated=True at a time limit."
        )
    for name in [*spec.observation_leaves, "reward"]:
        if (low := trial.ranges[name][0]) == trial.ranges[name][1] and not (name == "reward" and trial.terminated):
            trial.warnings.append(f"{name} was always {low:g}, so random actions show nothing to learn from it.")


def _findings(spec: EnvSpec, inputs: Arrays, last: bool) -> Iterator[tuple[str, str]]:
    present = inputs.get(ALIVE, np.array(not last)) > 0
    for name, (_, leaf) in spec.observation_leaves.items():
        values = inputs[name]
        with np.errstate(over="ignore"):
            outside = (values < leaf.low.astype(np.float32)) | (values > leaf.high.astype(np.float32))
        if outside[present].any():
            bounds = spaces.bounds_text(leaf)
            yield name, f"{name} held {values[outside][0]:g}, outside its bounds of {bounds}. Widen them."
    if spec.masked and not np.asarray(inputs[MASK].any(-1))[present].all():
        yield MASK, "A mask left no action legal. Policies then take the first action, with valid = 0."


def play_at_random(env: HostEnv, seed: int = 0, step: Callable[[Arrays], Outcome] | None = None) -> _Walk:
    rng = np.random.default_rng(seed)
    while True:
        inputs, outcome = env.reset(int(rng.integers(2**31))), None
        yield inputs, None
        while not (outcome and outcome.last):
            outcome = (step or env.step)(random_action(env.spec, inputs, rng))
            yield (inputs := outcome.inputs), outcome


def _fingerprints(walk: _Walk, steps: int) -> list[bytes]:
    return [
        b"".join(np.asarray(part).tobytes() for part in (*inputs.values(), outcome.reward if outcome else 0))
        for inputs, outcome in islice(walk, steps)
    ]


def random_action(spec: EnvSpec, inputs: Arrays, rng: np.random.Generator) -> Arrays:
    """Uniform over what is legal. An element without a bound moves by up to 1 from the value nearest to 0."""
    action, used = {}, 0
    for name, leaf in spec.action_leaves.items():
        if leaf.discrete:
            picks = []
            for element, count in enumerate(spec.counts(leaf)):
                legal = np.arange(count) <= spec.per_agent(leaf.high - leaf.low)[..., element, None]
                if spec.masked:
                    legal &= inputs[MASK][..., used : used + count] != 0
                picks.append(np.where(legal, rng.random(legal.shape), -1).argmax(-1))
                used += count
            values = leaf.low + np.stack(picks, -1).reshape(leaf.shape)
        else:
            nearest, bounded = np.clip(0, leaf.low, leaf.high), leaf.high - leaf.low < 1e18
            low, high = np.where(bounded, leaf.low, nearest - 1), np.where(bounded, leaf.high, nearest + 1)
            values = np.clip(rng.uniform(low, high), leaf.low, leaf.high)
        action[name] = np.asarray(values).astype(spec.action_outputs[name].dtype)
    return action
