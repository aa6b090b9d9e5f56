"""A grid of four or nine rooms joined by doors. The observation is (column, row), counted from the start's corner."""

from typing import TYPE_CHECKING, Any, Literal

import msgspec
import numpy as np
import tensorflow as tf

from tfrl.config.conversion import convert
from tfrl.config.settings import Count
from tfrl.envs.compiled import CompiledEnv
from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError
from tfrl.tensors.rollout import Tensors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOVES = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
_FAR_ROOM = {"classic": (6, 7), "large": (11, 11), "nine": (16, 16)}  # the cell at which it begins


class Arguments(msgspec.Struct, frozen=True, kw_only=True):
    layout: Literal["classic", "large", "nine"] = "classic"
    goal: tuple[int, int] | Literal["corner"] | None = "corner"
    max_episode_steps: Count = 200


def floor_plan(layout: str) -> np.ndarray:
    """Bool [column, row]: where one can stand."""
    if layout == "large":
        free = np.ones((21, 21), bool)
        free[10, :] = free[:, 10] = False
        free[10, [4, 16]] = free[[4, 16], 10] = True
    elif layout == "nine":
        free, walls, doors = np.ones((23, 23), bool), [7, 15], [3, 11, 19]
        free[walls, :] = free[:, walls] = False
        free[np.ix_(walls, doors)] = free[np.ix_(doors, walls)] = True
    else:  # the 104 cells of Sutton, Precup and Singh (1999)
        free = np.ones((11, 11), bool)
        free[5, :] = free[:5, 5] = free[6:, 6] = False
        free[[5, 5, 1, 8], [2, 9, 5, 6]] = True
    return free


class FourRooms(CompiledEnv):
    """A grid of rooms. Entering the goal pays 1 and ends the episode. Nothing else pays, and nothing is random.

    Args:
        layout: `classic`, the default, has the 104 cells of Sutton, Precup and Singh (1999). `large` is 21 by 21, and
            `nine` has nine rooms of 7 by 7.
        goal: `[column, row]`, `null` for no reward, or by default `corner`.
        max_episode_steps: 200 by default.
    """

    def __init__(self, **arguments: Any) -> None:
        given = convert(arguments, Arguments, "tfrl/FourRooms-v0 argument")
        self.free, self.step_limit = floor_plan(given.layout), given.max_episode_steps
        top = len(self.free) - 1
        self.goal = (top, top) if given.goal == "corner" else given.goal
        self._opposite = np.array(_FAR_ROOM[given.layout])
        if self.goal and not (min(self.goal) >= 0 and 0 < max(self.goal) <= top and self.free[self.goal]):
            raise InputError(f"The goal {list(self.goal)} is the start, a wall or outside 0 to {top}. Choose another.")
        self.spec = EnvSpec(spaces.box(0, top, (2,), np.int64), spaces.discrete(len(MOVES)))

    def reset(self, seed: tf.Tensor, batch: int) -> Tensors:
        return {"cell": tf.zeros([batch, 2], tf.int64), "opposite_room": tf.zeros([batch], tf.bool)}

    def observe(self, state: Tensors) -> Tensors:
        return {"observation": tf.cast(state["cell"], tf.float32)}

    def step(self, state: Tensors, action: Tensors, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, tf.Tensor]:
        ahead = state["cell"] + tf.gather(MOVES, action["action"])
        cell = tf.where(tf.gather_nd(np.pad(self.free, 1), ahead + 1)[:, None], ahead, state["cell"])
        state = {"cell": cell, "opposite_room": state["opposite_room"] | tf.reduce_all(cell >= self._opposite, -1)}
        arrived = self._at_goal(state)
        return state, tf.cast(arrived, tf.float32), arrived

    def metrics(self, state: Tensors) -> Tensors:
        found = {"success_rate": self._at_goal(state), "opposite_room": state["opposite_room"]}
        return {name: tf.cast(value, tf.float32) for name, value in found.items()}

    def draw_map(self, axes: "Axes") -> None:
        from matplotlib.patches import Rectangle

        for column, row in np.argwhere(~self.free):
            axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, color="0.25", zorder=3))
        if self.goal:
            axes.plot(*self.goal, "*", color="gold", markeredgecolor="black", markersize=14, zorder=5)
        edge = len(self.free) - 0.5
        axes.set(xlim=(-0.5, edge), ylim=(edge, -0.5), aspect="equal", xlabel="column", ylabel="row")

    def render(self, state: Tensors) -> np.ndarray:
        from tfrl.support.pictures import map_with_marker

        return map_with_marker(self.draw_map, state["cell"][0].numpy(), radius=0.4)

    def _at_goal(self, state: Tensors) -> tf.Tensor:
        return tf.reduce_all(state["cell"] == (self.goal or (-1, -1)), -1)
