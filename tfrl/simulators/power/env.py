"""The power-control task as a compiled environment, with one agent for each pair."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.config.settings import convert
from tfrl.envs.compiled import CompiledEnv
from tfrl.simulators.power.baselines import RULES
from tfrl.simulators.power.network import Network, link_rates
from tfrl.specs import spaces, teams
from tfrl.specs.env import ALIVE, EnvSpec
from tfrl.support.files import write_text
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors

_Step: TypeAlias = tuple[Tensors, tf.Tensor, tf.Tensor]

_MEASURES = ("rate", "d2d", "bs", "cue")
_LOGGED_BASELINES = ("fp", "wmmse", "random", "maximum", "fullrandom", "fullmax")


class Power(CompiledEnv):
    """The state holds the layout, the coming slot's fading, and what the slot just played gave."""

    baselines = tuple(RULES)

    def __init__(self, **arguments: Any) -> None:
        self.network = network = convert(arguments, Network, "tfrl/Power-v0 argument")
        self.step_limit = network.slots
        self._neighbors = min(network.neighbors, network.links)
        self._observation_size = self._neighbors * (2 * network.blocks + 1)
        if network.actions == "continuous":
            action = spaces.box(0, 1, (network.choosable_blocks,))
        else:
            action = spaces.discrete(network.choosable_blocks * network.levels)
        member = EnvSpec(spaces.box(0, np.inf, (self._observation_size,)), action)
        self.spec = teams.team_spec({f"pair_{index}": member for index in range(network.pairs)})
        fixed = network.layout_seed
        self._fixed_layout = None if fixed is None else network.draw_layout(seeds.root(fixed, 0), 1)

    def reset(self, seed: tf.Tensor, batch: int) -> Tensors:
        network = self.network
        if self._fixed_layout is None:
            layout = network.draw_layout(seeds.fold(seed, 1), batch)
        else:
            layout = {name: tf.repeat(value, batch, 0) for name, value in self._fixed_layout.items()}
        return layout | {
            "fading": network.fade(None, seeds.fold(seed, 0), batch),
            "observation": tf.zeros([batch, network.pairs, self._observation_size]),
            "powers": tf.zeros([batch, network.links, network.blocks]),
            "latest": tf.zeros([batch, len(_MEASURES)]),
            "totals": tf.zeros([batch, len(_MEASURES)]),
            "slot": tf.zeros([batch]),
        }

    def observe(self, state: Tensors) -> Tensors:
        return {"observation": state["observation"], ALIVE: tf.ones(state["observation"].shape[:2])}

    def step(self, state: Tensors, action: Tensors, seed: tf.Tensor) -> _Step:
        network = self.network
        if network.actions == "discrete":
            return self._transmit(state, network.discrete_powers(action["action"], network.level_powers), seed)
        return self._transmit(state, network.continuous_powers(action["action"]), seed)

    def baseline_step(self, name: str, state: Tensors, seed: tf.Tensor) -> _Step:
        return self._transmit(state, RULES[name](self.network, self._gains(state), seeds.fold(seed, 1)), seed)

    def info(self, state: Tensors) -> Tensors:
        return dict(zip(_MEASURES, tf.unstack(state["latest"], axis=-1), strict=True)) | {"slot": state["slot"]}

    def metrics(self, state: Tensors) -> Tensors:
        return dict(zip(_MEASURES, tf.unstack(state["totals"] / state["slot"][:, None], axis=-1), strict=True))

    def render(self, state: Tensors) -> np.ndarray:
        from tfrl.simulators.power.picture import draw

        return draw(self.network, {name: value[0].numpy() for name, value in state.items()})

    def write_comparison(self, run: Path, ours: Mapping[str, Any], baselines: Mapping[str, Mapping[str, Any]]) -> None:
        """`results.log` as the original writes it, down to its name for the learner and its line ends."""
        results = {"maddpg": ours} | {name: baselines[name] for name in _LOGGED_BASELINES}
        write_text(
            run / "results.log", "".join(f"{name}: {one['metrics']['rate']}\r\n" for name, one in results.items())
        )

    def _gains(self, state: Tensors) -> tf.Tensor:
        return self.network.link_gains(state["path_gain"], state["fading"])

    def _transmit(self, state: Tensors, pair_powers: tf.Tensor, seed: tf.Tensor) -> _Step:
        network, batch = self.network, pair_powers.shape[0]
        gains, powers = self._gains(state), network.all_powers(pair_powers)
        rates = link_rates(gains, powers)
        heard = gains[:, : network.pairs]
        neighbors = self._neighbors_by_strength(heard * tf.reduce_sum(powers, -1)[:, None])
        sent, their_rates = (tf.gather(values, neighbors, batch_dims=1) for values in (powers, rates))
        received = sent * tf.gather(heard, neighbors, batch_dims=2)[..., None]
        # Powers span twelve orders of magnitude, so they are shown as logarithms, near the range of 0 to 1.
        parts = [tf.math.log(1 + sent) / math.log(1e4), tf.math.log(1 + received) / math.log(1e10), their_rates / 10]
        sums = [tf.reduce_sum(part, -1) for part in tf.split(rates, [network.pairs, network.users, network.users], -1)]
        measures = tf.stack([tf.reduce_mean(rates, -1), *sums], -1)
        state = state | {
            "fading": network.fade(state["fading"], seeds.fold(seed, 0), batch),
            "observation": tf.concat([tf.reshape(part, [batch, network.pairs, -1]) for part in parts], -1),
            "powers": powers,
            "latest": measures,
            "totals": state["totals"] + measures,
            "slot": state["slot"] + 1,
        }
        return state, tf.reduce_sum(their_rates, -1), tf.zeros([batch, network.pairs], tf.bool)

    def _neighbors_by_strength(self, strength: tf.Tensor) -> tf.Tensor:
        """The links that each pair hears best, rising, with its own last. [B, pairs, links] -> [B, pairs, n]."""
        pairs, links = strength.shape[1:]
        strength = tf.where(np.eye(pairs, links, dtype=bool), np.inf, strength)
        # Counting the weaker links ranks them faster than XLA's sort. Ties go by index.
        mine, theirs = strength[..., None], strength[..., None, :]
        weaker = tf.where(np.tri(links, k=-1, dtype=bool), theirs <= mine, theirs < mine)
        rank = tf.reduce_sum(tf.cast(weaker, tf.int32), -1)
        at_rank = rank[..., None, :] == tf.range(links - self._neighbors, links)[:, None]
        return tf.reduce_sum(tf.where(at_rank, tf.range(links), 0), -1)
