"""The user's own controller, such as a PID, in the form in which tfrl plays a policy."""

import copy
import inspect
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from tfrl.envs.source import public_name
from tfrl.specs import spaces, teams
from tfrl.specs.contract import NEXT_STATE, STATE, Contract, PolicyFunction
from tfrl.specs.env import ALIVE, MASK, EnvSpec, with_shape, zeros
from tfrl.specs.spaces import Arrays, Leaf
from tfrl.support.errors import InputError
from tfrl.support.importing import import_attribute
from tfrl.support.user_code import calls_user_code


class Controller(ABC):
    """Plays one episode at a time."""

    def __init__(self, name: str, spec: EnvSpec) -> None:
        self.name, self._spec, self.contract = name, spec, Contract(spec, {"started": 1})

    def __call__(self, inputs: Arrays) -> Arrays:
        """As a policy function, for a batch of one. A team's inputs must include `alive`."""
        if not inputs[STATE].any():
            self.reset()
        action = self.act({name: values[0] for name, values in inputs.items()})
        return {name: values[None] for name, values in action.items()} | {NEXT_STATE: np.ones_like(inputs[STATE])}

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def act(self, inputs: Arrays) -> Arrays: ...


def make_controller(given: Any, spec: EnvSpec) -> Controller:
    """`given` is an object with `act(observation)` and perhaps `reset()`, a class or function that makes one, a
    function of the observation, or `file.py:name` for any of those. A class is made afresh for each episode.
    """
    name = public_name(given) if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
    found = import_attribute(given, "controller") if isinstance(given, str) else given
    return (_ForTeam if spec.members else _ForOneAgent)(name, spec, found)


class PolicyController(Controller):
    """Another run's or file's policy, held to this environment's bounds."""

    def __init__(self, name: str, spec: EnvSpec, function: PolicyFunction, contract: Contract) -> None:
        super().__init__(name, spec)
        self._function, self._infos = function, contract.inputs
        self.reset()

    def reset(self) -> None:
        self._inputs = zeros(self._infos, (1,))

    def act(self, inputs: Arrays) -> Arrays:
        for name in self._infos.keys() - {STATE}:
            self._inputs[name][0] = inputs[name]
        outputs = self._function(self._inputs)
        if STATE in self._inputs:
            self._inputs[STATE][...] = outputs[NEXT_STATE]
        leaves = self._spec.action_leaves.items()
        return {name: outputs[name][0].clip(leaf.low, leaf.high).astype(outputs[name].dtype) for name, leaf in leaves}


class _ForTeam(Controller):
    """Each member has a controller of its own, which sees only that member's observation."""

    def __init__(self, name: str, spec: EnvSpec, given: Any) -> None:
        super().__init__(name, spec)
        try:
            copies = [copy.deepcopy(given) for _ in spec.members]
        except (TypeError, copy.Error) as error:
            raise InputError(f"{name} cannot be copied for each member ({error}). Name its class instead.") from error
        self._members = {
            agent: _ForOneAgent(name, own, one) for (agent, own), one in zip(spec.members.items(), copies, strict=True)
        }

    def reset(self) -> None:
        for member in self._members.values():
            member.reset()

    def act(self, inputs: Arrays) -> Arrays:
        """An absent member's controller waits, and its action is a legal one that nothing reads."""
        action = {
            name: np.zeros(leaf.shape).clip(leaf.low, leaf.high) for name, leaf in self._spec.action_leaves.items()
        }
        batch = {name: values[None] for name, values in inputs.items()}
        for index, (agent, member) in enumerate(self._members.items()):
            if inputs[ALIVE][index]:
                own = {name: values[0] for name, values in teams.member_inputs(self._spec, batch, agent).items()}
                for name, values in member.act(own).items():
                    action[name][(index, *teams.corner(values.shape))] = values
        leaves = self._spec.action_leaves
        return {name: values.astype(np.int64) if leaves[name].discrete else values for name, values in action.items()}


class _ForOneAgent(Controller):
    def __init__(self, name: str, spec: EnvSpec, given: Any) -> None:
        super().__init__(name, spec)
        self._given = given
        self.reset()

    def reset(self) -> None:
        made = self._given
        if isinstance(made, type) or (not hasattr(made, "act") and _takes(made)):
            if not _takes(made):
                raise InputError(f"{self.name} needs arguments. Name an instance of it, or a function that makes one.")
            made = _call(made)
        self._act = getattr(made, "act", made)
        self._wants_mask = self._spec.masked and _takes(self._act, None, action_mask=None)
        if not (self._wants_mask or _takes(self._act, None)):
            raise InputError(
                f"{self.name} is no controller. Give it a method act(observation) that returns the action."
            )
        if callable(reset := getattr(made, "reset", None)):
            _call(reset)

    def act(self, inputs: Arrays) -> Arrays:
        """It sees the observation as the environment gave it, and is held to the bounds as a policy is."""
        observation = spaces.rebuild(
            self._spec.observation, "observation", lambda name, leaf: _shown(inputs[name], leaf)
        )
        action = _call(self._act, observation, **({MASK: inputs[MASK] != 0} if self._wants_mask else {}))
        leaves = spaces.named_leaves(self._spec.action, "action")
        return {name: self._checked(action, path, leaf) for name, (path, leaf) in leaves.items()}

    def _checked(self, action: Any, path: spaces.KeyPath, leaf: Leaf) -> np.ndarray:
        try:
            values = with_shape(np.asarray(spaces.pick(action, path), np.float64), leaf.shape)
        except (TypeError, ValueError):
            values = None
        if values is None or not np.isfinite(values).all() or (leaf.discrete and not _are_codes(values, leaf)):
            raise InputError(
                f"{self.name} returned {action!r}. Make it return an action of the environment: finite numbers of the "
                f"shape {leaf.shape}, from {spaces.bounds_text(leaf)}{f', under {list(path)}' if path else ''}."
            )
        return values.astype(np.int64) if leaf.discrete else values.clip(leaf.low, leaf.high)


def _are_codes(values: np.ndarray, leaf: Leaf) -> bool:
    return np.array_equal(values, values.round().clip(leaf.low, leaf.high))


def _shown(values: np.ndarray, leaf: Leaf) -> Any:
    return int(values) if leaf.discrete and not leaf.shape else np.array(values, leaf.dtype)


def _takes(function: Any, *arguments: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except (TypeError, ValueError):
        return False
    return True


@calls_user_code
def _call(function: Any, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)
