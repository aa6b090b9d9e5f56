"""Steps in which a teacher says what to do, and how they are gathered from an environment."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tfrl.envs.host import HostEnv, Outcome
from tfrl.logs.episodes import as_actions
from tfrl.specs import spaces
from tfrl.specs.contract import NEXT_STATE, STATE, Contract, PolicyFunction
from tfrl.specs.env import zeros
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, TrainingError
from tfrl.training.controllers import Controller

_LONGEST_EPISODE = 2000  # steps, so that an endless task still shows several starts


class Demonstrations(NamedTuple):
    """Episodes end to end. Arrays are [steps, ...]."""

    inputs: Arrays
    first: np.ndarray
    taken: Arrays  # the actions that the environment got
    wanted: Arrays  # the teacher's

    @staticmethod
    def of_episodes(episodes: Sequence[tuple[Arrays, Arrays]]) -> "Demonstrations":
        """From the inputs and the actions of episodes that the teacher played itself."""
        inputs, actions = (spaces.joined(list(side)) for side in zip(*episodes, strict=True))
        first = np.concatenate([np.arange(spaces.row_count(own)) == 0 for _, own in episodes])
        return Demonstrations(inputs, first, actions, actions)


class Teacher(Protocol):
    follows_others: bool  # it can say what it would do in an episode that it does not steer

    def reset(self) -> None: ...

    def advise(self, env: HostEnv, inputs: Arrays) -> Arrays: ...

    def step(self, env: HostEnv, advice: Arrays) -> Outcome: ...


class ControllerTeacher:
    follows_others = True

    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def reset(self) -> None:
        self._controller.reset()

    def advise(self, env: HostEnv, inputs: Arrays) -> Arrays:
        return self._controller.act(inputs)

    def step(self, env: HostEnv, advice: Arrays) -> Outcome:
        return env.step(advice)


class BaselineTeacher:
    follows_others = False  # some keep their memory in the environment's state

    def __init__(self, name: str) -> None:
        self._name = name

    def reset(self) -> None:
        """The environment's own reset does that."""

    def advise(self, env: HostEnv, inputs: Arrays) -> Arrays:
        if (action := env.baseline_action(self._name)) is None:
            raise InputError(f"The baseline {self._name} does not act through the action space. Imitate another.")
        return action

    def step(self, env: HostEnv, advice: Arrays) -> Outcome:
        return env.baseline_step(self._name)


class NoisyLearner:
    """Steers with the policy. In most episodes noise pushes it off its path, so that the teacher shows the way back."""

    def __init__(self, policy: PolicyFunction, contract: Contract, rng: np.random.Generator) -> None:
        self._policy, self._contract, self._rng = policy, contract, rng

    def reset(self) -> None:
        self._state = {name: one for name, one in zeros(self._contract.inputs, (1,)).items() if name == STATE}
        self._noise = self._rng.choice([0, 0.02, 0.06])  # of the action's range

    def act(self, inputs: Arrays) -> Arrays:
        spec = self._contract.spec
        outputs = self._policy({name: inputs[name][None] for name in spec.policy_inputs} | self._state)
        self._state = {STATE: outputs[NEXT_STATE]} if self._state else {}
        action = {name: outputs[name][0] for name in spec.action_leaves}
        for name, leaf in spec.action_leaves.items():
            if leaf.dtype.kind == "f":
                span = spaces.span_between(leaf.low, leaf.high, 2)
                action[name] = np.clip(self._rng.normal(action[name], self._noise * span), leaf.low, leaf.high)
        return action


def gather(
    env: HostEnv, teacher: Teacher, learner: NoisyLearner | None, steps: int, draw_seed: Callable[[], int]
) -> Demonstrations:
    """The teacher steers, unless a `learner` does."""
    rows: list[tuple[Arrays, bool, Arrays, Arrays]] = []
    while len(rows) < steps:
        inputs = env.reset(draw_seed())
        teacher.reset()
        if learner:
            learner.reset()
        for step in range(min(_LONGEST_EPISODE, steps - len(rows))):
            inputs = {name: np.array(inputs[name], info.dtype) for name, info in env.spec.training_inputs.items()}
            if not all(np.isfinite(values).all() for values in inputs.values()):
                raise TrainingError("The environment returned a non-finite reading. Make it return finite numbers.")
            wanted = teacher.advise(env, inputs)
            taken = learner.act(inputs) if learner else wanted
            rows.append((inputs, step == 0, taken, wanted))
            outcome = env.step(taken) if learner else teacher.step(env, wanted)
            if outcome.last:
                break
            inputs = outcome.inputs
    shown, first, *actions = zip(*rows, strict=True)
    typed = (as_actions(env.spec, spaces.stacked(side)) for side in actions)
    return Demonstrations(spaces.stacked(shown), np.array(first), *typed)
