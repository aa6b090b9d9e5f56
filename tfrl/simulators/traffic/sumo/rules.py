"""The controllers that a policy must beat. Each ranks a light's phases, and the best legal one is taken."""

import numpy as np

from tfrl.simulators.traffic.sumo.detectors import Readings
from tfrl.simulators.traffic.sumo.lights import Light
from tfrl.simulators.traffic.sumo.timing import Signal, Timing

_SATURATION_FLOW = 0.5  # vehicles a second, of one lane
_SHORTEST_CYCLE, _LONGEST_CYCLE = 30, 120
_YOUNG_SECONDS = 10  # a queue that has only begun to move would otherwise lose its green to the next
_START_UP_SECONDS = 1  # lost at each green, beyond the clearance


def best_legal(signal: Signal, scores: np.ndarray) -> int:
    """Ties go to the present phase, and then to the next in the program."""
    if signal.rules.keep_order:  # the next phase is the way to all the others
        scores = np.where(np.arange(len(scores)) == signal.next_phase, np.delete(scores, signal.phase).max(), scores)
    in_turn = np.roll(np.where(signal.legal, scores, -np.inf), -signal.phase)
    return (signal.phase + int(in_turn.argmax())) % len(scores)


def nearby(light: Light, signal: Signal, seen: Readings) -> np.ndarray:
    """The phase that lets most of the vehicles near the stop line go. A young green goes on while it has any."""
    scores = (signal.rights > 0) @ seen.near
    if scores[signal.phase] and signal.green_seconds < _YOUNG_SECONDS:
        scores[signal.phase] = np.inf
    return scores


def max_pressure(light: Light, signal: Signal, seen: Readings) -> np.ndarray:
    """Varaiya (2013): the phase whose movements most exceed their exits, of those that have any traffic."""
    coming = seen.queued + seen.moving.sum(-1)
    return (signal.rights > 0) @ np.maximum(coming - seen.leaving, 0.1 * coming)


def actuated(light: Light, signal: Signal, seen: Readings) -> np.ndarray:
    """Green goes on while traffic flows, or the program's maxDur allows. Then comes the next phase that has a call."""
    rights, own = signal.rights, light.phases[signal.phase]
    is_flowing = (rights[signal.phase] > 0) @ seen.moving[:, :2].sum(-1) > 0
    is_spent = signal.green_seconds >= (own.longest if own.shortest < own.longest else Timing().max_green)
    scores = ((rights > rights[signal.phase]) @ (seen.unblocked > 0)).astype(float)
    scores[signal.phase] = 2 if is_flowing and not is_spent else 0.5
    return scores


def fixed_cycle(signal: Signal, greens: np.ndarray, interval: int) -> np.ndarray:
    """Each phase in turn, for the whole number of decisions that is nearest to its seconds in `greens`."""
    is_over = signal.green_seconds + interval / 2 > greens[signal.phase]
    scores = np.zeros(len(greens))
    if is_over:
        scores[signal.phase] = -1
    return scores


def webster_greens(light: Light, signal: Signal, flows: np.ndarray) -> np.ndarray:
    """Webster (1958): the cycle and its split, from each movement's vehicles a second."""
    from scipy.optimize import linprog  # takes a second to load

    phases = np.arange(len(light.greens))
    # A movement may go in several phases, and at half the rate where it gives way. These are the least shares of the
    # cycle that serve all, which are the critical flow ratios where no phases overlap.
    ratios = flows / (light.lanes * _SATURATION_FLOW) * light.rights.any(0)
    shares = linprog(np.ones(len(phases)), -light.rights.T / 2, -ratios).x + 1e-6
    lost = signal.clearances[phases, np.roll(phases, -1)].sum() + _START_UP_SECONDS * len(phases)
    cycle = np.clip((1.5 * lost + 5) / max(1 - shares.sum(), 0.01), _SHORTEST_CYCLE, _LONGEST_CYCLE)
    return (cycle - lost) * shares / shares.sum() + _START_UP_SECONDS


RESPONSIVE = {"nearby": nearby, "actuated": actuated, "max_pressure": max_pressure}
