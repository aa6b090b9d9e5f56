"""Chooses the model's order and delays, and fits the members of the ensemble."""

import numpy as np

from tfrl.plants.identification.least_squares import (
    Fit,
    Problem,
    conditions_from_lead_in,
    typical_of,
    with_hidden_units,
)
from tfrl.plants.identification.stretches import Stretches
from tfrl.plants.model import Structure

MEMBERS, ORDERS = 5, (1, 2, 3)
_HIDDEN_UNITS = 6
_WORTHWHILE = 0.1  # the gain in `Fit.score` for which a higher order is taken. Less comes from fitting noise
# Each stretch has a starting state of its own, in which a spare order can hide a change of the load. That fits well and
# forecasts badly, so an order is not taken if it multiplies the squared error of forecasts by more than this.
_WORSE_FORECASTS = 4
_STUCK = 0.5  # a member whose score is worse than the best by this has found a poor minimum


def best_structure(
    stretches: Stretches, change_scale: np.ndarray, longest_delay: int, rng: np.random.Generator
) -> tuple[Fit, Fit]:
    """The lowest order that fits nearly as well as the next: its linear fit, and that with hidden units."""
    best: tuple[Fit, Fit] | None = None
    delays = _delays_one_step_ahead(stretches, change_scale, longest_delay)
    for order in ORDERS:
        structure = Structure(stretches.outputs.shape[-1], delays, order)
        linear = _with_best_delays(stretches, structure, change_scale, longest_delay)
        curved = _curved(stretches, linear, change_scale, rng)
        if best and not _is_worthwhile(curved, best[1], stretches, change_scale):
            break
        best = linear, curved
    assert best
    # A linear model of a curved plant can take the delay for too long, and no order makes up for that.
    for which in range(len(delays)):
        while delay := best[0].structure.delays[which]:
            problem = Problem(stretches, _delayed(best[0].structure, which, delay - 1), change_scale)
            linear = problem.solve(problem.one_step_guess()[0])
            if (curved := _curved(stretches, linear, change_scale, rng)).score > best[1].score - _WORTHWHILE:
                break
            best = linear, curved
    return best


def members(
    stretches: Stretches, linear: Fit, first: Fit, change_scale: np.ndarray, rng: np.random.Generator
) -> list[Fit]:
    """The best comes first. Each starts from other hidden units, and weighs the stretches by chance (Rubin 1981)."""
    found = [first]
    for _ in range(2 * MEMBERS):
        found.append(_curved(stretches, linear, change_scale, rng, rng.exponential(size=len(stretches.places))))
        found = sorted(found, key=lambda fit: fit.score)[:MEMBERS]
        if len(found) == MEMBERS and found[-1].score < found[0].score + _STUCK:
            break
    return found


def _is_worthwhile(higher: Fit, lower: Fit, stretches: Stretches, change_scale: np.ndarray) -> bool:
    def forecast_error(fit: Fit) -> np.ndarray:
        start = conditions_from_lead_in(fit, stretches, change_scale)
        features = Problem(stretches, fit.structure, change_scale).run(fit.weights, start)
        return typical_of(features[..., : fit.structure.outputs] - stretches.outputs)

    if higher.score > lower.score - _WORTHWHILE:
        return False
    return bool((forecast_error(higher) < _WORSE_FORECASTS * forecast_error(lower)).all())


def _curved(
    stretches: Stretches,
    linear: Fit,
    change_scale: np.ndarray,
    rng: np.random.Generator,
    counts: np.ndarray | float = 1.0,
) -> Fit:
    problem = Problem(stretches, linear.structure, change_scale, counts)
    return problem.solve(with_hidden_units(linear.weights, _HIDDEN_UNITS, rng), linear.conditions)


def _delays_one_step_ahead(stretches: Stretches, change_scale: np.ndarray, longest: int) -> tuple[int, ...]:
    """Cheap enough to try every delay, and right to within a few steps."""
    structure = Structure(stretches.outputs.shape[-1], (0,) * stretches.inputs.shape[-1], ORDERS[-1])

    def error(tried: Structure) -> float:
        return float(np.log(Problem(stretches, tried, change_scale).one_step_guess()[1] + 1e-12).sum())

    for which in range(len(structure.delays)):
        structure = min((_delayed(structure, which, delay) for delay in range(longest + 1)), key=error)
    return structure.delays


def _with_best_delays(stretches: Stretches, structure: Structure, change_scale: np.ndarray, longest: int) -> Fit:
    """Changes each delay by a step, for as long as a linear model then runs closer to the logs."""
    # One step ahead, a response that first goes the wrong way passes for a delay. So the search also starts from none.
    starts = dict.fromkeys([structure, structure._replace(delays=(0,) * len(structure.delays))])
    problems = (Problem(stretches, start, change_scale) for start in starts)
    best = min((problem.solve(problem.one_step_guess()[0]) for problem in problems), key=lambda fit: fit.score)
    for which in range(len(structure.delays)):
        for direction in (1, -1):
            while 0 <= (delay := best.structure.delays[which] + direction) <= longest:
                problem = Problem(stretches, _delayed(best.structure, which, delay), change_scale)
                if (tried := problem.solve(best.weights, best.conditions)).score > best.score - 0.001:
                    break
                best = tried
    return best


def _delayed(structure: Structure, which: int, delay: int) -> Structure:
    return structure._replace(delays=(*structure.delays[:which], delay, *structure.delays[which + 1 :]))
