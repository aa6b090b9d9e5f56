"""A twin of mpe2's `simple_spread_v4`: agents cover as many landmarks without touching each other."""

from typing import Annotated, Any

import msgspec
import numpy as np
import tensorflow as tf

from tfrl.config.conversion import convert
from tfrl.config.settings import Count, Fraction
from tfrl.envs.compiled import CompiledEnv
from tfrl.specs import spaces, teams
from tfrl.specs.env import ALIVE, GLOBAL_STATE, EnvSpec
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors

_PUSHES = 5.0 * np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
_SECONDS, _DAMPING, _RADIUS = 0.1, 0.25, 0.15
_STIFFNESS, _MARGIN = 100.0, 1e-3
_COASTING_SECONDS = _SECONDS / _DAMPING  # an agent that stops pushing glides as far as it would go in this time


class Arguments(msgspec.Struct, frozen=True, kw_only=True):
    N: Annotated[int, msgspec.Meta(ge=2, le=100)] = 3
    local_ratio: Fraction = 0.5
    max_cycles: Count = 25


class Spread(CompiledEnv):
    """Agents cover as many landmarks without touching each other, as in mpe2's `simple_spread_v4`.

    Under the baseline `own_landmark`, each steers for the landmark of its own number. Under `nearest_free`, they in
    turn claim the nearest that is left.

    Args:
        N: The number of agents, 3 by default.
        local_ratio: The weight of collisions in the reward, 0.5 by default.
        max_cycles: An episode's steps, 25 by default.
    """

    baselines = ("own_landmark", "nearest_free")

    def __init__(self, **arguments: Any) -> None:
        given = convert(arguments, Arguments, "tfrl/Spread-v0 argument")
        self._agents, self._local_ratio, self.step_limit = given.N, given.local_ratio, given.max_cycles
        self._others = np.array([np.delete(np.arange(given.N), own) for own in range(given.N)])
        member = EnvSpec(spaces.box(-np.inf, np.inf, (6 * given.N,)), spaces.discrete(len(_PUSHES)))
        self.spec = teams.team_spec({f"agent_{index}": member for index in range(given.N)}, 6 * given.N**2)

    def reset(self, seed: tf.Tensor, batch: int) -> Tensors:
        """The state's tensors are float64 [batch, agents, 2]."""
        place, landmarks = tf.unstack(seeds.uniform([2, batch, self._agents, 2], seed, -1.0, 1.0, tf.float64))
        return {"place": place, "velocity": tf.zeros_like(place), "landmarks": landmarks}

    def observe(self, state: Tensors) -> Tensors:
        others, team_shape = self._to_others(state["place"]), state["place"].shape[:2]
        silence = tf.zeros_like(others)  # where the original shows messages, which these agents never send
        parts = [state["velocity"], state["place"], self._to_landmarks(state), others, silence]
        seen = tf.cast(tf.concat([tf.reshape(part, [*team_shape, -1]) for part in parts], -1), tf.float32)
        return {"observation": seen, ALIVE: tf.ones(team_shape), GLOBAL_STATE: tf.reshape(seen, [seen.shape[0], -1])}

    def step(self, state: Tensors, action: Tensors, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, tf.Tensor]:
        apart = self._to_others(state["place"])
        distance = tf.norm(apart, axis=-1, keepdims=True)
        overlap = _MARGIN * tf.nn.softplus((2 * _RADIUS - distance) / _MARGIN)
        contact = tf.reduce_sum(_STIFFNESS * overlap * apart / tf.maximum(distance, 1e-12), 2)
        velocity = (1 - _DAMPING) * state["velocity"] + _SECONDS * (tf.gather(_PUSHES, action["action"]) - contact)
        state = state | {"place": state["place"] + _SECONDS * state["velocity"], "velocity": velocity}
        touching = tf.cast(tf.norm(self._to_others(state["place"]), axis=-1) < 2 * _RADIUS, tf.float64)
        uncovered = tf.reduce_sum(self._gaps(state), -1, keepdims=True)
        cost = self._local_ratio * tf.reduce_sum(touching, -1) + (1 - self._local_ratio) * uncovered
        return state, -tf.cast(cost, tf.float32), tf.zeros_like(cost, tf.bool)

    def baseline_action(self, name: str, state: Tensors, seed: tf.Tensor) -> Tensors:
        """Each agent takes the push after which it would glide to a halt nearest to its landmark."""
        goals = state["landmarks"] if name == "own_landmark" else self._nearest_free(state)
        halts = (state["place"] + _COASTING_SECONDS * state["velocity"])[:, :, None]
        halts += _COASTING_SECONDS * _SECONDS * _PUSHES
        return {"action": tf.argmin(tf.norm(halts - goals[:, :, None], axis=-1), -1)}

    def metrics(self, state: Tensors) -> Tensors:
        return {"final_distance": tf.reduce_mean(self._gaps(state), -1)}

    def render(self, state: Tensors) -> np.ndarray:
        from matplotlib.patches import Circle

        from tfrl.support.pictures import square_picture

        def draw(axes: Any) -> None:
            for name, radius, color in (("place", _RADIUS, "tab:blue"), ("landmarks", 0.05, "0.25")):
                for centre in state[name][0].numpy():
                    axes.add_patch(Circle(centre, radius, color=color))
            reach = max(1.5, float(np.abs(state["place"][0]).max()) + _RADIUS)
            axes.set(xlim=(-reach, reach), ylim=(-reach, reach))

        return square_picture(draw)

    def _to_others(self, place: tf.Tensor) -> tf.Tensor:
        return tf.gather(place, self._others, axis=1) - place[:, :, None]

    def _to_landmarks(self, state: Tensors) -> tf.Tensor:
        return state["landmarks"][:, None] - state["place"][:, :, None]

    def _gaps(self, state: Tensors) -> tf.Tensor:
        """From each landmark to the nearest agent."""
        return tf.reduce_min(tf.norm(self._to_landmarks(state), axis=-1), 1)

    def _nearest_free(self, state: Tensors) -> tf.Tensor:
        """In turn, each agent claims the nearest landmark that is left. All see enough to work that out alone."""
        taken, claims = tf.zeros_like(state["place"][..., 0]), []
        for distances in tf.unstack(tf.norm(self._to_landmarks(state), axis=-1), axis=1):
            claims.append(tf.argmin(distances + 1e9 * taken, -1))
            taken += tf.one_hot(claims[-1], self._agents, dtype=tf.float64)
        return tf.gather(state["landmarks"], tf.stack(claims, 1), batch_dims=1)
