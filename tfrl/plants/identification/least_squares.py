"""Fits one member to whole stretches of logs, by Levenberg and Marquardt's method.

The model runs freely through each stretch, from a state and under a load that are unknown too. Those are fitted for
each stretch, since otherwise the controller's answer to a load would pass for the plant's answer to the controller.
A stretch in which the load stepped fits badly, and so counts for little. A load that wanders leaves errors that follow
one another, so only the part of each error that the earlier ones do not foretell is counted (Box and Jenkins 1970).
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfrl.plants.identification.stretches import LEAD_IN, Stretches
from tfrl.plants.model import Structure, Weights

_LARGEST = 20.0  # of a standardised output or change, so that an unstable guess stays finite
_EVIDENCE = 0.5  # of a step. No model is exact, so errors are never quite independent
_ERROR_LAGS = 15
_SMALLEST_ERROR = 2e-3  # in standard deviations of the output
# The standard deviations that are expected before any log is read.
_LINEAR, _INNER, _OUTER, _STATE, _LOAD = 10.0, 0.5, 1.0, 5.0, 2.0
_SETTLED, _PATIENCE = 1e-3, 5  # the search ends when so many steps lower the logarithm of the squared errors by less


class Fit(NamedTuple):
    structure: Structure
    weights: Weights
    conditions: np.ndarray  # [stretches, state + load]: where each starts, and what is added to changes and inputs
    errors: np.ndarray  # [steps, stretches, outputs]

    @property
    def score(self) -> float:
        """Lower is better, and a difference of 0.1 is about a tenth of the squared error."""
        return float(np.log(_mean_squares(_whitened(self.errors, _whitening(self.errors))) + _SMALLEST_ERROR**2).mean())


def typical_of(errors: np.ndarray) -> np.ndarray:
    """[outputs]: the mean square of the median stretch."""
    return np.median(_mean_squares(errors), 0) + _SMALLEST_ERROR**2


def _mean_squares(errors: np.ndarray) -> np.ndarray:
    return np.square(errors).mean(0)


def _whitening(errors: np.ndarray) -> np.ndarray:
    """[outputs, steps, steps]: takes from each error what an autoregression of the earlier ones foretells."""
    steps, _, count = errors.shape
    lags, matrices = min(_ERROR_LAGS, steps // 4), np.tile(np.eye(steps), (count, 1, 1))
    alike = errors / np.sqrt(typical_of(errors) + _mean_squares(errors))  # so that no bad stretch decides
    for matrix, own in zip(matrices, np.moveaxis(alike, -1, 0), strict=True):
        rows = sliding_window_view(np.pad(own, [(lags, 0), (0, 0)]), lags + 1, 0).reshape(-1, lags + 1)[:, ::-1]
        gram = rows.T @ rows + 1e-6 * len(rows) * np.eye(lags + 1)
        for lag, weight in enumerate(np.linalg.solve(gram[1:, 1:], gram[1:, 0]), 1):
            matrix -= weight * np.eye(steps, k=-lag)
    return matrices


def _whitened(errors: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    return np.moveaxis(whitening @ np.moveaxis(errors, -1, 0), 0, -1)


class Problem:
    """`counts` say how much each stretch counts."""

    def __init__(
        self, stretches: Stretches, structure: Structure, change_scale: np.ndarray, counts: np.ndarray | float = 1.0
    ) -> None:
        self.structure, self._change_scale = structure, change_scale
        self._logged, self._arriving = stretches.outputs, stretches.arriving(structure)
        self._evidence = _EVIDENCE * len(self._logged) * np.broadcast_to(counts, self._logged.shape[1])[:, None]
        loads = structure.outputs + len(structure.delays)
        self._expected = np.zeros((self._logged.shape[1], structure.state_size + loads))
        self._expected[:, : structure.outputs] = self._logged[0]
        self._condition_precision = np.repeat([_STATE**-2, _LOAD**-2], [structure.state_size, loads])

    def run(self, weights: Weights, conditions: np.ndarray) -> np.ndarray:
        """The features in each step, [steps, stretches, features]. The first of them are the outputs."""
        count, size = self.structure.outputs, self.structure.state_size
        features = np.ones((*self._logged.shape[:2], self.structure.feature_count))
        features[0, :, :size], load = conditions[:, :size], conditions[:, size : size + count]
        features[:, :, size:-1] = self._arriving + np.tile(conditions[:, size + count :], self.structure.order)
        for now, following in pairwise(features):
            change = (now @ weights.linear + np.tanh(now @ weights.inner) @ weights.outer + load).clip(-1e3, 1e3)
            following[:, :count] = (now[:, :count] + self._change_scale * change).clip(-_LARGEST, _LARGEST)
            if size > count:
                following[:, count : 2 * count], following[:, 2 * count : size] = change, now[:, count : size - count]
        return features

    def one_step_guess(self) -> tuple[Weights, np.ndarray]:
        """Linear least squares, one step ahead. Noise biases it, but it is a start. With the error for each output."""
        order, count = self.structure.order, self.structure.outputs
        changes = np.diff(self._logged, axis=0) / self._change_scale
        earlier = [changes[order - 1 - age : -age] for age in range(1, order)]
        features = np.concatenate([self._logged[order - 1 : -1], *earlier, self._arriving[order - 1 : -1]], -1)
        # Each stretch has a load of its own, so only the differences from its mean count.
        given, wanted = ((one - one.mean(0)).reshape(-1, one.shape[-1]) for one in (features, changes[order - 1 :]))
        slopes = np.linalg.solve(given.T @ given + _LINEAR**-2 * np.eye(given.shape[1]), given.T @ wanted)
        linear = np.vstack([slopes, changes.mean((0, 1)) - features.mean((0, 1)) @ slopes])
        errors = np.square(wanted - given @ slopes).mean(0)
        return Weights(linear, np.zeros((len(linear), 0)), np.zeros((0, count))), errors

    def solve(
        self,
        weights: Weights,
        conditions: np.ndarray | None = None,
        iterations: int = 60,
        only_conditions: bool = False,
    ) -> Fit:
        conditions = self._expected if conditions is None else conditions
        features, damping, gains = self.run(weights, conditions), 1e-3, list[float]()
        fit = self._as_fit(weights, conditions, features)
        # Hidden units that have no effect yet would be drawn to zero and stay there. So the prior is centred on their
        # random start (anchored ensembles: Pearce et al. 2020).
        self._anchor = _flat(Weights(0 * weights.linear, weights.inner, 0 * weights.outer))
        for _ in range(iterations):
            whitening = _whitening(fit.errors)
            typical = typical_of(_whitened(fit.errors, whitening))
            cost, step = (
                self._cost(fit, whitening, typical),
                self._stepper(fit, features, whitening, typical, only_conditions),
            )
            while damping < 1e4:
                tried = step(damping)
                trial = self._as_fit(*tried, their_features := self.run(*tried))
                if (gain := cost - self._cost(trial, whitening, typical)) > 0:
                    break
                damping *= 5
            else:
                break
            fit, features, damping = trial, their_features, max(damping / 5, 1e-9)
            gains.append(gain)
            if len(gains) >= _PATIENCE and sum(gains[-_PATIENCE:]) < _SETTLED * self._evidence.sum() * len(typical) / 2:
                break
        return fit

    def _as_fit(self, weights: Weights, conditions: np.ndarray, features: np.ndarray) -> Fit:
        return Fit(self.structure, weights, conditions, features[..., : self.structure.outputs] - self._logged)

    def _cost(self, fit: Fit, whitening: np.ndarray, typical: np.ndarray) -> float:
        misfit = (self._evidence * np.log(typical + _mean_squares(_whitened(fit.errors, whitening)))).sum()
        unusual = (self._condition_precision * np.square(fit.conditions - self._expected)).sum()
        return float(misfit + unusual + _precision(fit.weights) @ np.square(_flat(fit.weights) - self._anchor)) / 2

    def _stepper(
        self, fit: Fit, features: np.ndarray, whitening: np.ndarray, typical: np.ndarray, only_conditions: bool
    ) -> Callable[[float], tuple[Weights, np.ndarray]]:
        """A function from a damping to the weights and conditions of one step.

        Each stretch's conditions touch no other stretch, so they are eliminated first (the Schur complement).
        """
        steps, stretches, _ = fit.errors.shape
        own, flat = fit.conditions.shape[1], _flat(fit.weights)
        errors = _whitened(fit.errors, whitening)
        root = np.sqrt(self._evidence / steps / (typical + _mean_squares(errors)))
        slopes = whitening @ self._sensitivities(fit.weights, features, only_conditions).swapaxes(1, 2)
        slopes *= root[:, :, None, None]
        slopes = slopes.reshape(stretches, -1, slopes.shape[-1])
        errors = np.moveaxis(errors * root, 0, -1).reshape(stretches, 1, -1)
        gradients, rows = (errors @ slopes)[:, 0], slopes[..., :own].swapaxes(1, 2) @ slopes
        local, coupling = rows[..., :own] + np.diag(self._condition_precision), rows[..., own:]
        local_gradient = gradients[:, :own] + self._condition_precision * (fit.conditions - self._expected)
        precision = _precision(fit.weights)[: slopes.shape[-1] - own]
        all_rows = slopes.reshape(-1, slopes.shape[-1])
        shared = (all_rows.T @ all_rows)[own:, own:] + np.diag(precision)
        gradient = gradients[:, own:].sum(0) + precision * (flat - self._anchor)[: len(precision)]

        def step(damping: float) -> tuple[Weights, np.ndarray]:
            solved = np.linalg.solve(local * (1 + damping * np.eye(own)), np.dstack([coupling, local_gradient]))
            eliminated = np.tensordot(coupling, solved, ([0, 1], [0, 1]))
            reduced = shared * (1 + damping * np.eye(len(shared))) - eliminated[:, :-1]
            move = np.linalg.solve(reduced, eliminated[:, -1] - gradient)
            conditions = fit.conditions - solved[..., -1] - solved[..., :-1] @ move
            return fit.weights if only_conditions else _shaped(flat + move, fit.weights), conditions

        return step

    def _sensitivities(self, weights: Weights, features: np.ndarray, only_conditions: bool) -> np.ndarray:
        """How each output moves with each condition, and then with each weight: [stretches, steps, outputs, those]."""
        count, size, order = self.structure.outputs, self.structure.state_size, self.structure.order
        steps, stretches, _ = features.shape
        own, identity = self._expected.shape[1], np.eye(count)
        hidden = np.tanh(features @ weights.inner)
        by_hidden = (1 - hidden**2)[:, :, None] * weights.outer.T
        by_feature = (
            weights.linear.T + by_hidden @ weights.inner.T
        )  # of the change: [steps, stretches, outputs, features]
        by_offset = by_feature[..., size:-1].reshape(steps, stretches, count, order, -1).sum(3)
        width = own if only_conditions else own + len(_flat(weights))
        found = np.empty((stretches, steps, count, width))
        state = np.tile(np.eye(size, width), (stretches, 1, 1))
        is_free = np.abs(features[..., :count]) < _LARGEST
        for now in range(steps):
            state[:, :count] *= is_free[now, :, :, None]
            found[:, now] = state[:, :count]
            change = by_feature[now, ..., :size] @ state
            change[..., size : size + count] += identity
            change[..., size + count : own] += by_offset[now]
            if not only_conditions:
                inner, outer = own + weights.linear.size, width - weights.outer.size
                for output in range(count):
                    change[:, output, own + output : inner : count] += features[now]
                    change[:, output, outer + output :: count] += hidden[now]
                products = features[now, :, None, :, None] * by_hidden[now, :, :, None]
                change[..., inner:outer] += products.reshape(stretches, count, -1)
            change = change.clip(-1e12, 1e12)
            state[:, :count] += self._change_scale[:, None] * change
            if size > count:
                state[:, 2 * count :] = state[:, count:-count]
                state[:, count : 2 * count] = change
        return found


def conditions_from_lead_in(fit: Fit, stretches: Stretches, change_scale: np.ndarray) -> np.ndarray:
    """Those that the first steps of each stretch suggest. From there on, a run is a forecast."""
    shown = stretches.first(int(LEAD_IN * len(stretches.outputs)))
    return Problem(shown, fit.structure, change_scale).solve(fit.weights, only_conditions=True).conditions


def with_hidden_units(weights: Weights, count: int, rng: np.random.Generator) -> Weights:
    """The same function, with units that have no effect yet."""
    features, outputs = weights.linear.shape
    inner = rng.normal(0, features**-0.5, (features, count))
    inner[-1] = rng.uniform(-1, 1, count)
    return Weights(weights.linear, inner, np.zeros((count, outputs)))


def _flat(weights: Weights) -> np.ndarray:
    return np.concatenate([part.ravel() for part in weights])


def _shaped(flat: np.ndarray, like: Weights) -> Weights:
    parts = np.split(flat, np.cumsum([part.size for part in like])[:-1])
    return Weights(*(part.reshape(other.shape) for part, other in zip(parts, like, strict=True)))


def _precision(weights: Weights) -> np.ndarray:
    return np.repeat(np.power([_LINEAR, _INNER, _OUTER], -2), [part.size for part in weights])
