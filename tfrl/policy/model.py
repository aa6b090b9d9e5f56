"""The deterministic policy, from raw observation to legal action. What is evaluated is what is exported."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfrl.networks.base import Layer, SavedByArguments, all_layers
from tfrl.policy.actions import ActionCodec, ActionVector, mask_scores
from tfrl.policy.controls import Controls
from tfrl.policy.encoding import Encoder, is_finite
from tfrl.policy.memory import join_state, split_state
from tfrl.policy.safeguards import reading_checks, with_fallback
from tfrl.policy.stacking import FrameStack
from tfrl.specs import teams
from tfrl.specs.contract import LAST_ACTION, NEXT_STATE, SCORES, STATE, VALID, Contract
from tfrl.specs.env import ALIVE, MASK, EnvSpec, describe
from tfrl.specs.frames import unstacked_spec
from tfrl.specs.safeguards import HOLD, Safeguards
from tfrl.support.errors import InputError
from tfrl.tensors.loops import join_leading, where_rows
from tfrl.tensors.rollout import Rollout, Tensors

_FRAMES = "frames"  # a slice of `state`
_FEATURES, _MEMORY = "control_features", "control_memory"  # extras of a rollout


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
    """Wraps a head in controls, frame stacking, encoding, masking, action decoding and the handling of unusable input.

    `spec` is the agent's. If that has stacked frames, the policy takes one observation and keeps the others in `state`.
    An agent gives only the first three arguments: its settings add the `controls`, and an export the last two.
    """

    def __init__(
        self,
        spec: EnvSpec,
        encoder: Encoder,
        head: Head,
        controls: Controls | None = None,
        fallback: str | list[float] | None = None,
        check_bounds: bool = False,
    ) -> None:
        keras.Model.__init__(self, name="policy", dtype="float32", autocast=False)
        self.frames = FrameStack(unstacked_spec(spec), spec.frames) if spec.frames > 1 else None
        self.encoder, self.head, self.codec, self.spec = encoder, head, ActionCodec(spec), spec
        self.controls, limits = controls, list(controls.max_action_change) if controls else []
        # The usual fallback, the middle of the bounds, would break a limit.
        fallback = fallback or (HOLD if limits else None)
        self.safeguards = Safeguards(fallback, check_bounds, limits or None)
        layout = ({_FRAMES: self.frames.size} if self.frames else {}) | (controls.state_layout if controls else {})
        layout |= {LAST_ACTION: ActionVector(spec).size + 1} if fallback == HOLD else {}
        self.contract = Contract(controls.spec if controls else unstacked_spec(spec), {**head.state_layout, **layout})
        head.output_shape = (None, *spec.team_shape, self.codec.continuous_size + self.codec.score_size)
        self.built = True

    @property
    def memory_layout(self) -> dict[str, int]:
        """The parts of `state` that are not the head's."""
        return dict(list(self.contract.state_layout.items())[len(self.head.state_layout) :])

    def call(self, inputs: Tensors) -> Tensors:
        """The contract's outputs for its inputs, both by name."""
        infos = self.contract.inputs
        if not isinstance(inputs, Mapping):
            inputs = {next(iter(infos)): inputs}
        if not inputs.keys() >= infos.keys():
            raise InputError(f"The policy takes a dict of {describe(infos)}, each with a batch axis first.")
        inputs = {name: tf.cast(inputs[name], info.dtype) for name, info in infos.items()}
        head_width = sum(self.head.state_layout.values())
        layout = ({STATE: head_width} if head_width else {}) | self.memory_layout
        before = split_state(inputs.pop(STATE), layout) if layout else {}
        checks = [is_finite(before[name]) for name in self.memory_layout]
        if self.controls or self.safeguards.check_bounds:  # the encoder checks only what it is shown
            checks += reading_checks(self.contract.spec, inputs, self.safeguards.check_bounds)
        seen, memory, _ = self.observe(inputs, before)
        outputs = self._decide(seen | ({STATE: before[STATE]} if head_width else {}), checks)
        outputs, memory = self._safeguarded(outputs, memory, before)
        memory |= {STATE: outputs[NEXT_STATE]} if head_width else {}
        return outputs | ({NEXT_STATE: join_state(memory, layout)} if layout else {})

    def _safeguarded(self, outputs: Tensors, memory: Tensors, before: Tensors) -> tuple[Tensors, Tensors]:
        """Limits a valid row's action. An invalid row gets the fallback, and keeps the memory from `before`."""
        if self.controls:
            action = self.controls.limited({name: outputs[name] for name in self.spec.action_leaves}, memory)
            memory = self.controls.after(action, memory)
            outputs |= {name: where_rows(outputs[VALID] > 0, one, outputs[name]) for name, one in action.items()}
        memory = {
            name: tf.where(outputs[VALID][..., None] > 0, memory[name], before[name]) for name in self.memory_layout
        }
        if self.safeguards.fallback:
            action, memory = with_fallback(self.contract.spec, self.safeguards.fallback, outputs, memory)
            outputs |= action
        return outputs, memory

    def observe(self, inputs: Tensors, memory: Tensors) -> tuple[Tensors, Tensors, Tensors]:
        """The inputs as the agent sees them, the memory after them, and those that a rollout needs for `as_seen`."""
        kept = {}
        if self.controls:
            kept[_FEATURES], memory = self.controls(inputs, memory)
            inputs = self.controls.seen(inputs, kept[_FEATURES])
        if self.frames:
            stacked, following = self.frames(inputs, memory[_FRAMES])
            if ALIVE in inputs:
                following = tf.where(inputs[ALIVE][..., None] > 0, following, memory[_FRAMES])
            inputs, memory, kept = inputs | stacked, memory | {_FRAMES: following}, kept | stacked
        return inputs, memory, kept

    def applied(self, action: Tensors, memory: Tensors) -> tuple[Tensors, Tensors, Tensors]:
        """The same for an action that an agent chose in training: as the environment gets it."""
        if not self.controls:
            return action, memory, {}
        memory = self.controls.after(action := self.controls.limited(action, memory), memory)
        layout = self.controls.state_layout
        return action, memory, {_MEMORY: join_state(memory, layout)} if layout else {}

    def as_seen(self, rollout: Rollout) -> Rollout:
        """A rollout with the observations that the agent saw, given what `observe` and `applied` kept in its extras."""
        if self.controls:
            extras, layout = dict(rollout.extras), self.controls.state_layout
            features = extras.pop(_FEATURES)
            memory = split_state(join_leading(extras.pop(_MEMORY)), layout) if layout else {}
            later = tf.reshape(self.controls(join_leading(rollout.next_inputs), memory)[0], features.shape)
            rollout = rollout._replace(
                inputs=self.controls.seen(rollout.inputs, features),
                next_inputs=self.controls.seen(rollout.next_inputs, later),
                extras=extras,
            )
        return self.frames.stacked(rollout) if self.frames else rollout

    def with_safeguards(self, fallback: str | list[float] | None, check_bounds: bool) -> "Policy":
        """The same layers and weights, with another answer to unusable input."""
        return Policy(self.spec, self.encoder, self.head, self.controls, fallback, check_bounds)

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

    def __init__(
        self, team: Policy, name: str, fallback: str | list[float] | None = None, check_bounds: bool = False
    ) -> None:
        index, alone = teams.member_index(team.spec, name), teams.team_of_one(team.spec, name)
        encoder, head = team.encoder.member(alone, index), team.head.member(index)
        super().__init__(alone.members[name], encoder, head, None, fallback, check_bounds)
        self.codec = ActionCodec(alone)
        self._padded, self._own = (Contract(spec, dict(self.head.state_layout)) for spec in (alone, self.spec))

    def with_safeguards(self, fallback: str | list[float] | None, check_bounds: bool) -> Policy:
        return self.with_arguments(fallback=fallback, check_bounds=check_bounds)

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
