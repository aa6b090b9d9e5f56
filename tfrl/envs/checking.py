"""A short trial of an environment under random legal actions, and what it shows to be wrong. Needs no TensorFlow."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from tfrl.envs.adapters.vector import VectorBatch
from tfrl.envs.host import HostEnv
from tfrl.envs.probes import ONE_COPY
from tfrl.envs.random_play import Walk, choose_at_random, play_at_random
from tfrl.envs.source import EnvSource
from tfrl.specs.env import ALIVE, GLOBAL_STATE, MASK, EnvSpec, flat_size
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, gist

_SECONDS = 5
_REPLAYED_STEPS = 50
_MOST_CHANNELS = 512  # in an array whose elements are listed one by one


@dataclass
class Trial:
    steps: int = 0
    steps_per_second: float | None = None
    terminated: int = 0  # episodes
    truncated: int = 0
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # of the finite values
    channels: dict[str, np.ndarray] = field(default_factory=dict)  # each element's, as [2, *one agent's shape]
    deterministic: bool | None = None
    errors: list[str] = field(default_factory=list)  # these would stop training
    warnings: list[str] = field(default_factory=list)


def try_out(source: EnvSource, most_steps: int) -> Trial:
    trial = Trial()
    try:
        with closing(source.make()) as env:
            _measure(trial, env, most_steps)
            _try_repeating(trial, source, env)
        if source.is_compiled and source.compiled and source.is_users:
            from tfrl.envs.compiled_checks import batch_faults

            trial.errors += batch_faults(source.compiled)
        if source.make_vector:
            _step_together(VectorBatch(source.make_vector(2), source.spec), trial.steps)
    except InputError as error:
        trial.errors.append(f"At step {trial.steps + 1}: {error}")
    return trial


def _try_repeating(trial: Trial, source: EnvSource, used: HostEnv) -> None:
    """Replays one seed in the copy that has been `used`, in two new ones, and in two that take turns."""
    steps, fresh = 1 + min(trial.steps, _REPLAYED_STEPS), []
    for _ in range(2):
        try:
            other = source.make()
        except Exception as error:  # a licence, a port or a lock that the first copy holds
            trial.warnings.append(f"A second copy cannot start while one is open ({gist(error)}). {ONE_COPY}")
            return
        with closing(other):
            fresh.append(_fingerprints(play_at_random(other), steps))
    trial.deterministic = fresh[0] == fresh[1]
    if not trial.deterministic:
        trial.warnings.append(
            "One seed and the same actions gave two different episodes, so runs cannot be repeated. When reset gets a "
            "seed, set self.np_random = np.random.default_rng(seed), and draw only from that."
        )
    elif _fingerprints(play_at_random(used), steps) != fresh[0]:
        trial.deterministic = False
        suspects = f"a wrapper ({', '.join(source.wrappers)})" if source.wrappers else "the environment or a wrapper"
        trial.warnings.append(
            f"New copies repeat an episode, but one that has run for a while does not: {suspects} keeps something "
            "across resets, such as running statistics. Remove that, or clear it in reset."
        )
    else:
        with closing(source.make()) as other:
            in_turn = (ours for ours, _ in zip(play_at_random(used), play_at_random(other, seed=1), strict=False))
            if _fingerprints(in_turn, steps) != fresh[0]:
                trial.warnings.append(
                    "Two copies disturb each other, through a global random generator or a global or class variable. "
                    "Keep all state on self, and draw only from a generator there."
                )


def global_state_fault(source: EnvSource, steps: int) -> str | None:
    """What goes wrong in random play once a team's `state()` is read too."""
    try:
        with closing(source.make()) as env:
            for inputs, _ in islice(play_at_random(env), steps):
                if not np.isfinite(inputs.get(GLOBAL_STATE, 0)).all():
                    return "it is not finite"
    except Exception as error:  # the same steps went well without it
        return gist(error)
    return None


def _step_together(batch: VectorBatch, steps: int) -> None:
    """Until one copy ends alone, since only that shows how a vector environment resets."""
    with closing(batch):
        rng = np.random.default_rng(0)
        batch.reset()
        while (steps := steps - 1) >= 0 and batch.buffers.last.sum() != 1:
            choose_at_random(batch.spec, batch.buffers, rng)
            batch.step(cut=False)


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
        _widen_channels(trial, spec, inputs)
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


def _widen_channels(trial: Trial, spec: EnvSpec, inputs: Arrays) -> None:
    for name, (_, leaf) in spec.observation_leaves.items():
        if 1 < flat_size(spec, leaf) <= _MOST_CHANNELS:
            seen = inputs[name] if spec.members else inputs[name][None]
            seen = np.concatenate([seen, trial.channels.get(name, seen)])
            trial.channels[name] = np.stack([seen.min(0), seen.max(0)])


def _findings(spec: EnvSpec, inputs: Arrays, last: bool) -> Iterator[tuple[str, str]]:
    present = inputs.get(ALIVE, np.array(not last)) > 0
    for name, (_, leaf) in spec.observation_leaves.items():
        with np.errstate(over="ignore"):
            values = inputs[name] if leaf.discrete else inputs[name].astype(np.float32)  # as the policy sees it
            outside = (values < leaf.low.astype(np.float32)) | (values > leaf.high.astype(np.float32))
        if outside[present].any():
            at = tuple(np.argwhere(outside & present.reshape(-1, *[1] * (values.ndim - 1)))[0]) if values.ndim else ()
            element, bounds = f"{name}{list(map(int, at)) or ''}", f"{leaf.low[at]:g} to {leaf.high[at]:g}"
            yield name, f"{element} held {values[at]:g}, outside its bounds of {bounds}. Widen them."
    if spec.masked and not np.asarray(inputs[MASK].any(-1))[present].all():
        yield MASK, "A mask left no action legal. Policies then take the first action, with valid = 0."


def _fingerprints(walk: Walk, steps: int) -> list[bytes]:
    return [
        b"".join(np.asarray(part).tobytes() for part in (*inputs.values(), outcome.reward if outcome else 0))
        for inputs, outcome in islice(walk, steps)
    ]
