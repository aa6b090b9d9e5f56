"""`track`: each loop's error, its integral and its slope, and the controller's own recent actions."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import tensorflow as tf

from tfrl.config.groups import Controls
from tfrl.config.settings import Settings
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import UNBOUNDED, ActionVector
from tfrl.policy.memory import is_plausible, remembered, with_valid_flag
from tfrl.policy.stages.base import RAW, Stage
from tfrl.policy.stages.features import Features, flattened
from tfrl.specs import teams
from tfrl.specs.contract import VALID
from tfrl.specs.env import ALIVE, EnvSpec, flat_size
from tfrl.specs.spaces import Arrays
from tfrl.specs.takeover import RECENT_ACTIONS, TAKEN_OVER, TAKEOVER_STEPS
from tfrl.specs.tracked import INTEGRAL, KEPT_ON_FALLBACK, tracked_elements
from tfrl.tensors.rollout import Tensors

if TYPE_CHECKING:
    from tfrl.policy.pipeline import Pipeline

_SLOPE, _LAST_READING = "slope", "last_reading"
_LARGEST = 10.0  # of an error or a step of a reading, in units of the loop's scale
# An error is also shown magnified, and squashed: a good controller works far below the scale of a bad one's errors.
_ZOOMS = (1.0, 5.0, 25.0)
_INTEGRATED_ZOOMS = 2
_INTEGRAL_RATE = 0.02  # an integral stops at -1 and 1, so it cannot wind up
# The shares of a new value in each moving average. The slow ones tell what is still on its way through a dead time.
_SLOPE_RATES, _ACTION_RATES = (0.5, 0.15), (1.0, 0.4, 0.15, 0.05)


class Tracking(Stage):
    """`loops` are as `tracked_elements` gives them, in one agent's share of the `plant`'s own observation."""

    def __init__(self, spec: EnvSpec, plant: EnvSpec, loops: Sequence[Sequence[int]], pooled: bool = False) -> None:
        super().__init__(spec, "tracking")
        self._plant, self._actions, count = plant, ActionVector(spec), len(loops)
        self._can_blend = all(leaf.dtype.kind == "f" for leaf in spec.action_leaves.values())
        self._pooled = pooled and bool(spec.members)
        observed = sum(flat_size(plant, leaf) for _, leaf in plant.observation_leaves.values())
        self._readings = np.array([loop[0] for loop in loops], np.int32)
        # A loop without a set point reads the zero that follows the observation.
        self._targets = np.array([[*loop, observed][1] for loop in loops], np.int32)
        self.inverse_scale = self.add_state("inverse_scale", np.ones((*spec.team_shape, count)))
        averaged_actions = len(_ACTION_RATES) * self._actions.size
        self.state_layout = {
            INTEGRAL: _INTEGRATED_ZOOMS * count,
            _SLOPE: len(_SLOPE_RATES) * count,
            _LAST_READING: count + 1,
            RECENT_ACTIONS: averaged_actions + 1,
        }
        of_each_loop = 1 + len(_ZOOMS) + _INTEGRATED_ZOOMS + len(_SLOPE_RATES)
        self._features = Features(spec, count * of_each_loop + averaged_actions)
        self.output_spec = self._features.spec

    @classmethod
    def of(cls, earlier: "Pipeline", settings: Settings, builder: NetworkBuilder) -> Self | None:
        plant = earlier.policy_spec
        loops = tracked_elements(teams.any_member(plant), settings.group(Controls).track)
        return cls(earlier.output_spec, plant, loops, settings.has_one_policy_for_all) if loops else None

    def calibrate(self, sample_readings: Callable[[], Arrays]) -> None:
        """Each loop's scale is the root mean square of its error. A team has one for each member, unless `pooled`."""
        readings = sample_readings()
        reading, target = self._loops(flattened(self._plant, readings))
        squares = np.square(np.float64(target) - np.float64(reading))
        present = np.broadcast_to(readings[ALIVE][..., None] if ALIVE in readings else 1.0, squares.shape)
        axes = (0, 1) if self._pooled else 0
        scale = np.sqrt((present * squares).sum(axes) / np.maximum(present.sum(axes), 1))
        scale = np.broadcast_to(scale, squares.shape[1:])
        self.inverse_scale.assign(1 / np.where(scale > 1e-20, scale, 1).astype(np.float32))

    def memory_checks(self, memory: Tensors) -> list[tf.Tensor]:
        checks = [is_plausible(memory[INTEGRAL], 1.0), is_plausible(memory[_SLOPE], _LARGEST)]
        largest = np.append(
            np.ones(self.state_layout[RECENT_ACTIONS] - 1, np.float32),
            np.float32((TAKEN_OVER + TAKEOVER_STEPS + 1) / 10),
        )
        return checks + ([is_plausible(memory[RECENT_ACTIONS], largest)] if self._actions.is_bounded.all() else [])

    def observe(self, inputs: Tensors, memory: Tensors) -> tuple[Tensors, Tensors]:
        reading, target = self._loops(flattened(self._plant, inputs, RAW))
        error = self._scaled(target - reading)
        zoomed = [tf.tanh(zoom * error) for zoom in _ZOOMS]
        integral = memory[INTEGRAL] + _INTEGRAL_RATE * tf.concat(zoomed[:_INTEGRATED_ZOOMS], -1)
        integral = tf.clip_by_value(integral, -1.0, 1.0)
        # The slope is the reading's, so that a new set point gives no kick.
        step = self._scaled(remembered(memory[_LAST_READING], reading) - reading)
        slope = _averaged(memory[_SLOPE], step, _SLOPE_RATES)
        features = tf.concat([error, *zoomed, integral, slope, memory[RECENT_ACTIONS][..., :-1]], -1)
        changed = {INTEGRAL: integral, _SLOPE: slope, _LAST_READING: with_valid_flag(reading)}
        return self._features.added_to(inputs, features), memory | changed

    def apply(self, action: Tensors, memory: Tensors) -> Tensors:
        """After a takeover, the action moves from the other controller's to the policy's own."""
        if VALID not in action or not self._can_blend:  # training never takes over
            return action
        recent, wanted = memory[RECENT_ACTIONS], self._actions.join(action)
        share = (recent[..., -1:] - TAKEN_OVER) * (1 / TAKEOVER_STEPS)  # of the last action
        last = self._actions.from_unit(recent[..., : self._actions.size])
        blended = self._actions.clipped(last + (1 - tf.minimum(share, 1.0)) * (wanted - last))
        return action | self._actions.split(tf.where((share > 0) & (action[VALID][..., None] > 0), blended, wanted))

    def remember(self, action: Tensors, memory: Tensors) -> Tensors:
        averages, flag = self._averages_after(action, memory), memory[RECENT_ACTIONS][..., -1:]
        if VALID not in action or not self._can_blend:
            return memory | {RECENT_ACTIONS: with_valid_flag(averages)}
        return memory | {RECENT_ACTIONS: tf.concat([averages, tf.where(flag > TAKEN_OVER + 1, flag - 1, 1.0)], -1)}

    def remember_fallback(self, action: Tensors, memory: Tensors) -> Tensors:
        """The averages go on telling what the plant got. A takeover waits for good readings."""
        flag = tf.maximum(memory[RECENT_ACTIONS][..., -1:], 1.0)
        recent = tf.concat([self._averages_after(action, memory), flag], -1)
        return {INTEGRAL: KEPT_ON_FALLBACK * memory[INTEGRAL], RECENT_ACTIONS: recent}

    def for_member(self, name: str) -> Self:
        stage = self.with_arguments(spec=self.spec.members[name], plant=self._plant.members[name])
        stage.inverse_scale.assign(self.inverse_scale[teams.member_index(self.spec, name)])
        return stage

    def _averages_after(self, action: Tensors, memory: Tensors) -> tf.Tensor:
        taken = self._actions.to_unit(self._actions.join(action))
        averages = remembered(memory[RECENT_ACTIONS], tf.concat([taken] * len(_ACTION_RATES), -1))
        return _averaged(averages, taken, _ACTION_RATES)

    def _loops(self, observation: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each loop's reading, and its set point."""
        observation = tf.clip_by_value(observation, -UNBOUNDED, UNBOUNDED)
        padded = tf.pad(observation, [[0, 0]] * (observation.shape.rank - 1) + [[0, 1]])
        return tf.gather(padded, self._readings, axis=-1), tf.gather(padded, self._targets, axis=-1)

    def _scaled(self, difference: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(difference * self.inverse_scale, -_LARGEST, _LARGEST)


def _averaged(averages: tf.Tensor, value: tf.Tensor, rates: Sequence[float]) -> tf.Tensor:
    """Moves [..., rates * n] towards [..., n]."""
    rate = np.repeat(np.array(rates, np.float32), value.shape[-1])
    return (1 - rate) * averages + rate * tf.concat([value] * len(rates), -1)
