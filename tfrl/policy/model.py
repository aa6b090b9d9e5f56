"""The deterministic policy, from raw observation to legal action. What is evaluated is what is exported."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfrl.networks.base import Layer, SavedByArguments, all_layers
from tfrl.policy.actions import ActionCodec, mask_scores
from tfrl.policy.encoding import Encoder, is_finite
from tfrl.policy.stacking import FrameStack
from tfrl.specs import teams
from tfrl.specs.contract import NEXT_STATE, SCORES, STATE, VALID, Contract
from tfrl.specs.env import MASK, EnvSpec, describe
from tfrl.specs.frames import unstacked_spec
from tfrl.support.errors import InputError
from tfrl.tensors.rollout import Tensors


class Decision(NamedTuple):
    """A head's answer. Tensors are [batch, (agents,) n]."""

    continuous: tf.Tensor | None = None  # [-1, 1] spans the action's bounds
    scores: tf.Tensor | None = None  # logits or Q-values, before masking
    next_state: tf.Tensor | None = None


class Head(Layer):
    """The part of a policy that an algorithm supplies."""

    state_layout: Mapping[str, int] = {}  # the named slices of `state`, and their widths
    has_hidden_choices = False  # it branches on comparisons that no output shows, which rounding may tip
    unexportable: str | None = None  # why no file could be this head, and what to do

    def __init__(self) -> None:
        super().__init__("head")

    def call(self, features: Any, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        """`features` are what the policy's encoder gives."""
        raise NotImplementedError

    def member(self, index: int) -> "Head":
        """A team's head for agent `index` alone, on an agent axis of size one."""
        raise NotImplementedError


class Policy(SavedByArguments, keras.Model):
    """Wraps a head in frame stacking, encoding, masking, action decoding and the handling of unusable input.

    `spec` is the agent's. If that has stacked frames, the policy takes one observation and keeps the others in `state`.
    """

    def __init__(self, spec: EnvSpec, encoder: Encoder, head: Head) -> None:
        keras.Model.__init__(self, name="policy", dtype="float32", autocast=False)
        self.frames = FrameStack(unstacked_spec(spec), spec.frames) if spec.frames > 1 else None
        self.encoder, self.head, self.codec, self.spec = encoder, head, ActionCodec(spec), spec
        history = {"frames": self.frames.size} if self.frames else {}
        self.contract = Contract(unstacked_spec(spec), {**head.state_layout, **history})
        head.output_shape = (None, *spec.team_shape, self.codec.continuous_size + self.codec.score_size)
        self.built = True

    def call(self, inputs: Tensors) -> Tensors:
        """The contract's outputs for its inputs, both by name."""
        infos = self.contract.inputs
        if not isinstance(inputs, Mapping):
            inputs = {next(iter(infos)): inputs}
        if not inputs.keys() >= infos.keys():
            raise InputError(f"The policy takes a dict of {describe(infos)}, each with a batch axis first.")
        inputs = {name: tf.cast(inputs[name], info.dtype) for name, info in infos.items()}
        if not self.frames:
            return self._decide(inputs, [])
        width = self.contract.state_size - self.frames.size
        history = inputs[STATE][..., width:] if width else inputs[STATE]
        stacked, following = self.frames(inputs, history)
        own = {name: inputs[name] for name in self.spec.policy_inputs} | stacked
        outputs = self._decide(own | ({STATE: inputs[STATE][..., :width]} if width else {}), [is_finite(history)])
        following = tf.where(outputs[VALID][..., None] > 0, following, history)
        return outputs | {NEXT_STATE: tf.concat([outputs[NEXT_STATE], following], -1) if width else following}

    def summary(self, *arguments: Any, expand_nested: bool = True, **options: Any) -> None:
        for layer in all_layers(self):
            if isinstance(layer, Layer):
                layer.build(None)  # Keras shows a shape only for a layer that it has seen built
        super().summary(*arguments, expand_nested=expand_nested, **options)

    def for_agent(self, name: str) -> "Policy":
        """One member's policy, with its own spaces, no agent axis and none of the others' weights."""
        return _MemberPolicy(self, name)

    def _decide(self, inputs: Tensors, checks: Sequence[tf.Tensor]) -> Tensors:
        """A row is also invalid where `checks` are false.

        An invalid row acts as if the head had emitted zeros: the first legal action, or the middle of the bounds.
        Nothing mixes rows, so such a row's NaNs can run through the network and be dropped at the end.
        """
        legal = self.codec.legal(inputs)
        decision = self.head(self.encoder(inputs), legal, inputs.get(STATE))
        valid = self._validity(inputs, legal, checks)
        keep = tf.cast(valid, tf.bool)
        outputs = {VALID: tf.squeeze(valid, -1)}
        continuous, chosen = None, []
        if decision.continuous is not None:
            continuous = tf.where(keep, decision.continuous, 0.0)
        if decision.scores is not None:
            outputs[SCORES] = mask_scores(tf.where(keep, decision.scores, 0.0), legal)
            chosen = [tf.argmax(scores, axis=-1) for scores in self.codec.split(outputs[SCORES])]
        if decision.next_state is not None:
            outputs[NEXT_STATE] = tf.where(keep, decision.next_state, inputs[STATE])
        return outputs | self.codec.decode(continuous, chosen)

    def _validity(self, inputs: Tensors, legal: tf.Tensor | None, given: Sequence[tf.Tensor]) -> tf.Tensor:
        """1 or 0, as [batch, (agents,) 1]."""
        checks = self.encoder.validity_checks(inputs)
        checks += [is_finite(inputs[name]) for name in (MASK, STATE) if name in inputs]
        passed = [tf.cast(check, tf.float32) for check in (*checks, *given)]
        if MASK in inputs:
            parts = self.codec.split(tf.cast(legal, tf.float32), padding=0)
            passed.append(self.codec.join([tf.reduce_max(part, -1) for part in parts]))
        return tf.reduce_min(tf.concat(passed, -1), -1, keepdims=True)


class _MemberPolicy(Policy):
    """Pads a member's inputs to a team of one, decides as that team, and crops the outputs."""

    def __init__(self, team: Policy, name: str) -> None:
        index, alone = teams.member_index(team.spec, name), teams.team_of_one(team.spec, name)
        super().__init__(alone.members[name], team.encoder.member(alone, index), team.head.member(index))
        self.codec = ActionCodec(alone)
        self._padded, self._own = (Contract(spec, dict(self.head.state_layout)) for spec in (alone, self.spec))

    def _decide(self, inputs: Tensors, checks: Sequence[tf.Tensor]) -> Tensors:
        padded = {}
        for name, info in self._padded.inputs.items():
            padding = [[0, full - own] for full, own in zip(info.shape[1:], inputs[name].shape[1:], strict=True)]
            value = tf.pad(inputs[name], [[0, 0], *padding]) if any(extra for _, extra in padding) else inputs[name]
            padded[name] = tf.expand_dims(value, 1)
        outputs = super()._decide(padded, [tf.expand_dims(check, 1) for check in checks])
        outputs = {name: tf.squeeze(value, 1) for name, value in outputs.items()}
        return {
            name: outputs[name]
            if outputs[name].shape[1:] == info.shape
            else outputs[name][:, *teams.corner(info.shape)]
            for name, info in self._own.outputs.items()
        }
