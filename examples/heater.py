"""An inline water heater as a Gymnasium environment, and the PID that runs it today. docs/control.md uses both.

The outlet must follow a set point, through the element's lag, a dead time of 6 to 10 s, and noisy sensors. The set
point and the flow each change once in an episode. The tank, the element and the inlet differ between episodes, unseen.
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

SECONDS, STEPS = 2.0, 200  # of a step, and in an episode
MOST_WATTS, HEAT_CAPACITY = 12_000.0, 4186.0  # the element's limit; water's, in J/(kg K)
UNITS = {"outlet": "K", "set_point": "K", "flow": "m3/s", "previous_command": "W", "command": "W"}


class Heater(gymnasium.Env):
    observation_space = Box(np.float32([273, 273, 0, 0]), np.float32([400, 373, 1e-4, MOST_WATTS]))
    action_space = Box(0, MOST_WATTS, (1,))
    observation_names, action_names = ("outlet", "set_point", "flow", "previous_command"), ("command",)
    units, step_seconds = UNITS, SECONDS
    safe_action = 0  # a failed sensor turns the element off

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random
        self.kilograms, self.efficiency = draw.uniform(2.5, 5), draw.uniform(0.8, 1)
        self.inlet, self.lag_seconds = draw.uniform(283, 295), draw.uniform(4, 10)
        steps = np.arange(STEPS + 1)
        self.targets = np.where(steps < draw.integers(70, 130), *draw.uniform(310, 328, 2)).tolist()
        self.flows = np.where(steps < draw.integers(40, 170), *draw.uniform(0.03, 0.05, 2)).tolist()  # in kg/s
        self.noise = draw.normal(0, [0.1, 0.01], (STEPS + 1, 2)).tolist()
        self.step_count, self.outlet = 0, self.targets[0] + draw.uniform(-10, 5)
        self.element_watts = self.watts_carried_away() / self.efficiency
        self.commands = [self.element_watts] * int(draw.integers(3, 6))  # those still on their way, oldest first
        return self.readings(), {}

    def step(self, action):
        command, previous = min(max(float(action[0]), 0), MOST_WATTS), self.commands[-1]
        arriving, *self.commands = *self.commands, command
        self.element_watts += SECONDS / self.lag_seconds * (arriving - self.element_watts)
        warming = self.efficiency * self.element_watts - self.watts_carried_away()
        self.outlet += SECONDS * warming / (self.kilograms * HEAT_CAPACITY)
        error = abs(self.outlet - self.targets[self.step_count])
        self.step_count += 1
        reward = -error / 5 - 0.5 * abs(command - previous) / MOST_WATTS
        return self.readings(), reward, False, self.step_count == STEPS, {}

    def watts_carried_away(self):
        return self.flows[self.step_count] * HEAT_CAPACITY * (self.outlet - self.inlet)

    def readings(self):
        now = self.step_count
        outlet, flow = self.outlet + self.noise[now][0], self.flows[now] / 1000 * (1 + self.noise[now][1])
        return np.float32([min(outlet, 400), self.targets[now], flow, min(self.commands[-1], MOST_WATTS)])


class PID:
    """Tuned on a grid, with feed-forward from the flow, a filtered derivative, and an integral that cannot wind up."""

    def __init__(self, gain=1100.0, integral_seconds=80.0, derivative_seconds=4.0):
        self.gain, self.integral_seconds, self.derivative_seconds = gain, integral_seconds, derivative_seconds
        self.reset()

    def reset(self):
        self.integral_watts, self.slope, self.previous = 0.0, 0.0, None

    def act(self, observation):
        outlet, target, flow, _ = observation.tolist()
        if self.previous is not None:
            self.slope += 0.3 * ((outlet - self.previous) / SECONDS - self.slope)
        self.previous, error = outlet, target - outlet
        usual_watts = 1000 * flow * HEAT_CAPACITY * (target - 289) / 0.9  # for the mean inlet and efficiency
        watts = usual_watts + self.gain * (error - self.derivative_seconds * self.slope) + self.integral_watts
        if 0 < watts < MOST_WATTS:
            self.integral_watts += self.gain * SECONDS / self.integral_seconds * min(max(error, -2), 2)
        return np.float32([min(max(watts, 0), MOST_WATTS)])
