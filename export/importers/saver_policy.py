"""A policy that TF-Agents' `PolicySaver` wrote, as a tfrl `Policy`, and the check that the two act alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.export.checks.comparison import compare
from tfrl.export.checks.returns import Play
from tfrl.export.checks.verification import EPISODES
from tfrl.export.importers.saver_folder import SaverFolder, unconvertible
from tfrl.export.importers.saver_graph import Value, read_actions, rebuild
from tfrl.policy.actions import ILLEGAL_SCORE, ActionCodec
from tfrl.policy.encoding import Encoder
from tfrl.policy.model import Decision, Head, Policy
from tfrl.policy.tracing import TracedPolicy
from tfrl.specs import spaces
from tfrl.specs.contract import VALID
from tfrl.specs.env import MASK, EnvSpec, describe, flat_size
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, VerificationError
from tfrl.tensors.rollout import Tensors

_BEFORE_OBSERVATION = 3  # a time step begins with its type, reward and discount
_LARGEST_INPUT = 1e9  # so that no finite observation overflows the network


class ConvertedPolicy(Policy):
    def __init__(self, folder: SaverFolder, spec: EnvSpec) -> None:
        super().__init__(spec, _AsTimeStep(folder, spec), _SavedHead(folder, spec))
        self._folder = folder
        # Refuses, now, an operation that cannot be rebuilt. Through `__call__`, Keras would rewrite the message.
        inputs = {name: tf.TensorSpec([None, *info.shape], info.dtype) for name, info in self.contract.inputs.items()}
        scores_of = tf.function(lambda given: self.head.call(self.encoder(given), None, None), autograph=False)
        scores_of.get_concrete_function(inputs)

    def check_acts_as_original(self, play: Play, episodes: int | None) -> dict[str, Any]:
        """Compares the actions at every step of whole episodes."""
        time_step_of, converted = tf.function(self.encoder.call, autograph=False), TracedPolicy(self)

        def both(inputs: Arrays) -> Arrays:
            ours, infos = converted(inputs), self.contract.spec.action_outputs
            actions = self._folder([tensor.numpy() for tensor in time_step_of(inputs)])
            usable = ours[VALID] != 0
            theirs = {name: ours[name].copy() for name in infos}
            for (name, leaf), values in zip(self.contract.spec.action_leaves.items(), actions, strict=True):
                if leaf.discrete and ((values < leaf.low.min()) | (values > leaf.high.max())).any():
                    raise VerificationError(f"{name} is outside the environment's space")
                theirs[name][usable] = values.reshape(ours[name].shape)[usable]
            compare(self.contract, ours, ours | theirs)
            return ours

        try:
            returns = play(both, self.contract, episodes or EPISODES).returns
        except VerificationError as error:
            raise VerificationError(
                f"The saved policy does not act as its conversion does: {error}. Check that --env has the actions and "
                "masks that it was trained with. Nothing was published."
            ) from error
        return {"episodes": len(returns), "mean_return": float(returns.mean())}


class _AsTimeStep(Encoder):
    """Gives the saved function's arguments in place of features."""

    def __init__(self, folder: SaverFolder, spec: EnvSpec) -> None:
        super().__init__(spec, normalize=False)
        self._arguments, self._names = folder.arguments, _input_names(folder, spec)

    def call(self, inputs: Tensors) -> list[tf.Tensor]:
        rows = tf.shape(inputs[self._names[0]])[0]
        tensors = [tf.ones([rows, *spec.shape[1:]], spec.dtype) for spec in self._arguments[:_BEFORE_OBSERVATION]]
        for name, spec in zip(self._names, self._arguments[_BEFORE_OBSERVATION:], strict=True):
            values = inputs[name]
            if name == MASK:
                values = tf.not_equal(values, 0)
            elif values.dtype == tf.float32:
                values = tf.clip_by_value(values, -_LARGEST_INPUT, _LARGEST_INPUT)
            tensors.append(tf.reshape(tf.cast(values, spec.dtype), [-1, *spec.shape[1:]]))
        return tensors


def _input_names(folder: SaverFolder, spec: EnvSpec) -> list[str]:
    """Which of the contract's inputs each of the saved observation's tensors is."""
    saved = folder.arguments[_BEFORE_OBSERVATION:]
    places, mask_place = spaces.split_mask(tf.nest.pack_sequence_as(folder.time_step.observation, range(len(saved))))
    names = {mask_place: MASK} if spec.masked and isinstance(mask_place, int) else {}
    for name, (path, _) in spec.observation_leaves.items():
        try:
            names[int(spaces.pick(places, path))] = name
        except (InputError, TypeError):
            break
    else:
        sizes = {place: np.prod(spec.policy_inputs[name].shape) for place, name in names.items()}
        if sizes == {place: entry.shape[1:].num_elements() for place, entry in enumerate(saved)}:
            return [names[place] for place in range(len(saved))]
    taken = tf.nest.map_structure(lambda entry: _text([entry]), folder.time_step.observation)
    raise _misfit(f"observes {taken}", describe(spec.policy_inputs))


class _SavedHead(Head):
    """A discrete action is cut off at its argmax, so that the export has scores and honours masks."""

    def __init__(self, folder: SaverFolder, spec: EnvSpec) -> None:
        super().__init__()
        leaves = list(spec.action_leaves.values())
        saved = [(entry.shape[1:].num_elements(), not entry.dtype.is_floating) for entry in folder.actions]
        if saved != [(flat_size(spec, leaf), leaf.discrete) for leaf in leaves]:
            raise _misfit(f"gives {_text(folder.actions)}", describe(spec.action_outputs))
        actions = list(zip(read_actions(folder), leaves, strict=True))
        if any(min(action.reads, default=_BEFORE_OBSERVATION) < _BEFORE_OBSERVATION for action, _ in actions):
            raise unconvertible("it reads the step's type, reward or discount, and an export sees only observations.")
        self._continuous = [action for action, leaf in actions if not leaf.discrete]
        self._scores = [_scores_behind(action) for action, leaf in actions if leaf.discrete]
        if (count := sum(map(_width, self._scores))) != sum(spec.choices):
            raise _misfit(f"has {count} actions", str(sum(spec.choices)))
        self._centre, self._half_range = _action_scale(spec)

    def call(self, features: Any, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        def joined(values: Sequence[Value]) -> tf.Tensor:
            tensors = zip(rebuild(values, features), values, strict=True)
            return tf.concat(
                [tf.reshape(tf.cast(part, tf.float32), [-1, _width(value)]) for part, value in tensors], -1
            )

        return Decision(
            (joined(self._continuous) - self._centre) / self._half_range if self._continuous else None,
            tf.maximum(joined(self._scores), ILLEGAL_SCORE) if self._scores else None,  # TF-Agents masks with -inf
        )


def _scores_behind(action: Value) -> Value:
    choices = action.nearest("ArgMax")
    if len(choices) != 1:
        raise unconvertible("its discrete action is not the argmax of Q-values or logits.")
    return choices.pop().inputs[0]


def _action_scale(spec: EnvSpec) -> tuple[np.ndarray, np.ndarray]:
    """What the codec adds to, and multiplies with, each continuous value of a head."""
    codec = ActionCodec(spec)

    def decoded(unit: float) -> np.ndarray:
        chosen = [tf.argmax(part, -1) for part in codec.split(tf.zeros([1, codec.score_size]))]
        actions = codec.decode(tf.fill([1, codec.continuous_size], unit), chosen)
        parts = [np.ravel(actions[name]) for name, leaf in spec.action_leaves.items() if not leaf.discrete]
        return np.concatenate([[], *parts]).astype(np.float32)

    centre = decoded(0.0)
    half_range = decoded(1.0) - centre
    return centre, np.where(half_range > 0, half_range, np.float32(1))


def _width(value: Value) -> int:
    return value.trials[0][0].size


def _text(specs: Sequence[tf.TensorSpec]) -> str:
    return ", ".join(f"{spec.dtype.name}{spec.shape[1:].as_list()}" for spec in specs)


def _misfit(saved: str, found: str) -> InputError:
    return InputError(f"The saved policy {saved}, but the environment has {found}. Name the right one with --env.")
