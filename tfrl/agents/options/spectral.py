"""The spectral function, which is the slowest non-constant mode of the transitions seen, and fitting it."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from tfrl.agents.options import covering
from tfrl.agents.options.settings import OptionsSettings
from tfrl.agents.options.views import FourierBasis, ViewEncoder
from tfrl.learning.optimizers import Adam
from tfrl.learning.replay import Ring
from tfrl.networks.base import float_weights
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled
from tfrl.tensors.loops import scan

_MOST_SOLVED_ROWS = 100_000
_FLOAT32 = {"dtype": "float32"}  # whatever the global policy


class SpectralModel:
    """One kind of function. Its own weights are scratch space for fitting, and each option keeps a copy."""

    def __init__(self, encoder: ViewEncoder, place_shape: tuple[int, ...], settings: OptionsSettings) -> None:
        self._encoder, self._settings = encoder, settings
        self.basis: Callable[[tf.Tensor], tf.Tensor] = tf.identity
        layers = []
        if encoder.f_func == "fourier":
            fourier = FourierBasis(
                place_shape[0], settings.f_order, "Use f_func=nn, or for a few values lower f_order."
            )
            self.basis, place_shape = lambda place: fourier(place)[:, 1:], (fourier.size - 1,)
        elif encoder.f_func == "nnc":
            layers = [
                keras.layers.Conv2D(32, 8, 4, activation="relu", **_FLOAT32),
                keras.layers.Conv2D(64, 4, 2, activation="relu", **_FLOAT32),
            ]
            layers.append(keras.layers.Flatten(**_FLOAT32))
        elif encoder.f_func not in ("agent", "rand"):
            layers = [keras.layers.Dense(width, "relu", **_FLOAT32) for width in settings.f_hidden]
        self._solves = not layers and settings.f_solver == "direct"
        self._model = keras.Sequential(
            [keras.Input(place_shape, **_FLOAT32), *layers, keras.layers.Dense(1, **_FLOAT32)]
        )
        self._model.dtype_policy = "float32"
        self.weights = float_weights(self._model)
        self._optimizer: Adam | None = None
        self.descend = compiled(self._descend)

    def __call__(self, weights: list[tf.Tensor], features: tf.Tensor) -> tf.Tensor:
        """`features` come from `basis`. -> [B]."""
        return self._model.stateless_call(weights, [], features)[0][:, 0]

    def fit(self, transitions: Ring, seed: tf.Tensor) -> None:
        rng = np.random.default_rng(int(seed) % 2**63)
        for weight in self.weights:  # He's initialisation
            spread = np.sqrt(2 / np.prod(weight.shape[:-1])) if weight.shape.rank > 1 else 0
            weight.assign(rng.normal(0, spread, weight.shape).astype(np.float32))
        if self._solves:
            kernel = covering.slowest_mode(
                (self.features(part["inputs"]).numpy(), self.features(part["next_inputs"]).numpy())
                for part in transitions.parts(_MOST_SOLVED_ROWS)
            )
            self.weights[0].assign((kernel / np.linalg.norm(kernel))[:, None].astype(np.float32))
            self.weights[1].assign([0.0])
        elif self._settings.f_steps:
            self._optimizer = self._optimizer or Adam(self._model)
            for variable in self._optimizer.variables:
                variable.assign(tf.zeros_like(variable))
            self.descend(transitions, seed)

    def features(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        return self.basis(self._encoder(inputs).place)

    def _descend(self, transitions: Ring, seed: tf.Tensor) -> None:
        settings = self._settings

        def step(_: tuple[()], index: tf.Tensor) -> tuple[tuple[()], tuple[()]]:
            batch = transitions.sample(settings.f_batch_size, seeds.fold(seed, index))
            before, after = self.features(batch["inputs"]), self.features(batch["next_inputs"])
            with tf.GradientTape() as tape:
                here, there = self._model(before)[:, 0], self._model(after)[:, 0]
                # Rows are drawn independently, so any two of them make an independent pair.
                loss = covering.spectral_loss(here, there, here, tf.roll(there, 1, 0), settings.f_eta)
            assert self._optimizer
            self._optimizer.step(self._optimizer.gradients(tape, loss), settings.f_learning_rate)
            return (), ()

        scan(step, (), settings.f_steps)
