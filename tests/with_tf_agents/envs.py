import numpy as np
import tensorflow as tf
from tf_agents.environments import BatchedPyEnvironment, PyEnvironment, TFEnvironment, TFPyEnvironment, wrappers
from tf_agents.specs import ArraySpec, BoundedArraySpec, BoundedTensorSpec
from tf_agents.trajectories import time_step as ts


class Menu(PyEnvironment):
    """A higher action pays more, the mask is drawn afresh each step, and actions start at 1."""

    def __init__(self, length=5, discount=1.0):
        super().__init__(handle_auto_reset=True)
        self.length, self.discount, self.rng = length, discount, np.random.default_rng(0)

    def observation_spec(self):
        return {
            "noise": ArraySpec((3,), np.float32),
            "time": BoundedArraySpec((), np.int32, 0, 9),
            "action_mask": BoundedArraySpec((4,), np.int32, 0, 1),
        }

    def action_spec(self):
        return BoundedArraySpec((), np.int32, 1, 4)

    def seed(self, seed):
        self.rng = np.random.default_rng(seed)

    def render(self, mode="rgb_array"):
        return np.full((2, 2, 3), self.time, np.uint8)

    def _reset(self):
        self.time = 0
        return ts.restart(self.show())

    def _step(self, action):
        assert action.dtype == np.int32 and action.shape == () and self.mask[action - 1]
        self.time += 1
        if self.time == self.length:
            return ts.termination(self.show(), float(action))
        return ts.transition(self.show(), float(action), self.discount)

    def show(self):
        self.mask = self.rng.permutation(np.int32([0, 0, 1, 1]))
        return {"noise": self.rng.normal(size=3).astype("f"), "time": np.int32(self.time), "action_mask": self.mask}


def limited_menu(duration=3, discount=1.0):
    return TFPyEnvironment(wrappers.TimeLimit(Menu(discount=discount), duration))


def two_menus():
    return BatchedPyEnvironment([Menu(), Menu()], multithreading=False)


class Walk(TFEnvironment):
    """Ends for good at 2 or beyond, and by its own time limit after three steps."""

    def __init__(self):
        super().__init__(ts.time_step_spec(tf.TensorSpec([1])), BoundedTensorSpec([1], tf.float32, 0, 2))

    def _current_time_step(self):
        return self.latest

    def _reset(self):
        self.time, self.latest = 0, ts.restart(tf.zeros([1, 1]), batch_size=1)
        return self.latest

    def _step(self, action):
        self.time, place = self.time + 1, self.latest.observation + action
        kind = ts.termination if place >= 2 else ts.truncation if self.time == 3 else ts.transition
        self.latest = kind(place, tf.convert_to_tensor(action[:, 0]))
        return self.latest
