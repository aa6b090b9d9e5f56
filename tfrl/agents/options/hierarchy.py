"""The options agent's policy: keep the running option or choose another, and let that one act."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import keras
import msgspec
import numpy as np
import tensorflow as tf

from tfrl.agents.ddpg.agent import check_actions
from tfrl.agents.options.controllers import CONTROLLERS
from tfrl.agents.options.settings import OptionsSettings
from tfrl.agents.options.slots import Slots
from tfrl.agents.options.spectral import SpectralModel
from tfrl.agents.options.views import FourierBasis, ViewEncoder, Views
from tfrl.config.conversion import convert
from tfrl.config.values import plain
from tfrl.migrations.options import upgrade_policy
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import ActionCodec, mask_scores
from tfrl.policy.model import FORMAT_VERSION, Decision, Head, Policy
from tfrl.policy.pipeline import Pipeline
from tfrl.specs.env import EnvSpec, zeros
from tfrl.support.errors import InputError, check_format_version

_TIE = 1e-5  # a later slot must lead by this share of the values, so every runtime breaks a tie the same way


class Hierarchy(Head):
    state_layout = {"option": 1, "age": 1}  # noqa: RUF012 - read only

    def __init__(self, spec: EnvSpec, encoder: ViewEncoder, settings: OptionsSettings, builder: NetworkBuilder) -> None:
        super().__init__()
        self.settings = settings = _with_methods(spec, encoder, settings)
        self.has_hidden_choices = not settings.is_flat
        codec = ActionCodec(spec)
        self.continuous, outputs = bool(codec.continuous_size), codec.continuous_size or codec.score_size
        place_shape = encoder(zeros(spec.policy_inputs, (1,))).place.shape[1:]
        self.slots = Slots(SpectralModel(encoder, tuple(place_shape), settings), settings.num_options - 1)
        self.high_method = "rand" if settings.is_flat else settings.high_method
        high, low = CONTROLLERS[self.high_method], CONTROLLERS[settings.low_method]
        self.high = high("high", encoder, 1, 1 + self.slots.size, settings, builder)
        self.primitive = low("primitive", encoder, 1, outputs, settings, builder)
        self.options = low("options", encoder, self.slots.size, outputs, settings, builder)
        if level := settings.random_level:
            self.unexportable = (
                f"{level}=rand chooses at random, and an exported policy is deterministic. Train with another "
                f"{level}{', and --set load_options=RUN to keep these options' * (level == 'high_method')}."
            )

    def call(self, features: Views, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        if self.settings.is_flat:  # it keeps `state`, so that both modes' files have the same tensors
            output = self.primitive(self.primitive.read(features))[:, 0]
            next_state = tf.zeros_like(state) + np.array([0, 1], np.float32)
        else:
            option, age = self.advance(features, state, _best)
            output, next_state = self.output_of(option, features), tf.concat([option, age], -1)
        return Decision(output, None, next_state) if self.continuous else Decision(None, output, next_state)

    def advance(
        self, views: Views, state: tf.Tensor, choose: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The slot that acts now, and its steps with this one, as float [B, 1]. `choose` gets values and a mask."""
        option, age, f = state[:, :1], state[:, 1:2], self.slots.f(views)
        fresh = choose(self.high(self.high.read(views))[:, 0], self.slots.available(f))
        goes_on = self.slots.goes_on(f, option, age)
        return tf.where(goes_on, option, tf.cast(fresh, tf.float32)[:, None]), tf.where(goes_on, age + 1, 1.0)

    def output_of(self, option: tf.Tensor, views: Views) -> tf.Tensor:
        every = tf.concat([level(level.read(views)) for level in (self.primitive, self.options)], 1)
        is_chosen = tf.equal(option[:, :, None], np.arange(1 + self.slots.size, dtype=np.float32)[:, None])
        return tf.reduce_sum(tf.where(is_chosen, every, 0.0), 1)


class OptionsPolicy(Policy):
    """Its encoder and head take their shapes from each other, so it is saved as the settings that build both."""

    @classmethod
    def of(
        cls, spec: EnvSpec, settings: OptionsSettings, builder: NetworkBuilder, pipeline: Pipeline | None = None
    ) -> Self:
        encoder = ViewEncoder(spec, settings)
        return cls(spec, encoder, Hierarchy(spec, encoder, settings, builder), pipeline=pipeline)

    def behind(self, pipeline: Pipeline) -> Policy:
        return self.with_arguments(pipeline=pipeline)

    def get_config(self) -> dict[str, Any]:
        names = (*OptionsSettings.ARCHITECTURE, "observation_low", "observation_high")
        settings = {name: plain(getattr(self.head.settings, name)) for name in names}
        pipeline = keras.saving.serialize_keras_object(self.pipeline)
        return {
            "spec": self.spec.get_config(),
            "settings": settings,
            "pipeline": pipeline,
            "format_version": FORMAT_VERSION,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        check_format_version(config.get("format_version", 1), FORMAT_VERSION, "This .keras policy")
        settings = convert(upgrade_policy(config["settings"]), OptionsSettings, "setting")
        pipeline = keras.saving.deserialize_keras_object(config.get("pipeline"))
        return cls.of(EnvSpec.from_config(config["spec"]), settings, NetworkBuilder(seed=0), pipeline)


def _best(values: tf.Tensor, available: tf.Tensor) -> tf.Tensor:
    handicap = tf.reduce_max(tf.abs(values), -1, keepdims=True) * (_TIE * np.arange(values.shape[-1], dtype=np.float32))
    return tf.argmax(mask_scores(values - handicap, available), -1)


def _with_methods(spec: EnvSpec, encoder: ViewEncoder, settings: OptionsSettings) -> OptionsSettings:
    """Settles each `auto`, and refuses a low level that cannot take these actions."""
    discrete = any(leaf.discrete for leaf in spec.action_leaves.values())
    if discrete and (len(spec.choices) != 1 or len(spec.action_leaves) != 1):
        raise InputError("options needs Discrete actions or Box actions, not several kinds or decisions. Use ppo.")
    is_small = FourierBasis.fits(encoder.dimensions, settings.order, 1024)
    fitted = "linear" if is_small and not settings.is_flat else "dqn"
    low: str = settings.low_method
    if low == "auto":
        low = "ddpg" if not discrete else "tabular" if (encoder.cells or np.inf) <= 10_000 else fitted
    if low != "rand" and (low == "ddpg") == discrete:
        kind = "Box" if discrete else "Discrete"
        raise InputError(f"low_method={low} needs {kind} actions, which this environment does not have. Leave it out.")
    if not discrete:
        check_actions(spec, "options")
        if settings.exploration == "ez":
            raise InputError("exploration=ez needs Discrete actions, and these are a Box. Leave it out.")
    high = fitted if settings.high_method == "auto" else settings.high_method
    return msgspec.structs.replace(settings, f_func=encoder.f_func, low_method=low, high_method=high)
