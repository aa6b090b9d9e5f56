"""The spectral function: the slowest non-constant mode of the transitions seen, and the two ways to find it."""

from collections.abc import Callable, Iterable

import keras
import numpy as np
import tensorflow as tf

from tfrl.agents.options.settings import OptionsSettings
from tfrl.agents.options.views import FourierBasis, ViewEncoder
from tfrl.learning.optimizers import Adam
from tfrl.learning.replay import Ring
from tfrl.networks.mlp import weights_of
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled
from tfrl.tensors.loops import scan

_MOST_SOLVED_ROWS = 100_000


def spectral_loss(here: tf.Tensor, there: tf.Tensor, one: tf.Tensor, other: tf.Tensor, eta: float) -> tf.Tensor:
    """Smoothness over transitions, with unit variance and zero mean over independent pairs of states. Four [B].

    This expands eq. 4 of Jinnai et al. (2020). Their eq. 5 has x²y² for 2xy, and a constant minimises it.
    """
    constraint = (tf.square(one) - 1) * (tf.square(other) - 1) + 2 * one * other
    return 0.5 * tf.reduce_mean(tf.square(here - there)) + eta * tf.reduce_mean(constraint)


def slowest_mode(batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The weights that minimise the Rayleigh quotient, from the features before and after transitions."""
    count, sums = 0, [0.0, 0.0, 0.0]
    for before, after in batches:
        before, change = before.astype(np.float64), after.astype(np.float64) - before
        count += len(before)
        sums = [old + new for old, new in zip(sums, (before.sum(0), before.T @ before, change.T @ change), strict=True)]
    mean, second_moment, roughness = (np.asarray(total) / count for total in sums)
    # The covariance may be singular, so the problem is turned over: the most variance for unit roughness.
    whiten = np.linalg.inv(np.linalg.cholesky(roughness / 2 + 1e-6 * np.eye(len(mean))))
    _, modes = np.linalg.eigh(whiten @ (second_moment - np.outer(mean, mean)) @ whiten.T)
    return whiten.T @ modes[:, -1]


class SpectralModel:
    """One kind of function. Its own weights are scratch space for fitting, and each option keeps a copy."""

    def __init__(self, encoder: ViewEncoder, place_shape: tuple[int, ...], settings: OptionsSettings) -> None:
        self._encoder, self._settings = encoder, settings
        self.basis: Callable[[tf.Tensor], tf.Tensor] = tf.identity
        layers = []
        if encoder.f_func == "fourier":
            fourier = FourierBasis(place_shape[0], settings.f_order, "Lower f_order, or use f_func=nn or nns.")
            self.basis, place_shape = lambda place: fourier(place)[:, 1:], (fourier.size - 1,)
        elif encoder.f_func == "nnc":
            layers = [
                keras.layers.Conv2D(32, 8, 4, activation="relu"),
                keras.layers.Conv2D(64, 4, 2, activation="relu"),
            ]
            layers.append(keras.layers.Flatten())
        elif encoder.f_func not in ("agent", "rand"):
            layers = [keras.layers.Dense(width, "relu") for width in settings.f_hidden]
        self._solves = not layers and settings.f_solver == "direct"
        self._model = keras.Sequential([keras.Input(place_shape), *layers, keras.layers.Dense(1)])
        self.weights = weights_of(self._model)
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
            kernel = slowest_mode(
                (self.features(part["inputs"]).numpy(), self.features(part["next_inputs"]).numpy())
                for part in transitions.parts(_MOST_SOLVED_ROWS)
            )
            self.weights[0].assign((kernel / np.linalg.norm(kernel))[:, None].astype(np.float32))
            self.weights[1].assign([0.0])
        elif self._settings.f_steps:
            self._optimizer = self._optimizer or Adam(self.weights)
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
                loss = spectral_loss(here, there, here, tf.roll(there, 1, 0), settings.f_eta)
            assert self._optimizer
            self._optimizer.apply(tape.gradient(loss, self.weights), settings.f_learning_rate)
            return (), ()

        scan(step, (), settings.f_steps)
