"""What a new policy takes from data before it learns: the scales of its loops, and any behaviour that it imitates."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from tfrl.agents.building import StagedAgent
from tfrl.config.groups import Imitation, Logs
from tfrl.envs.random_play import random_inputs
from tfrl.envs.source import EnvSource
from tfrl.experiments import teachers
from tfrl.experiments.comparing import check_baseline
from tfrl.experiments.planning import Plan
from tfrl.experiments.policies import open_for
from tfrl.logs.episodes import LogOptions, Recording
from tfrl.logs.reading import read_logs
from tfrl.policy.model import Policy
from tfrl.policy.tracing import TracedPolicy
from tfrl.specs.env import EnvSpec, byte_size
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError
from tfrl.support.limits import check_memory
from tfrl.support.text import say
from tfrl.training.controllers import PolicyController, make_controller
from tfrl.training.imitation.cloning import Cloner
from tfrl.training.imitation.demonstrations import (
    BaselineTeacher,
    ControllerTeacher,
    Demonstrations,
    NoisyLearner,
    Teacher,
    gather,
)

_ROUNDS = 4  # of DAgger (Ross et al. 2011): the teacher steers in the first, and the learner in the others
_SEED_STREAM = 25  # keeps these episodes apart from those of training and of evaluation


def start_policy(staged: StagedAgent, plan: Plan) -> tuple[Arrays | None, float | None]:
    """Returns the inputs on which the policy imitated, if it did, and the seconds of a step in any logs.

    Weights from another run keep their scales.
    """
    policy, source, settings, seed = staged.policy, plan.source.plain, plan.config.settings, plan.config.seed
    imitation, logs, teacher, seconds = settings.group(Imitation), None, None, None
    if teachers.are_logs(imitation.imitate):
        episodes, seconds = _read(imitation.imitate, policy.contract.spec, settings.group(Logs))
        logs = Demonstrations.of_episodes(episodes)
    elif imitation.imitate:
        teacher = _teacher(imitation.imitate, source, plan.controller)
    if not plan.parent:
        staged.pipeline.calibrate(lambda: logs.inputs if logs else random_inputs(source.make, seed))
    if logs:
        cloner = _clone(policy, logs, imitation, seed)
    elif teacher:
        step_size = 4 * settings.frame_stack * byte_size(source.spec.training_inputs)
        check_memory(step_size * imitation.imitation_steps, "Imitation", "Lower imitation_steps.")
        cloner = _imitate(policy, teacher, source, imitation, seed)
    else:
        return None, None
    staged.agent.keep_imitated()
    return cloner.newest_inputs(), seconds


def _read(names: tuple[str, ...], spec: EnvSpec, settings: Logs) -> Recording:
    """`spec` is the policy's, so the logs need not hold what only a critic sees."""
    for name in names:
        if name.endswith(".py"):
            raise InputError(f"Name the controller in that file too, as in {name}:PID.")
    options = LogOptions(settings.log_columns, settings.log_gaps)
    return read_logs(names, replace(spec, critic_only=None), options)


def _teacher(names: tuple[str, ...], source: EnvSource, controller: Any) -> Teacher:
    if len(names) > 1:
        raise InputError(f"imitate names {', '.join(names)}. Name one controller or baseline, or else only logs.")
    if teachers.kind_of(name := names[0]) == "baseline":
        check_baseline(name, source, "For logs, check the path. ")
        return BaselineTeacher(name)
    if teachers.kind_of(name) == "policy":
        return ControllerTeacher(PolicyController(name, source.spec, *open_for(name, source.spec, rescaled=True)))
    if controller is None and name == teachers.UNNAMED:
        raise InputError("The controller to imitate was given from Python. Name it: --imitate file.py:Controller")
    return ControllerTeacher(make_controller(name if controller is None else controller, source.spec))


def _clone(policy: Policy, logs: Demonstrations, settings: Imitation, seed: int) -> Cloner:
    cloner = Cloner(policy, len(logs.first), seed)
    cloner.add(logs)
    _say_fit(len(logs.first), cloner.fit(settings.imitation_updates))
    return cloner


def _imitate(policy: Policy, teacher: Teacher, source: EnvSource, settings: Imitation, seed: int) -> Cloner:
    rounds, rng = _ROUNDS if teacher.follows_others else 1, np.random.default_rng([seed, _SEED_STREAM, 1])
    steps, updates = -(-settings.imitation_steps // rounds), -(-settings.imitation_updates // rounds)
    cloner = Cloner(policy, rounds * steps, seed, teacher.follows_others)
    learner = NoisyLearner(TracedPolicy(policy), policy.contract, rng)
    say(f"Imitating {settings.imitate[0]} for {rounds * steps:,} steps")
    with closing(source.make()) as env:
        for number in range(rounds):
            cloner.add(gather(env, teacher, learner if number else None, steps, lambda: int(rng.integers(2**31))))
            _say_fit((number + 1) * steps, cloner.fit(updates))
    return cloner


def _say_fit(steps: int, misfit: float) -> None:
    say(f"On {steps:,} steps, the policy's actions now differ from the teacher's by {misfit:.2%}")
