"""Simple rivals of the shipped models, for tasks that have no baselines of their own."""

import numpy as np

from benchmarks.control import PLANTS
from examples.heater import PID

_DRAWS = np.random.default_rng(0)


class SearchedPID(PID):
    """For the heater, with the gains that a search found on its model."""

    def __init__(self):
        super().__init__(*PLANTS["heater"].nominal_gains)


def balance(observation):
    """For CartPole: pushes the cart under where the pole is going, with a slight pull to the middle."""
    position, speed, angle, angular_speed = observation
    return int(angle + 0.3 * angular_speed + 0.02 * position + 0.06 * speed > 0)


def walk_at_random(observation):
    """For the rooms, where a rule without a map has nothing to go by."""
    return _DRAWS.integers(4)
