"""The equations of Jinnai et al. (2020): the spectral function, an option's reward, and where it starts and ends."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tfrl.agents.options.settings import OptionsSettings

FAR = 1e30  # beyond any value of the function
_SAME = 1e-4  # values of the standardised function that differ by less are one state's, rounded differently
Rule = dict[str, float]  # where an option starts and ends; `slots` explains the entries


def spectral_loss(here: tf.Tensor, there: tf.Tensor, one: tf.Tensor, other: tf.Tensor, eta: float) -> tf.Tensor:
    """Smoothness over transitions, with orthonormality and zero mean over independent pairs of states.

    All four are [B, functions]. For one function, this expands eq. 4 of Jinnai et al. (2020). Their eq. 5 has x²y² for
    2xy, and a constant minimises it.
    """
    product = tf.reduce_sum(one * other, -1)
    constraint = tf.square(product) + 2 * product + tf.reduce_sum(1 - tf.square(one) - tf.square(other), -1)
    return 0.5 * tf.reduce_mean(tf.reduce_sum(tf.square(here - there), -1)) + eta * tf.reduce_mean(constraint)


def slowest_modes(batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Columns of weights, by rising Rayleigh quotient, from the features before and after transitions."""
    count, sums = 0, [0.0, 0.0, 0.0]
    for before, after in batches:
        before, change = before.astype(np.float64), after.astype(np.float64) - before
        count += len(before)
        sums = [old + new for old, new in zip(sums, (before.sum(0), before.T @ before, change.T @ change), strict=True)]
    mean, second_moment, roughness = (np.asarray(total) / count for total in sums)
    # The covariance may be singular, so the problem is turned over: the most variance for unit roughness.
    whiten = np.linalg.inv(np.linalg.cholesky(roughness / 2 + 1e-6 * np.eye(len(mean))))
    _, modes = np.linalg.eigh(whiten @ (second_moment - np.outer(mean, mean)) @ whiten.T)
    return whiten.T @ modes[:, ::-1]


def option_reward(here: tf.Tensor, there: tf.Tensor) -> tf.Tensor:
    """An option is paid for how far a step lowers its function."""
    return here - there


def rules_for(values: np.ndarray, at_start: float, settings: OptionsSettings) -> list[Rule]:
    """The option that leads away from the start and, if asked for, its reverse. None where `values` are too alike."""
    centre, std = float(values.mean()), float(values.std())
    if not std > 1e-5 * abs(centre):
        return []
    rules = []
    directions = (False, True) if settings.bidirectional or settings.is_flat else (False,)
    for is_reversed in directions:
        scale = (1 if (at_start > centre) != is_reversed else -1) / std
        rule = {"centre": centre, "scale": scale, "reversed": float(is_reversed)}
        if settings.is_flat:
            rules.append(rule | rule_without_thresholds())
            continue
        f = np.sort((values - centre) * scale)
        low, high = _just_above(f, settings.term_dist), _just_above(f, settings.init_dist)
        above, up_to = {"all": (low, FAR), "around_goal": (low, high), "far": (high, FAR)}[settings.initiation]
        if low >= high or not ((f > above) & (f <= up_to)).any():
            return []
        rules.append(rule | {"end": low, "start_above": above, "start_up_to": up_to})
    return rules


def rule_without_thresholds() -> Rule:
    return {"end": -FAR, "start_above": -FAR, "start_up_to": FAR}


def _just_above(ordered: np.ndarray, share: float) -> float:
    """Halfway from a quantile to the next value. On the quantile itself, rounding would decide a visited state."""
    quantile = float(ordered[int(share * (len(ordered) - 1))])
    higher = ordered[ordered > quantile + _SAME]
    return (quantile + float(higher[0])) / 2 if len(higher) else quantile + _SAME
