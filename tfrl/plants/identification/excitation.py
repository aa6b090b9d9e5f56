"""How far logs show what each input does.

A controller's answers to the readings show the controller, and not the plant. Only its other moves do, such as those
for a new set point. A vector autoregression of all signals finds those moves, and how much of the outputs they cause
(a decomposition of the forecast error's variance).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_MOST_LAGS, _ROWS_FOR_A_WEIGHT = 30, 25
_HORIZON = 600  # steps
_CHUNK = 20_000  # rows at a time, which bounds the memory


class Excitation(NamedTuple):
    shares: np.ndarray  # [inputs, outputs]: of the output's variance, what the input's own moves cause
    rise_steps: np.ndarray  # [inputs, outputs]: until such a move has had 63% of its largest effect
    energy: list[np.ndarray]  # for each log, [steps]: how large those moves are, at 1 in the mean


def measure_excitation(logs: Sequence[np.ndarray], outputs: int, inputs: int) -> Excitation:
    """Each log is standardised, and [steps, signals]: the outputs, the inputs, and then any measured disturbances."""
    width = logs[0].shape[1]
    lags = int(np.clip(sum(map(len, logs)) // (_ROWS_FOR_A_WEIGHT * width), 3, _MOST_LAGS))
    gram = sum(chunk.T @ chunk for log in logs for chunk in _lagged(log, lags))
    assert isinstance(gram, np.ndarray)
    past, cross = gram[width:, width:], gram[width:, :width]
    weights = np.linalg.solve(past + 1e-9 * gram[-1, -1] * np.eye(len(past)), cross)
    surprises = [
        np.concatenate(
            [
                np.zeros((min(lags, len(log)), width)),
                *(one[:, :width] - one[:, width:] @ weights for one in _lagged(log, lags)),
            ]
        )
        for log in logs
    ]
    joined = np.concatenate(surprises)
    covariance = joined.T @ joined / len(joined) + 1e-12 * np.eye(width)

    # An input's own move is what the other signals of the same step do not explain either.
    precision, own = np.linalg.inv(covariance), slice(outputs, outputs + inputs)
    own_std = np.diag(precision)[own] ** -0.5
    energy = [np.mean(np.square(one @ precision[:, own] * own_std), 1) for one in surprises]

    responses = _impulse_responses(weights[:-1], width)[:, :, :outputs]
    effects = np.abs(responses[:, own] * own_std[:, None])
    total = np.einsum("tik,ij,tjk->tk", responses, covariance, responses).cumsum(0)
    shares = (np.square(effects).cumsum(0) / total[:, None]).max(0)
    return Excitation(shares, (effects >= 0.63 * effects.max(0)).argmax(0), energy)


def _lagged(log: np.ndarray, lags: int) -> Iterator[np.ndarray]:
    """Rows of each step's signals, those of the steps before it, and a 1."""
    if len(log) <= lags:
        return
    windows = sliding_window_view(log, lags + 1, 0)[:, :, ::-1].swapaxes(1, 2)
    for start in range(0, len(windows), _CHUNK):
        chunk = windows[start : start + _CHUNK]
        yield np.c_[chunk.reshape(len(chunk), -1), np.ones(len(chunk))]


def _impulse_responses(weights: np.ndarray, width: int) -> np.ndarray:
    """[steps, the signal that jumps, the signal that follows]. They end early if they grow without bound."""
    recent, responses = np.eye(width, len(weights)), [np.eye(width)]
    while len(responses) < _HORIZON and np.abs(responses[-1]).max() < 1e6:
        responses.append(recent @ weights)
        recent = np.c_[responses[-1], recent[:, :-width]]
    return np.array(responses)
