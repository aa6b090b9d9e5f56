"""Pinball's physics, as RLPy has them. The state is (x, y, vx, vy) in float64."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import tensorflow as tf

from tfrl.config.conversion import convert
from tfrl.config.settings import Count, Finite
from tfrl.envs.compiled import CompiledEnv
from tfrl.simulators.pinball.maps import DEFAULT_MAP, read_map
from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec
from tfrl.tensors.rollout import Tensors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_THRUSTS = 0.2 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1], [0, 0]])
_SUBSTEPS, _DRAG, _TOP_SPEED = 20, 0.995, 2.0
_GRAZING = math.cos(math.pi / 1.99)


class Arguments(msgspec.Struct, frozen=True, kw_only=True):
    map: str | None = None
    goal_reward: Finite = 10_000.0
    thrust_reward: Finite = -5.0
    idle_reward: Finite = -1.0
    max_episode_steps: Count = 1000


class Pinball(CompiledEnv):
    """The task of Konidaris and Barto (2009), with RLPy's physics. The actions are +x, +y, -x, -y and none.

    Args:
        map: A `.cfg` file, with the lines `ball RADIUS`, `target X Y RADIUS`, `start X Y`, and any number of
            `polygon X Y X Y X Y ...`. The default is tfrl's own.
        goal_reward: 10,000 by default.
        thrust_reward: -5 by default.
        idle_reward: -1 by default.
        max_episode_steps: 1,000 by default.
    """

    def __init__(self, **arguments: Any) -> None:
        self._given = given = convert(arguments, Arguments, "tfrl/Pinball-v0 argument")
        self.map = read_map(DEFAULT_MAP if given.map is None else Path(given.map))
        self.step_limit = given.max_episode_steps
        fastest = _TOP_SPEED * math.sqrt(2)  # a bounce can turn both components into one
        observation = spaces.box([0, 0, -fastest, -fastest], [1, 1, fastest, fastest], (4,))
        self.spec = EnvSpec(observation, spaces.discrete(len(_THRUSTS)))

        polygons = self.map.polygons or [np.array([[9.0, 9], [9, 10], [10, 9]])]  # out of reach, so that edges exist
        corners = np.concatenate(polygons)
        sides = np.concatenate([np.roll(polygon, -1, 0) - polygon for polygon in polygons])
        owners = np.repeat(np.arange(len(polygons), dtype=np.float64), list(map(len, polygons)))
        real = sides.any(-1)
        self._corners, self._sides, self._owners = corners[real].T, sides[real].T, owners[real]

    def reset(self, seed: tf.Tensor, batch: int) -> tf.Tensor:
        return tf.constant(np.tile([*self.map.start, 0, 0], (batch, 1)))

    def observe(self, state: tf.Tensor) -> Tensors:
        space = self.spec.observation_leaves["observation"][1]
        return {"observation": tf.cast(tf.clip_by_value(state, space.low, space.high), tf.float32)}

    def step(self, state: tf.Tensor, action: Tensors, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        velocity = tf.clip_by_value(state[:, 2:] + tf.gather(_THRUSTS, action["action"]), -_TOP_SPEED, _TOP_SPEED)
        start = 0, state[:, :2], velocity, tf.zeros_like(action["action"], tf.bool)
        _, place, velocity, arrived = tf.while_loop(lambda index, *_: index < _SUBSTEPS, self._substep, start)
        inside = tf.where(place > 1, np.float64(0.95), tf.where(place < 0, np.float64(0.05), place))
        state = tf.where(arrived[:, None], tf.concat([place, velocity], -1), tf.concat([inside, _DRAG * velocity], -1))
        cost = tf.where(action["action"] == 4, self._given.idle_reward, self._given.thrust_reward)
        return state, tf.where(arrived, self._given.goal_reward, cost), arrived

    def metrics(self, state: tf.Tensor) -> Tensors:
        return {"success_rate": tf.cast(self._in_hole(state[:, :2]), tf.float32)}

    def draw_map(self, axes: "Axes") -> None:
        from matplotlib.patches import Circle, Polygon

        for corners in self.map.polygons:
            axes.add_patch(Polygon(corners, color="0.25", zorder=3))
        x, y, radius = self.map.target
        axes.add_patch(Circle((x, y), radius, facecolor="gold", edgecolor="black", zorder=5))
        axes.set(xlim=(0, 1), ylim=(1, 0), aspect="equal", xlabel="x", ylabel="y")

    def render(self, state: tf.Tensor) -> np.ndarray:
        from tfrl.support.pictures import map_with_marker

        return map_with_marker(self.draw_map, state[0].numpy(), self.map.radius)

    def _in_hole(self, place: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.square(place - self.map.target[:2]), -1) < self.map.target[2] ** 2

    def _substep(
        self, index: tf.Tensor, place: tf.Tensor, velocity: tf.Tensor, arrived: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        pace = self.map.radius / _SUBSTEPS
        moved = place + pace * velocity
        bounced, hit_one_polygon = self._bounce(moved, velocity)
        moved = tf.where(hit_one_polygon & (index == _SUBSTEPS - 1), moved + pace * bounced, moved)
        place, velocity = tf.where(arrived[:, None], place, moved), tf.where(arrived[:, None], velocity, bounced)
        return index + 1, place, velocity, self._in_hole(place)

    def _bounce(self, place: tf.Tensor, velocity: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """One edge mirrors the velocity, and several reverse it. Tensors in between are [B, edges]."""
        (x, y), (vx, vy), (side_x, side_y) = tf.split(place, 2, -1), tf.split(velocity, 2, -1), self._sides
        length = side_x**2 + side_y**2
        from_x, from_y = x - self._corners[0], y - self._corners[1]
        along = tf.clip_by_value((from_x * side_x + from_y * side_y) / length, 0, 1)
        to_x, to_y = along * side_x - from_x, along * side_y - from_y
        distance = tf.square(to_x) + tf.square(to_y)
        approaches = to_x * vx + to_y * vy >= _GRAZING * tf.sqrt(distance * (tf.square(vx) + tf.square(vy)))
        hit = tf.cast((distance <= self.map.radius**2) & approaches, tf.float64)

        # Sums over the edges hit. With one hit they are its direction, and equal owners have no variance.
        facts = np.stack([np.ones_like(length), *(self._sides / np.sqrt(length)), self._owners, self._owners**2])
        hits, direction, owner, owner_square = tf.split(tf.reduce_sum(hit[:, None] * facts, -1), [1, 2, 1, 1], -1)
        mirrored = 2 * tf.reduce_sum(velocity * direction, -1, keepdims=True) * direction - velocity
        bounced = tf.where(hits > 1.5, -velocity, tf.where(hits > 0.5, mirrored, velocity))
        return bounced, (hits > 0.5) & (hits * owner_square - tf.square(owner) < 0.5)
