"""The deterministic policy, from raw observation to legal action. What is evaluated is what is exported."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.policy.actions import ActionCodec, mask_scores
from tfrl.policy.encoding import Encoder, is_finite
from tfrl.specs import teams
from tfrl.specs.contract import NEXT_STATE, SCORES, STATE, VALID, Contract
from tfrl.specs.env import MASK, EnvSpec
from tfrl.specs.spaces import Arrays
from tfrl.tensors.calls import FastCall
from tfrl.tensors.rollout import Tensors


class Decision(NamedTuple):
    """A head's answer. Tensors are [batch, (agents,) n]."""

    continuous: tf.Tensor | None = None  # [-1, 1] spans the action's bounds
    scores: tf.Tensor | None = None  # logits or Q-values, before masking
    next_state: tf.Tensor | None = None


class Head(ABC):
    """The part of a policy that an algorithm supplies."""

    state_layout: Mapping[str, int] = {}  # the named slices of `state`, and their widths
    has_hidden_choices = False  # it branches on comparisons that no output shows, which rounding may tip
    unexportable: str | None = None  # why no file could be this head, and the hint

    @abstractmethod
    def __call__(self, features: Any, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        """`features` are what the policy's encoder gives."""

    def member(self, index: int) -> "Head":
        """A team's head for agent `index` alone, on an agent axis of size one."""
        raise NotImplementedError


class Policy:
    """Wraps a head in encoding, masking, action decoding and the handling of unusable input."""

    def __init__(self, spec: EnvSpec, encoder: Encoder, head: Head) -> None:
        self.contract = Contract(spec, head.state_layout)
        self.encoder = encoder
        self.head = head
        self.codec = ActionCodec(spec)

    def outputs(self, inputs: Tensors, checks: Sequence[tf.Tensor] = ()) -> Tensors:
        """The contract's outputs for its inputs. A row is also invalid where a wrapper's `checks` are false.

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

    def as_function(self, batch_size: int | None = None) -> tuple[Any, list[tf.TensorSpec]]:
        """`outputs` as a `tf.function` without XLA, and its signature of named tensors."""
        inputs = self.contract.inputs
        signature = [tf.TensorSpec([batch_size, *info.shape], info.dtype, name) for name, info in inputs.items()]

        def policy(*tensors: tf.Tensor) -> Tensors:
            return self.outputs(dict(zip(inputs, tensors, strict=True)))

        return tf.function(policy, input_signature=signature, autograph=False), signature

    def __call__(self, inputs: Arrays) -> Arrays:
        outputs = self._graph(*(np.asarray(inputs[name], info.dtype) for name, info in self.contract.inputs.items()))
        return {name: value.numpy() for name, value in outputs.items()}

    def for_agent(self, name: str) -> "Policy":
        """One member's policy, with its own spaces, no agent axis and none of the others' weights."""
        return _MemberPolicy(self, name)

    @cached_property
    def _graph(self) -> FastCall:
        return FastCall(self.as_function()[0])

    def _validity(self, inputs: Tensors, legal: tf.Tensor | None, given: Sequence[tf.Tensor]) -> tf.Tensor:
        """1 or 0, as [batch, (agents,) 1]."""
        checks = self.encoder.validity_checks(inputs) + [
            is_finite(inputs[name]) for name in (MASK, STATE) if name in inputs
        ]
        passed = [tf.cast(check, tf.float32) for check in (*checks, *given)]
        if MASK in inputs:
            passed += [tf.reduce_max(part, -1, keepdims=True) for part in self.codec.split(tf.cast(legal, tf.float32))]
        return tf.reduce_min(tf.concat(passed, -1), -1, keepdims=True)


class _MemberPolicy(Policy):
    """Pads a member's inputs to a team of one, runs that team's policy, and crops the outputs."""

    def __init__(self, team: Policy, name: str) -> None:
        index = teams.member_index(team.contract.spec, name)
        alone = teams.team_of_one(team.contract.spec, name)
        self._alone = Policy(alone, team.encoder.member(alone, index), team.head.member(index))
        self.head = self._alone.head
        self.contract = Contract(alone.members[name], team.head.state_layout)

    def outputs(self, inputs: Tensors, checks: Sequence[tf.Tensor] = ()) -> Tensors:
        padded = {}
        for name, info in self._alone.contract.inputs.items():
            padding = [[0, full - own] for full, own in zip(info.shape[1:], inputs[name].shape[1:], strict=True)]
            value = tf.pad(inputs[name], [[0, 0], *padding]) if any(extra for _, extra in padding) else inputs[name]
            padded[name] = tf.expand_dims(value, 1)
        outputs = self._alone.outputs(padded, [tf.expand_dims(check, 1) for check in checks])
        outputs = {name: tf.squeeze(value, 1) for name, value in outputs.items()}
        return {
            name: outputs[name]
            if outputs[name].shape[1:] == info.shape
            else outputs[name][:, *teams.corner(info.shape)]
            for name, info in self.contract.outputs.items()
        }
