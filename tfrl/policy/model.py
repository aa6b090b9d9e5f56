"""The deterministic policy, from raw observation to legal action. What is evaluated is what is exported."""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfrl.networks.base import Layer, SavedByArguments, all_layers
from tfrl.policy.actions import ActionCodec, mask_scores
from tfrl.policy.encoding import Encoder, is_finite
from tfrl.policy.memory import is_plausible, join_state, split_state
from tfrl.policy.pipeline import Pipeline
from tfrl.specs import teams
from tfrl.specs.contract import NEXT_STATE, SCORES, STATE, VALID, Contract
from tfrl.specs.env import MASK, EnvSpec, describe
from tfrl.specs.safeguards import Safeguards
from tfrl.support.errors import InputError, check_format_version
from tfrl.tensors.rollout import Tensors

FORMAT_VERSION = 2  # of a policy's config in a .keras file


class Decision(NamedTuple):
    """A head's answer. Tensors are [batch, (agents,) n]."""

    continuous: tf.Tensor | None = None  # [-1, 1] spans the action's bounds
    scores: tf.Tensor | None = None  # logits or Q-values, before masking
    next_state: tf.Tensor | None = None


class Head(Layer):
    """The part of a policy that an algorithm supplies.

    It is saved by its constructor's arguments, which may be plain values and layers. It may use only operations that
    ONNX, LiteRT and TF Serving all have.
    """

    state_layout: Mapping[str, int] = {}  # the named slices of `state`, and their widths
    largest_state: float | None = None  # where its elements stay within plus and minus this, as a GRU's do
    has_hidden_choices = False  # it branches on comparisons that no output shows, which rounding may tip
    unexportable: str | None = None  # why no file could be this head, and what to do

    def __init__(self) -> None:
        super().__init__("head")

    def call(self, features: Any, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        """`features` are what the policy's encoder gives."""
        raise NotImplementedError

    def unroll(
        self, features: tf.Tensor, state: tf.Tensor, first: tf.Tensor, present: tf.Tensor | None
    ) -> tuple[Decision, tf.Tensor]:
        """A head with memory needs this to imitate: its decisions over many steps, and the last `state`.

        Rows are ordered by time, and then as those of `state`. The memory is cleared before a step that is `first`,
        and waits through one in which an agent is not `present`.
        """
        raise NotImplementedError

    def member(self, index: int) -> "Head":
        """A team's head for agent `index` alone, on an agent axis of size one."""
        raise NotImplementedError


class Policy(SavedByArguments, keras.Model):
    """Wraps a head in encoding, masking and action decoding, and flags unusable input.

    `spec` is the agent's. An agent builds its policy without a `pipeline`, and the run's policy lies `behind` one.
    """

    def __init__(self, spec: EnvSpec, encoder: Encoder, head: Head, pipeline: Pipeline | None = None) -> None:
        keras.Model.__init__(self, name="policy", dtype="float32", autocast=False)
        self.pipeline = pipeline or Pipeline(spec)
        self.encoder, self.head, self.codec, self.spec = encoder, head, ActionCodec(spec), spec
        self.contract = Contract(self.pipeline.policy_spec, {**head.state_layout, **self.pipeline.state_layout})
        head.output_shape = (None, *spec.team_shape, self.codec.continuous_size + self.codec.score_size)
        self.built = True

    def call(self, inputs: Tensors) -> Tensors:
        """The contract's outputs for its inputs, both by name."""
        readings = self._as_contract_says(inputs)
        head_width = sum(self.head.state_layout.values())
        layout = ({STATE: head_width} if head_width else {}) | self.pipeline.state_layout
        before, checks = {}, self.pipeline.checks(readings)
        if layout:
            is_sound = self._is_sound(state := readings.pop(STATE), layout)
            before = split_state(tf.where(is_sound, state, 0.0), layout)
            checks.append(is_sound)

        seen, memory = self.pipeline.observe(readings, before)
        if head_width:
            seen[STATE] = before[STATE]
        outputs = self._decide(seen, checks)
        outputs = self.pipeline.apply(outputs, memory)
        memory = self.pipeline.remember(outputs, memory, before)

        if head_width:
            memory = memory | {STATE: outputs[NEXT_STATE]}
        return outputs | ({NEXT_STATE: join_state(memory, layout)} if layout else {})

    def behind(self, pipeline: Pipeline) -> "Policy":
        """The same layers and weights, behind these stages."""
        return Policy(self.spec, self.encoder, self.head, pipeline) if pipeline.stages else self

    def guarded(self, promised: Safeguards) -> "Policy":
        """The same layers and weights, with this answer to unusable input."""
        return self.behind(self.pipeline.with_safeguards(promised))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"format_version": FORMAT_VERSION}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Policy":
        arguments = dict(config)
        version = arguments.pop("format_version", 1)
        check_format_version(version, FORMAT_VERSION, "This .keras policy")
        if version == 1 and cls is Policy:
            return pkgutil.resolve_name("tfrl.migrations.keras_policy:upgrade")(arguments)
        return super().from_config(arguments)

    def summary(self, *arguments: Any, expand_nested: bool = True, **options: Any) -> None:
        for layer in all_layers(self):
            if isinstance(layer, Layer):
                layer.build(None)  # Keras shows a shape only for a layer that it has seen built
        super().summary(*arguments, expand_nested=expand_nested, **options)

    def for_agent(self, name: str) -> "Policy":
        """One member's policy, with its own spaces, no agent axis and none of the others' weights."""
        return _MemberPolicy(self, name)

    def _as_contract_says(self, inputs: Tensors | tf.Tensor) -> Tensors:
        infos = self.contract.inputs
        if not isinstance(inputs, Mapping):
            inputs = {next(iter(infos)): inputs}
        if not inputs.keys() >= infos.keys():
            raise InputError(f"The policy takes a dict of {describe(infos)}, each with a batch axis first.")
        return {name: tf.cast(inputs[name], info.dtype) for name, info in infos.items()}

    def _is_sound(self, state: tf.Tensor, layout: Mapping[str, int]) -> tf.Tensor:
        """Bool [batch, (agents,) 1]: false for a damaged state."""
        parts = split_state(state, layout)
        checks = [is_finite(state), *self.pipeline.memory_checks(parts)]
        if STATE in parts and self.head.largest_state:
            checks.append(is_plausible(parts[STATE], self.head.largest_state))
        return tf.reduce_min(tf.concat([tf.cast(check, tf.float32) for check in checks], -1), -1, keepdims=True) > 0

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
        checks += [is_finite(inputs[MASK])] if MASK in inputs else []
        passed = [tf.cast(check, tf.float32) for check in (*checks, *given)]
        if MASK in inputs:
            parts = self.codec.split(tf.cast(legal, tf.float32), padding=0)
            passed.append(self.codec.join([tf.reduce_max(part, -1) for part in parts]))
        return tf.reduce_min(tf.concat(passed, -1), -1, keepdims=True)


class _MemberPolicy(Policy):
    """Pads a member's inputs to a team of one, decides as that team, and crops the outputs."""

    def __init__(self, team: Policy, name: str, pipeline: Pipeline | None = None) -> None:
        index, alone = teams.member_index(team.spec, name), teams.team_of_one(team.spec, name)
        encoder, head = team.encoder.member(alone, index), team.head.member(index)
        super().__init__(alone.members[name], encoder, head, pipeline or team.pipeline.for_member(name))
        self.codec = ActionCodec(alone)
        self._padded, self._own = (Contract(spec, dict(self.head.state_layout)) for spec in (alone, self.spec))

    def behind(self, pipeline: Pipeline) -> Policy:
        return self.with_arguments(pipeline=pipeline)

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
