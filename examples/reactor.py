"""An exothermic reactor as a Gymnasium environment, and two cascade PIDs that could run it. docs/control.md uses them.

It is the stirred tank of Henson and Seborg (1997), with the constants of PC-Gym (Bloor et al. 2024). The concentration
must follow a set point that changes three times in 26 minutes, by way of the coolant's temperature. The reactor must
stay at or below 330 K, and it trips at 345 K.
"""

import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box

MINUTES, LIMIT, TRIP = 26 / 120, 330.0, 345.0  # of a step; and in K
UNITS = {"concentration": "mol/L", "kelvin": "K", "set_point": "mol/L", "coolant": "K"}
# How the plant may differ from its model: in the coolant's gain and delay in steps, the sensors' noise and biases, a
# step in the feed's temperature and concentration, and fouling.
NOMINAL = {
    "gain": 1.0,
    "delay": 0,
    "noise": 1.0,
    "bias_ca": 0.0,
    "bias_t": 0.0,
    "load_t": 0.0,
    "load_ca": 0.0,
    "ua": 1.0,
}
SPREAD = {
    "gain": (0.7, 1.3),
    "delay": (0, 2),
    "noise": (1.0, 3.0),
    "bias_ca": (-0.003, 0.003),
    "bias_t": (-1.0, 1.0),
    "load_t": (-5.0, 5.0),
    "load_ca": (-0.02, 0.02),
    "ua": (0.9, 1.1),
}


class Reactor(gymnasium.Env):
    """Each key of NOMINAL is an argument: a value, or a range to draw from in each episode. `spread` draws all."""

    observation_space = Box(np.float32([0, 280, 0.7]), np.float32([1.1, 400, 1]))
    action_space = Box(290, 310, (1,))
    observation_names, action_names = ("concentration", "kelvin", "set_point"), ("coolant",)
    units, step_seconds = UNITS, 60 * MINUTES
    safe_action = 290  # full cooling

    def __init__(self, spread=False, steps=120, hold=40, targets=(0.84, 0.91), **plant):
        if unknown := plant.keys() - NOMINAL.keys():
            raise TypeError(f"The reactor has no argument {', '.join(unknown)}.")
        self.steps, self.hold, self.target_range = steps, hold, targets
        self.ranges = (SPREAD if spread else NOMINAL) | plant

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        draw, self.plant = self.np_random, {}
        for (name, given), share in zip(self.ranges.items(), draw.random(len(NOMINAL)).tolist(), strict=True):
            low, high = given if isinstance(given, list | tuple) else (given, given)
            self.plant[name] = int(low + share * (high - low + 1)) if name == "delay" else low + share * (high - low)
        self.concentration = float(draw.uniform(0.86, 0.91))
        self.targets = draw.uniform(*self.target_range, self.steps // self.hold + 1).tolist()
        self.load_step = int(draw.integers(10, 100))
        self.noise = draw.normal(
            0, [0.001 * self.plant["noise"], 0.1 * self.plant["noise"]], (self.steps + 1, 2)
        ).tolist()

        # It starts at rest.
        self.kelvin = 8750 / math.log(7.2e10 * self.concentration / (1 - self.concentration))
        heat = 350 - self.kelvin + (1 - self.concentration) * 5e4 / 239
        coolant = self.kelvin - heat / (self.plant["ua"] * 5e4 / 23_900)
        self.command = 300 + (coolant - 300) / self.plant["gain"]
        self.commands = [self.command] * self.plant["delay"]  # those still on their way, oldest first
        self.step_count, self.integral_error = 0, 0.0
        return self.readings(), {}

    def step(self, action):
        move, self.command = abs(float(action[0]) - self.command), float(action[0])
        arriving, *self.commands = *self.commands, self.command
        is_loaded, target = self.step_count >= self.load_step, self.targets[self.step_count // self.hold]
        feed = 1 + is_loaded * self.plant["load_ca"], 350 + is_loaded * self.plant["load_t"]
        for _ in range(2):
            if self.kelvin <= TRIP:
                self.advance(MINUTES / 2, *feed, 300 + self.plant["gain"] * (arriving - 300))
        error, has_tripped = abs(self.concentration - target), self.kelvin > TRIP
        self.step_count, self.integral_error = self.step_count + 1, self.integral_error + error * MINUTES
        info = {"kelvin": self.kelvin, "metrics": {"integral_error": self.integral_error}}  # the true temperature
        reward = -100 * error - 0.1 * move - 100 * has_tripped
        return self.readings(), reward, has_tripped, self.step_count == self.steps, info

    def advance(self, minutes, feed_concentration, feed_kelvin, coolant):
        """One step of Runge and Kutta's method."""
        cooling = self.plant["ua"] * 5e4 / 23_900
        slopes, mean = (0.0, 0.0), [0.0, 0.0]
        for reach, weight in ((0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1, 1 / 6)):
            concentration = self.concentration + reach * minutes * slopes[0]
            kelvin = self.kelvin + reach * minutes * slopes[1]
            reaction = 7.2e10 * math.exp(-8750 / kelvin) * concentration
            warming = feed_kelvin - kelvin + reaction * 5e4 / 239 + cooling * (coolant - kelvin)
            slopes = feed_concentration - concentration - reaction, warming
            mean = [mean[0] + weight * slopes[0], mean[1] + weight * slopes[1]]
        self.concentration, self.kelvin = self.concentration + minutes * mean[0], self.kelvin + minutes * mean[1]

    def readings(self):
        noise = self.noise[self.step_count]
        concentration = self.concentration + noise[0] + self.plant["bias_ca"]
        kelvin = self.kelvin + noise[1] + self.plant["bias_t"]
        return np.float32([concentration, kelvin, self.targets[self.step_count // self.hold]])


class Cascade:
    """A PI on the concentration sets a temperature below the limit, which a PID holds. Tuned on the model."""

    outer = (103, 56.2, 4.38)  # feed-forward, proportional and integral
    inner = (1.05, 1.45, 0.398, 0.0224)  # the same, and derivative
    margin = 1.82  # in K below the limit
    outer_integral, inner_integral, previous = 0.0, 0.0, None

    def act(self, observation):
        concentration, kelvin, target = map(float, observation)
        excess = concentration - target
        wanted = 325 + self.outer[0] * (0.872 - target) + self.outer[1] * excess + self.outer_integral
        setting = min(wanted, LIMIT - self.margin)
        warming, self.previous = kelvin - (self.previous or kelvin), kelvin
        coolant = 300.3 + self.inner[0] * (setting - 325) + self.inner[1] * (setting - kelvin) + self.inner_integral
        coolant -= self.inner[3] * warming
        if 290 < coolant < 310:  # or the integrals would wind up
            self.inner_integral += self.inner[2] * (setting - kelvin)
            if wanted == setting or excess < 0:
                self.outer_integral += self.outer[2] * excess
        return [min(max(coolant, 290), 310)]


class RobustCascade(Cascade):
    """Tuned on the spread of plants. Nelder and Mead's search found both sets of gains."""

    outer, inner, margin = (34.4, 176, 19.7), (0.134, 0.689, 0.0473, 0.781), 1.02
