"""What a new policy takes from data before it learns: the scales of its loops, and any behaviour that it imitates."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.agents.base import Agent
from tfrl.config.settings import ControlSettings
from tfrl.envs.random_play import play_at_random
from tfrl.envs.source import EnvSource
from tfrl.experiments import teachers
from tfrl.experiments.comparing import check_baseline
from tfrl.policy.model import Policy
from tfrl.policy.tracing import TracedPolicy
from tfrl.specs import spaces
from tfrl.specs.elements import as_columns, observed_leaves
from tfrl.specs.env import EnvSpec, byte_size
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError
from tfrl.support.limits import check_memory
from tfrl.support.text import say
from tfrl.training.controllers import Controller
from tfrl.training.imitation.cloning import Cloner
from tfrl.training.imitation.csv_logs import read_csv
from tfrl.training.imitation.demonstrations import (
    BaselineTeacher,
    ControllerTeacher,
    Demonstrations,
    NoisyLearner,
    Teacher,
    gather,
)
from tfrl.training.imitation.minari_logs import read_minari

_RANDOM_EPISODES, _RANDOM_STEPS = 16, 128  # on which the loops' scales are measured
_ROUNDS = 4  # of DAgger (Ross et al. 2011): the teacher steers in the first, and the learner in the others
_SEED_STREAM = 25  # keeps these episodes apart from those of training and of evaluation


def start_policy(agent: Agent, source: EnvSource, seed: int, is_new: bool, controller: Any = None) -> Arrays | None:
    """Returns the inputs on which the policy imitated, if it did. Weights from another run keep their scales."""
    policy, settings = agent.policy, agent.settings
    if not isinstance(settings, ControlSettings):
        return None
    names, logs, teacher = settings.imitated, None, None
    if names and policy.head.state_layout:
        raise InputError("imitate cannot fit a recurrent policy. Give it memory with track or frame_stack instead.")
    if teachers.are_logs(names):
        logs = Demonstrations.of_episodes([one for name in names for one in _episodes(name, source.spec, settings)])
    elif names:
        teacher = _teacher(names, source, controller)
    if is_new and policy.controls and policy.controls.tracking:
        readings = logs.inputs if logs else _random_inputs(source, seed)
        policy.controls.tracking.fit_scale(as_columns(observed_leaves(policy.contract.spec), readings))
    if logs:
        inputs = _clone(policy, logs, settings, seed)
    elif teacher:
        inputs = _imitate(policy, teacher, source, settings, seed)
    else:
        return None
    agent.keep_imitated()
    return {name: inputs[name] for name in policy.contract.inputs}


def _random_inputs(source: EnvSource, seed: int) -> Arrays:
    with closing(source.make()) as env:
        seeds = np.random.default_rng([seed, _SEED_STREAM]).integers(2**31, size=_RANDOM_EPISODES)
        walks = (islice(play_at_random(env, int(own)), _RANDOM_STEPS) for own in seeds)
        return spaces.stacked([spaces.copied(inputs) for walk in walks for inputs, _ in walk])


def _episodes(name: str, spec: EnvSpec, settings: ControlSettings) -> Iterator[tuple[Arrays, Arrays]]:
    if spec.members:
        raise InputError("Logs are read for a single agent, and this is a team. Imitate one of its baselines.")
    if teachers.kind_of(name) == "minari":
        yield from read_minari(name, spec)
        return
    path = Path(name)
    if path.suffix == ".py":
        raise InputError(f"Name the controller in that file too, as in {name}:PID.")
    files = sorted(one for one in path.iterdir() if one.suffix.lower() == ".csv") if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no CSV file and no Minari dataset. To start from a run, use --init.")
    for file in files:
        yield from read_csv(file, spec, settings.log_columns, settings.log_gaps == "split")


def _teacher(names: tuple[str, ...], source: EnvSource, controller: Any) -> Teacher:
    if len(names) > 1:
        raise InputError(f"imitate names {', '.join(names)}. Name one controller or baseline, or else only logs.")
    if teachers.kind_of(name := names[0]) == "baseline":
        check_baseline(name, source, "For logs, check the path. ")
        return BaselineTeacher(name)
    if controller is None and name == teachers.UNNAMED:
        raise InputError("The controller to imitate was given from Python. Name it: --imitate file.py:Controller")
    return ControllerTeacher(Controller(name if controller is None else controller, source.spec))


def _clone(policy: Policy, logs: Demonstrations, settings: ControlSettings, seed: int) -> Arrays:
    cloner = Cloner(policy, len(logs.first), seed)
    inputs = cloner.add(logs)
    _say_fit(len(logs.first), cloner.fit(settings.imitation_updates))
    return inputs


def _imitate(policy: Policy, teacher: Teacher, source: EnvSource, settings: ControlSettings, seed: int) -> Arrays:
    rounds, rng = _ROUNDS if teacher.follows_others else 1, np.random.default_rng([seed, _SEED_STREAM, 1])
    steps, updates = -(-settings.imitation_steps // rounds), -(-settings.imitation_updates // rounds)
    size = 4 * settings.frame_stack * byte_size(source.spec.training_inputs) * settings.imitation_steps
    check_memory(size, "Imitation", "Lower imitation_steps.")
    cloner = Cloner(policy, rounds * steps, seed, teacher.follows_others)
    learner = NoisyLearner(TracedPolicy(policy), policy.contract, rng)
    say(f"Imitating {settings.imitate[0]} for {rounds * steps:,} steps")
    with closing(source.make()) as env:
        for number in range(rounds):
            inputs = cloner.add(
                gather(env, teacher, learner if number else None, steps, lambda: int(rng.integers(2**31)))
            )
            _say_fit((number + 1) * steps, cloner.fit(updates))
    return inputs


def _say_fit(steps: int, misfit: float) -> None:
    say(f"On {steps:,} steps, the policy's actions now differ from the teacher's by {misfit:.2%}")
