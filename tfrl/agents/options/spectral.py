"""Spectral functions, which are the slowest non-constant modes of the transitions seen, and fitting them."""

from collections.abc import Callable, Sequence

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

Function = list[np.ndarray]  # the weights of one spectral function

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

        def model(outputs: int) -> keras.Model:
            built = keras.Sequential(
                [keras.Input(place_shape, **_FLOAT32), *layers, keras.layers.Dense(outputs, **_FLOAT32)]
            )
            built.dtype_policy = "float32"
            return built

        self._one, self._several = model(1), model(settings.functions_per_discovery)
        self.shapes = [tuple(weight.shape) for weight in self._one.weights]
        self._optimizer: Adam | None = None
        self.descend = compiled(self._descend)

    def __call__(self, weights: Sequence[tf.Tensor], features: tf.Tensor) -> tf.Tensor:
        """`features` come from `basis`. -> [B]."""
        return self._one.stateless_call(weights, [], features)[0][:, 0]

    def fit(self, transitions: Ring, seed: tf.Tensor) -> list[Function]:
        """The functions of one discovery, slowest first."""
        rng, weights = np.random.default_rng(int(seed) % 2**63), float_weights(self._several)
        for weight in weights:  # He's initialisation
            std = np.sqrt(2 / np.prod(weight.shape[:-1])) if weight.shape.rank > 1 else 0
            weight.assign(rng.normal(0, std, weight.shape).astype(np.float32))
        if self._settings.f_steps and not self._solves:
            self._optimizer = self._optimizer or Adam(self._several)
            self._optimizer.reset()
            self.descend(transitions, seed)
        *shared, kernel, bias = (weight.numpy() for weight in weights)
        if self._solves:
            kernel = self._slowest_modes(transitions, tf.identity)[:, : len(bias)]
        elif len(bias) > 1:  # the loss finds the slowest modes together, in any mixture
            mixture = self._slowest_modes(transitions, self._several)
            kernel, bias = kernel @ mixture, bias @ mixture
        return [[*shared, kernel[:, [index]], bias[[index]]] for index in range(kernel.shape[1])]

    def _slowest_modes(self, transitions: Ring, read: Callable[[tf.Tensor], tf.Tensor]) -> np.ndarray:
        modes = covering.slowest_modes(
            (read(self.features(part["inputs"])).numpy(), read(self.features(part["next_inputs"])).numpy())
            for part in transitions.parts(_MOST_SOLVED_ROWS)
        )
        return (modes / np.linalg.norm(modes, axis=0)).astype(np.float32)

    def features(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        return self.basis(self._encoder(inputs).place)

    def _descend(self, transitions: Ring, seed: tf.Tensor) -> None:
        settings = self._settings

        def step(_: tuple[()], index: tf.Tensor) -> tuple[tuple[()], tuple[()]]:
            batch = transitions.sample(settings.f_batch_size, seeds.fold(seed, index))
            before, after = self.features(batch["inputs"]), self.features(batch["next_inputs"])
            with tf.GradientTape() as tape:
                here, there = self._several(before), self._several(after)
                # Rows are drawn independently, so any two of them make an independent pair.
                loss = covering.spectral_loss(here, there, here, tf.roll(there, 1, 0), settings.f_eta)
            assert self._optimizer
            self._optimizer.step(self._optimizer.gradients(tape, loss), settings.f_learning_rate)
            return (), ()

        scan(step, (), settings.f_steps)
