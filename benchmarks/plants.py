"""Set-point plants that are unlike the heater, each with a PID whose gains `benchmarks.control` found."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class Plant(gymnasium.Env):
    """The observation is each reading, and then each set point. Set points and loads change at random steps."""

    steps: int
    error_unit: float  # an error of this size costs 1 a step
    noise: float
    move_penalty = 0.2  # for a move across the action's whole range

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.now, self.previous = 0, None
        self.start(self.np_random)
        self.noises = self.np_random.normal(0, self.noise, (self.steps + 1, len(self.outputs()))).tolist()
        return self.readings(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        command, span = action.tolist(), float(self.action_space.high[0] - self.action_space.low[0])
        self.advance(*command)
        error = sum(abs(output - target) for output, target in zip(self.outputs(), self.targets[self.now], strict=True))
        move = sum(abs(new - old) for new, old in zip(command, self.previous or command, strict=True)) / span
        self.now, self.previous = self.now + 1, command
        return self.readings(), -error / self.error_unit - self.move_penalty * move, False, self.now == self.steps, {}

    def readings(self) -> np.ndarray:
        noisy = [output + noise for output, noise in zip(self.outputs(), self.noises[self.now], strict=True)]
        return np.array(noisy + self.targets[self.now], np.float32)

    def schedule(self, low: float, high: float, width: int = 1) -> list[list[float]]:
        """For each step, values that each jump once, in the middle half of the episode."""
        before, after = self.np_random.uniform(low, high, (2, width))
        jumps = self.np_random.integers(self.steps // 4, 3 * self.steps // 4, width)
        return np.where(np.arange(self.steps + 1)[:, None] < jumps, before, after).tolist()


class FourTanks(Plant):
    """Johansson's (2000) process, in cm and V: each of two pumps feeds one lower tank and the tank above the other."""

    steps, error_unit, noise = 200, 4.0, 0.03
    observation_space = Box(-1, 25, (4,))
    action_space = Box(0, 10, (2,))
    SECONDS, AREAS, OUTLETS = 3.0, (28, 32, 28, 32), (0.071, 0.057, 0.071, 0.057)

    def start(self, draw: np.random.Generator) -> None:
        self.shares, self.pumps = draw.uniform(0.6, 0.8, 2).tolist(), draw.uniform(2.8, 3.8, 2).tolist()
        self.targets, self.leaks = self.schedule(9, 15, 2), self.schedule(0.85, 1.3, 2)
        self.levels = [*draw.uniform(9, 15, 2).tolist(), 1.5, 1.5]

    def advance(self, first: float, second: float) -> None:
        pumped, shares = (first * self.pumps[0], second * self.pumps[1]), self.shares
        out = [size * math.sqrt(2 * 981 * level) for size, level in zip(self.OUTLETS, self.levels, strict=True)]
        flows = [
            shares[tank] * pumped[tank] + out[tank + 2] - self.leaks[self.now][tank] * out[tank] for tank in (0, 1)
        ]
        flows += [(1 - shares[1 - tank]) * pumped[1 - tank] - out[tank + 2] for tank in (0, 1)]
        risen = zip(self.levels, flows, self.AREAS, strict=True)
        self.levels = [min(max(level + self.SECONDS * flow / area, 0), 24) for level, flow, area in risen]

    def outputs(self) -> list[float]:
        return self.levels[:2]


class Positioner(Plant):
    """A slide, in m and A, that integrates its motor's force twice, under friction and an unknown mass and load."""

    steps, error_unit, noise = 150, 0.02, 2e-5
    observation_space = Box(-0.2, 0.2, (2,))
    action_space = Box(-4, 4, (1,))
    SECONDS = 0.01

    def start(self, draw: np.random.Generator) -> None:
        self.kilograms, self.friction = draw.uniform(1, 2.5), draw.uniform(0.2, 0.8)
        self.targets, self.loads = self.schedule(-0.04, 0.04), self.schedule(-3, 3)
        self.position, self.speed, self.current = draw.uniform(-0.04, 0.04), 0.0, 0.0

    def advance(self, command: float) -> None:
        self.current += 0.5 * (command - self.current)
        drag = 4 * self.speed + self.friction * math.tanh(self.speed / 0.01)
        self.speed += self.SECONDS * (3 * self.current + self.loads[self.now][0] - drag) / self.kilograms
        self.position += self.SECONDS * self.speed
        if abs(self.position) > 0.19:  # the end stops
            self.position, self.speed = math.copysign(0.19, self.position), 0.0

    def outputs(self) -> list[float]:
        return [self.position]


class Neutralizer(Plant):
    """A stirred tank whose pH a base raises, in %. Its gain varies tenfold along the curve, and its probe is late."""

    steps, error_unit, noise = 300, 1.0, 0.01
    observation_space = Box(0, 14, (2,))
    action_space = Box(0, 100, (1,))

    def start(self, draw: np.random.Generator) -> None:
        self.lag, self.buffer = draw.uniform(15, 30), draw.uniform(0.01, 0.02)
        self.targets, self.acids = self.schedule(5, 9), self.schedule(0.3, 0.6)
        self.excess = draw.uniform(-0.1, 0.1)
        self.probe = [self.ph()] * int(draw.integers(3, 7))

    def advance(self, valve: float) -> None:
        self.excess += (valve / 100 - self.acids[self.now][0] - self.excess) / self.lag
        self.probe = [*self.probe[1:], self.ph()]

    def ph(self) -> float:
        return 7 + math.asinh(self.excess / self.buffer)

    def outputs(self) -> list[float]:
        return self.probe[:1]


class PID:
    """One for each loop, about a bias, with a filtered derivative of the reading and no integration in saturation.

    The gains are for a step: proportional, integral and derivative, and then the derivative filter's share.
    """

    plant: type[Plant]
    gains: tuple[float, ...]
    bias: float

    def __init__(self, *gains: float) -> None:
        self.gains = gains or self.gains
        self.low, self.high = float(self.plant.action_space.low[0]), float(self.plant.action_space.high[0])
        self.reset()

    def reset(self) -> None:
        self.loops = [[0.0, 0.0, None] for _ in self.plant.action_space.low]  # integral, slope and previous reading

    def act(self, observation: np.ndarray) -> np.ndarray:
        (proportional, integral, derivative, share), seen, commands = self.gains, observation.tolist(), []
        for loop, reading, target in zip(self.loops, seen, seen[len(self.loops) :], strict=False):
            loop[1] += min(share, 1) * (reading - (reading if loop[2] is None else loop[2]) - loop[1])
            command = self.bias + proportional * (target - reading) - derivative * loop[1] + loop[0]
            loop[0] += integral * (target - reading) * (self.low < command < self.high)
            loop[2] = reading
            commands.append(min(max(command, self.low), self.high))
        return np.array(commands, np.float32)


class TanksPID(PID):
    plant, bias, gains = FourTanks, 3.0, (3.48, 0.982, 0.047, 0.136)


class PositionerPID(PID):
    plant, bias, gains = Positioner, 0.0, (1138.6, 11.93, 6131.3, 0.892)


class NeutralizerPID(PID):
    plant, bias, gains = Neutralizer, 45.0, (7.913, 0.607, 9.639, 1.0)


class Oven(gymnasium.Env):
    """It must reach a temperature, in °C, and hold it without running hot. The action is the share of full power."""

    observation_space, action_space = Box(0, 900, (2,)), Box(0, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[list[float], dict]:
        super().reset(seed=seed)
        self.celsius, self.target, self.leak = self.np_random.uniform([130, 150, 0.01], [170, 210, 0.02])
        self.power = self.element = self.steps = 0
        return [self.celsius, self.target], {}

    def step(self, action: np.ndarray) -> tuple[list[float], float, bool, bool, dict]:
        wear, self.power, self.steps = abs(action[0] - self.power), action[0], self.steps + 1
        self.element += 0.15 * (self.power - self.element)
        self.celsius += 8 * self.element - self.leak * (self.celsius - 20)
        error, reading = self.celsius - self.target, self.np_random.normal(self.celsius, 0.5)
        return [reading, self.target], -max(-error, 4 * error) / 10 - wear, False, self.steps == 100, {}


class OvenPID:
    """It smooths the reading, and `feed` scales its feed-forward of the set point."""

    def __init__(self, proportional: float, integral: float, derivative: float, share: float, feed: float) -> None:
        self.gains, self.integral, self.smoothed = (proportional, integral, derivative, min(share, 1), feed), 0.0, 0.0

    def act(self, observation: np.ndarray) -> list[float]:
        (proportional, integral, derivative, share, feed), (reading, target) = self.gains, observation.tolist()
        self.smoothed = self.smoothed or reading
        self.smoothed += (slope := share * (reading - self.smoothed))
        power = (
            feed * (target - 20) / 640 + proportional * (target - self.smoothed) + self.integral - derivative * slope
        )
        self.integral += integral * (target - reading) * (0 < power < 1)
        return [power]
