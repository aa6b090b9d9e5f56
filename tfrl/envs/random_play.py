"""Plays an environment with random legal actions."""

import random
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from typing import TypeAlias

import numpy as np

from tfrl.envs.batch import Buffers
from tfrl.envs.host import HostEnv, Outcome
from tfrl.specs.env import MASK, EnvSpec
from tfrl.specs.spaces import Arrays, copied, stacked

Walk: TypeAlias = Iterator[tuple[Arrays, Outcome | None]]  # a reset has no outcome
_WALKS, _WALK_STEPS = 16, 128
_SILENT_STEPS, _LONGEST_SILENCE, _TRIED_ACTIONS = 200, 1000, 3
_SEED_STREAM = 25  # keeps those apart from the episodes of training and of evaluation


def play_at_random(env: HostEnv, seed: int = 0, step: Callable[[Arrays], Outcome] | None = None) -> Walk:
    rng = np.random.default_rng(seed)
    while True:
        inputs, outcome = env.reset(int(rng.integers(2**31))), None
        yield inputs, None
        while not (outcome and outcome.last):
            outcome = (step or env.step)(random_action(env.spec, inputs, rng))
            yield (inputs := outcome.inputs), outcome


def random_inputs(make: Callable[[], HostEnv], seed: int) -> Arrays:
    """The readings of a few short walks, by which scales are measured."""
    with closing(make()) as env:
        seeds = np.random.default_rng([seed, _SEED_STREAM]).integers(2**31, size=_WALKS)
        walks = (islice(play_at_random(env, int(own)), _WALK_STEPS) for own in seeds)
        return stacked([copied(inputs) for walk in walks for inputs, _ in walk])


def is_reward_silent(make: Callable[[], HostEnv], spec: EnvSpec) -> bool:
    """Whether no episode ends of itself, and an action always pays the same, such as nothing or its own cost.

    A few actions are taken in random order, for a whole episode. In most tasks the answer is no after a few steps.
    """
    if spec.members or spec.masked:
        return False
    rng, paid, has_ended = np.random.default_rng(0), dict[int, float](), False
    actions = [random_action(spec, {}, rng) for _ in range(_TRIED_ACTIONS)]
    with keeping_global_generators(), suppress(Exception), closing(make()) as env:  # training reports a fault better
        env.reset(0)
        for step in range(_LONGEST_SILENCE):
            outcome = env.step(actions[choice := int(rng.integers(_TRIED_ACTIONS))])
            if outcome.terminated or paid.setdefault(choice, float(outcome.reward)) != outcome.reward:
                return False
            has_ended |= outcome.last
            if has_ended and step >= _SILENT_STEPS:
                break
            if outcome.last:
                env.reset(step)
        return True
    return False


def choose_at_random(spec: EnvSpec, buffers: Buffers, rng: np.random.Generator) -> None:
    """Writes an action for each copy of a batch."""
    for row in range(len(buffers.last)):
        shown = {name: values[row] for name, values in buffers.inputs.items()}
        for name, value in random_action(spec, shown, rng).items():
            buffers.action[name][row] = value


def random_action(spec: EnvSpec, inputs: Arrays, rng: np.random.Generator) -> Arrays:
    """Uniform over what is legal. An element without a bound moves by up to 1 from the value nearest to 0."""
    action, used = {}, 0
    for name, leaf in spec.action_leaves.items():
        if leaf.discrete:
            counts = spec.counts(leaf)
            starts, element = np.cumsum([0, *counts[:-1]]), np.repeat(np.arange(len(counts)), counts)
            code = np.arange(len(element)) - starts[element]
            legal = code <= spec.per_agent(leaf.high - leaf.low)[..., element]
            if spec.masked:
                legal &= inputs[MASK][..., used : used + len(code)] != 0
            used += len(code)
            lots = np.where(legal, rng.random(legal.shape), -1)
            wins = lots == np.maximum.reduceat(lots, starts, -1)[..., element]
            picks = np.minimum.reduceat(np.where(wins, code, len(code)), starts, -1)
            values = leaf.low + picks.reshape(leaf.shape)
        else:
            nearest, bounded = np.clip(0, leaf.low, leaf.high), leaf.high - leaf.low < 1e18
            low, high = np.where(bounded, leaf.low, nearest - 1), np.where(bounded, leaf.high, nearest + 1)
            values = np.clip(rng.uniform(low, high), leaf.low, leaf.high)
        action[name] = np.asarray(values).astype(spec.action_outputs[name].dtype)
    return action


@contextmanager
def keeping_global_generators() -> Iterator[None]:
    states = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])
