"""`act` and `reset` over any policy function: takes observations as they come, and carries the state."""

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from tfrl.runtime.local import OnnxFile, in_batches_of
from tfrl.runtime.manifest import Manifest
from tfrl.specs import ranges, spaces, teams
from tfrl.specs.contract import NEXT_STATE, SCORES, STATE, VALID, Contract, PolicyFunction
from tfrl.specs.elements import about_elements
from tfrl.specs.env import ALIVE, MASK, EnvSpec, with_shape, zeros
from tfrl.specs.safeguards import action_bounds
from tfrl.specs.spaces import Arrays, row_count
from tfrl.specs.takeover import can_take_over, state_after
from tfrl.support.errors import InputError, unknown

OnInvalid = Literal["warn", "raise", "ignore"]
_ONE_EPISODE = "This policy has state, so threads cannot share it. Call load_policy in each thread."


class InvalidInputWarning(RuntimeWarning):
    """A row's input was not finite or lay outside its bounds, or nothing was legal, so its action is the fallback."""


class UntrainedInputWarning(RuntimeWarning):
    """A reading lay outside the range that training saw, where nothing is known about the policy."""


class _Answer(NamedTuple):
    """What one `act` got from the policy."""

    outputs: Arrays
    batched: bool

    def as_asked(self, values: np.ndarray) -> Any:
        return values if self.batched else values[0]


class _BoundRow:
    """The usual control loop, one float array in and one action out, on buffers that ONNX Runtime keeps.

    The network takes a few microseconds, so general checks and allocations would be most of the cost.
    """

    def __init__(self, file: OnnxFile, contract: Contract) -> None:
        self.inputs, self.outputs = zeros(contract.inputs, (1,)), zeros(contract.outputs, (1,))
        self._observation, self.valid = self.inputs["observation"][0, ...], self.outputs[VALID]
        self._mask = self.inputs[MASK][0] if MASK in self.inputs else None
        self.run: Any = file.bind(self.inputs, self.outputs)
        self.answer = _Answer(self.outputs, batched=False)
        action, leaf = self.outputs["action"][0, ...], contract.spec.action_leaves["action"]
        self.action = action.item if leaf.discrete and not leaf.shape else partial(leaf.cast, action)

    @staticmethod
    def of(function: PolicyFunction, manifest: Manifest) -> "_BoundRow | None":
        contract = manifest.contract
        plain = contract.inputs.keys() - {MASK, STATE} == {"observation"} and "action" in contract.outputs
        if contract.spec.members or not (plain and isinstance(function, OnnxFile) and manifest.batch_size in (None, 1)):
            return None
        row = _BoundRow(function, contract)
        return row if row.run and contract.inputs["observation"].dtype == "float32" else None

    def takes(self, observation: Any, mask: Any) -> bool:
        """Copies them in, if they need no other reading."""
        if not _is_like(self._observation, observation, "f"):
            return False
        self._observation[...] = observation
        if self._mask is None:
            return mask is None
        if fits := _is_like(self._mask, mask, "biuf"):
            self._mask[...] = mask
        return fits


def _is_beyond(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    return bool(np.count_nonzero(values < low) or np.count_nonzero(values > high))


def _is_like(buffer: np.ndarray, given: Any, kinds: str) -> bool:
    return type(given) is np.ndarray and given.dtype.kind in kinds and given.shape == buffer.shape


class _PerThread(threading.local):
    """Python runs `__init__` again in each thread that uses this."""

    def __init__(self, function: PolicyFunction, manifest: Manifest) -> None:
        self.row = _BoundRow.of(function, manifest)
        self.answer: _Answer | None = None


class _OneCaller:
    """A lock that refuses a second thread, where an ordinary one would let it wait and mix two episodes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=False):
            raise InputError(f"Two threads are calling act() at once. {_ONE_EPISODE}")

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class DeployedPolicy:
    """What `tfrl.load_policy` returns. Threads may share it unless it has state, which is one caller's episode.

    Attributes:
        manifest: The version's description, as a dict.

    Example:
        >>> policy.manifest["algo"]
        'ppo'
    """

    def __init__(
        self,
        function: PolicyFunction,
        manifest: Manifest,
        on_invalid: OnInvalid = "warn",
        on_reset: Callable[[], None] = lambda: None,
        any_thread: bool = False,
    ) -> None:
        if on_invalid not in get_args(OnInvalid):
            raise unknown("on_invalid choice", on_invalid, get_args(OnInvalid))
        self.manifest = manifest.content
        self.contract = manifest.contract
        self.function = in_batches_of(manifest.batch_size, function)  # the bare tensors, with no state kept
        self._spec = manifest.contract.spec
        self._on_invalid, self._on_reset, self._any_thread = on_invalid, on_reset, any_thread
        self._state: np.ndarray | None = None
        self._one_caller = _OneCaller()
        self._state_thread: threading.Thread | None = None  # the one that began the episode
        self._thread = _PerThread(function, manifest)
        self._newest: _Answer | None = None  # of any thread
        self._takeover: np.ndarray | None = None  # the state to start from, in place of zeros
        self._trained = ranges.from_json(self._spec, self.manifest.get("trained_range") or {})
        self._familiar = ranges.around(self._spec, self._trained) if self._trained else {}  # until it has been left

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Takes one decision. It is quickest on one float array.

        Args:
            observation: As the environment gives it, or a batch, in which each row is a stream of episodes of its own.
                A team takes a dict by agent name, or arrays with an agent axis.
            action_mask: Non-zero where an action is legal. It may instead be the observation's `action_mask` entry.

        Returns:
            The action in the environment's own units, in the form in which the observation came.

        Raises:
            InputError: A shape is wrong, two threads share a state, or a sensor has failed under `on_invalid="raise"`.
            ServerError: The server did not answer, or refused.

        Warns:
            UntrainedInputWarning: The first time that a reading leaves the range that training saw.

        Example:
            >>> policy.act([0.0, 0.1, 0.02, -0.1]) in (0, 1) and bool(policy.valid)
            True
        """
        thread = self._thread
        row = thread.row
        if row and row.takes(observation, action_mask):
            if STATE in row.inputs:
                with self._one_caller:
                    row.inputs[STATE][...] = self._state_for(1)
                    row.run()
                    self._state = row.outputs[NEXT_STATE].copy()
            else:
                row.run()
            self._newest = thread.answer = row.answer
            if not row.valid.item():
                self._report_invalid(row.valid == 0, stacklevel=3)
            elif self._familiar and _is_beyond(observation, *self._familiar["observation"]):
                self._report_unfamiliar(row.inputs, row.valid != 0, stacklevel=3)
            return row.action()
        if not self._is_by_agent(observation):
            inputs, batch = _read(self._spec, observation, action_mask)
            return self._spec.to_action(self._step(inputs, bool(batch), None))
        own, batches = {}, set()
        for agent, seen in observation.items():
            teams.member_index(self._spec, str(agent))
            mask = action_mask.get(agent) if isinstance(action_mask, Mapping) else None
            own[str(agent)], batch = _read(self._spec.members[str(agent)], seen, mask)
            batches.add(batch)
        if len(batches) > 1:
            raise InputError("The agents' observations have different batch sizes. Give each the same number of rows.")
        if not own:
            return {}
        inputs = teams.join_inputs(self._spec, own, batch)
        present = inputs.pop(ALIVE) > 0
        outputs = self._step(inputs, bool(batch), present if batch else present[None])
        return {agent: teams.member_action(self._spec, outputs, str(agent), batch) for agent in observation}

    def reset(self, streams: int | Sequence[int] | np.ndarray | None = None, *, action: Any = None) -> None:
        """Starts a new episode, by clearing the policy's memory. A served policy may then move to a newer version.

        Args:
            streams: The rows of the batch, as indices or a boolean mask. The default is all.
            action: Where another controller has left the actuator. The policy goes on from there, without a bump.

        Raises:
            InputError: The numbers could be indices or a mask, or the policy has neither `track` nor a rate limit to
                take over with.

        Example:
            >>> policy.reset()
        """
        start = None if action is None else self._state_after(action)
        if start is not None and streams is not None and self._state is None:
            raise InputError("No stream has begun yet. Leave out streams, and give an action for each.")
        if streams is None:
            self._state, self._takeover = None, start
            self._on_reset()
        elif self.contract.state_size and np.size(streams):
            chosen = np.asarray(streams)
            one_for_each = chosen.ndim and self._state is not None and len(chosen) == len(self._state)
            repeats = len(np.unique(chosen)) < chosen.size
            if chosen.dtype.kind != "b" and np.isin(chosen, (0, 1)).all() and (one_for_each or repeats):
                raise InputError(
                    f"reset() reads the numbers {chosen.tolist()} as indices of streams, but they look like a mask. "
                    "Give a mask as booleans, as in reset(np.asarray(dones, bool)). reset() resets them all."
                )
            if self._state is not None:
                try:
                    self._state[chosen] = 0 if start is None else start
                except (IndexError, ValueError) as error:
                    raise InputError(
                        f"Cannot reset streams {streams} of a batch of {len(self._state)}. Give indices below that "
                        "size, or a boolean for each stream."
                    ) from error

    @property
    def valid(self) -> Any:
        """Whether this thread's last `act` had usable input: a bool, or one for each row and agent."""
        return answer.as_asked(answer.outputs[VALID] != 0) if (answer := self._answer) else None

    @property
    def scores(self) -> np.ndarray | None:
        """The logits or Q-values behind this thread's last discrete action."""
        answer = self._answer
        return answer.as_asked(answer.outputs[SCORES].copy()) if answer and SCORES in answer.outputs else None

    @property
    def state(self) -> dict[str, np.ndarray]:
        """The named slices of the carried state. Empty before an episode's first `act`."""
        if self._state is None or self._newest is None:
            return {}
        slices = self.contract.state_slices
        return {name: self._newest.as_asked(self._state[..., part].copy()) for name, part in slices.items()}

    @property
    def _answer(self) -> _Answer | None:
        """A thread that leaves its calls to a pool has none of its own."""
        return self._thread.answer or self._newest

    def _state_after(self, action: Any) -> np.ndarray:
        """[streams, (agents,) state size]."""
        spec, can_blend = self._spec, self.manifest["format_version"] > 2
        if not can_take_over(self.contract, bool(self.manifest.get("max_action_change")), can_blend):
            raise InputError(
                "This policy does not go on from its last action, so it cannot take one over. Export one whose action "
                "is a Box, and that was trained with track or max_action_change."
            )
        low, high = action_bounds(spec)
        try:
            leaves = spaces.named_leaves(spec.action, "action").values()
            parts = [
                np.asarray(spaces.pick(action, path), np.float64).reshape(-1, *spec.per_agent(leaf.low).shape)
                for path, leaf in leaves
            ]
            values = np.concatenate(parts, -1)
        except (TypeError, ValueError):
            values = np.array(np.nan)
        if not (values.size and (np.abs(values - values.clip(low, high)) <= ranges.MARGIN * (high - low)).all()):
            raise InputError(
                f"reset() cannot take over from {action!r}. Give an action of the environment, within its bounds."
            )
        return state_after(self.contract, values.clip(low, high).astype(np.float32), can_blend)

    def _is_by_agent(self, observation: Any) -> bool:
        if not self._spec.members or not isinstance(observation, Mapping) or MASK in observation:
            return False
        return not (isinstance(self._spec.observation, dict) and self._spec.observation.keys() <= observation.keys())

    def _step(self, inputs: Arrays, batched: bool, present: np.ndarray | None) -> Arrays:
        """Runs the policy. Agents that are not `present` keep their state, and raise no alarm."""
        if not batched:
            inputs = {name: values[None] for name, values in inputs.items()}
        if STATE not in self.contract.inputs:
            outputs = self._call(inputs, batched, present)
        else:
            with self._one_caller:
                state = self._state_for(row_count(inputs))
                outputs = self._call(inputs | {STATE: state}, batched, present)
                self._state = np.where(True if present is None else present[..., None], outputs[NEXT_STATE], state)
        return outputs if batched else {name: outputs[name][0, ...] for name in self._spec.action_leaves}

    def _call(self, inputs: Arrays, batched: bool, present: np.ndarray | None) -> Arrays:
        outputs = self.function(inputs)
        self._newest = self._thread.answer = _Answer(outputs, batched)
        usable = outputs[VALID] if present is None else outputs[VALID][present]
        if np.count_nonzero(usable) < usable.size:
            self._report_invalid(outputs[VALID] == 0 if present is None else (outputs[VALID] == 0) & present)
        if self._familiar:
            self._report_unfamiliar(inputs, (outputs[VALID] != 0) & (True if present is None else present))
        return outputs

    def _report_unfamiliar(self, inputs: Arrays, counts: np.ndarray, stacklevel: int = 5) -> None:
        for name, is_outside in ranges.is_outside(self._familiar, inputs).items():
            if (is_outside := is_outside & counts.reshape(counts.shape + (1,) * (is_outside.ndim - counts.ndim))).any():
                row, *at = np.argwhere(is_outside)[0]
                label = about_elements(self._spec).label("_".join([name, *map(str, at)]))
                self._familiar = {}
                warnings.warn(
                    f"{label} is {inputs[name][row, *at]:.6g}, but the policy was trained only on "
                    f"{ranges.as_text(*self._trained[name][:, *at])}. Train it on this range too, or export it with "
                    "--check-bounds trained. This is said only once.",
                    UntrainedInputWarning,
                    stacklevel,
                )
                return

    def _state_for(self, rows: int) -> np.ndarray:
        if self._state is None:
            self._state_thread = threading.current_thread()
            start = np.zeros((rows, *self.contract.inputs[STATE].shape), np.float32)
            if self._takeover is not None and len(self._takeover) not in (1, rows):
                raise InputError(
                    f"reset() got {len(self._takeover)} actions, but there are {rows} streams. Give one for each."
                )
            return start if self._takeover is None else start + self._takeover
        if self._state_thread is not threading.current_thread() and not self._any_thread:
            raise InputError(
                f"This call would go on from another thread's state. {_ONE_EPISODE} If a pool of threads runs one "
                "episode, load it with any_thread=True."
            )
        if len(self._state) != rows:
            raise InputError(
                f"The policy holds state for {len(self._state)} streams but got {rows}. Call reset() first."
            )
        return self._state

    def _report_invalid(self, invalid: np.ndarray, stacklevel: int = 5) -> None:
        rows = sorted(set(np.nonzero(invalid)[0].tolist()))
        cause = f"The input was not finite, lay outside its space or left no action legal (rows {rows})"
        if self._on_invalid == "raise":
            raise InputError(f"{cause}. Check the sensors and the mask.")
        if self._on_invalid == "warn":
            message = f"{cause}, so the fallback action was returned. See policy.valid."
            warnings.warn(message, InvalidInputWarning, stacklevel)


def _read(spec: EnvSpec, observation: Any, mask: Any) -> tuple[Arrays, tuple[int, ...]]:
    """The named inputs, and their batch shape: () for one observation."""
    observation, inner_mask = spec.split_mask(observation)
    mask = inner_mask if mask is None else mask
    if spec.masked and mask is None:
        raise InputError("This policy needs an action mask. Call act(observation, action_mask=...).")
    if mask is not None and not spec.masked and spec.choices:
        raise InputError("This policy was trained without action masks and would ignore this one. Leave it out.")
    inputs = spec.to_inputs(observation, mask)
    name, info = next(iter(spec.policy_inputs.items()))
    batch = inputs[name].shape[:1] if inputs[name].ndim == len(info.shape) + 1 else ()
    if any(inputs[name].shape != batch + info.shape for name, info in spec.policy_inputs.items()):
        alone = {name: with_shape(inputs[name], info.shape) for name, info in spec.policy_inputs.items()}
        if len(fitted := {name: values for name, values in alone.items() if values is not None}) == len(alone):
            return fitted, ()  # as training reads it, such as a scalar for a Box of one
    for name, info in spec.policy_inputs.items():
        if inputs[name].shape != batch + info.shape or batch == (0,):
            raise InputError(
                f"{name} has shape {list(inputs[name].shape)}, but the policy takes {list(info.shape)}, or "
                f"{['batch', *info.shape]} with the same non-empty batch in every input.".replace("'", "")
            )
    return inputs, batch
