"""The power-control task as a compiled environment, with one agent for each pair."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.config.conversion import convert
from tfrl.envs.compiled import CompiledEnv
from tfrl.envs.scoring import Played
from tfrl.simulators.power.baselines import LATE_RULES, RULES, opening
from tfrl.simulators.power.network import Network
from tfrl.simulators.power.slot import BLOCK_FEATURES, Slot
from tfrl.specs import spaces, teams
from tfrl.specs.env import ALIVE, EnvSpec
from tfrl.support.files import write_text
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors

_Step: TypeAlias = tuple[Tensors, tf.Tensor, tf.Tensor]

_AVERAGING_RATE = 0.25
_MEASURES = ("rate", "d2d", "bs", "cue")
_LOGGED_BASELINES = ("fp", "wmmse", "random", "maximum", "fullrandom", "fullmax")


class Power(CompiledEnv):
    """The state holds the layout, the coming slot's fading, and what the slot just played gave."""

    baselines = (*RULES, *LATE_RULES)
    safe_action = 0  # the least power, which disturbs nobody

    def __init__(self, **arguments: Any) -> None:
        self.network = network = convert(arguments, Network, "tfrl/Power-v0 argument")
        self.step_limit = network.slots
        self._observation_shape: tuple[int, ...] = (network.choosable_blocks, 2 * BLOCK_FEATURES)
        if network.observation == "neighbors":
            self._observation_shape = (min(network.neighbors, network.links) * (2 * network.blocks + 1),)
        if network.actions == "continuous":
            action = spaces.box(0, 1, (network.choosable_blocks,))
        else:
            action = spaces.discrete(network.choosable_blocks * network.levels)
        member = EnvSpec(spaces.box(0, np.inf, self._observation_shape), action)
        self.spec = teams.team_spec({f"pair_{index}": member for index in range(network.pairs)})
        fixed = network.layout_seed
        self._fixed_layout = None if fixed is None else network.draw_layout(seeds.root(fixed, 0), 1)

    def reset(self, seed: tf.Tensor, batch: int) -> Tensors:
        network = self.network
        if self._fixed_layout is None:
            layout = network.draw_layout(seeds.fold(seed, 1), batch)
        else:
            layout = {name: tf.repeat(value, batch, 0) for name, value in self._fixed_layout.items()}
        fading = network.fade(None, seeds.fold(seed, 0), batch)
        observation = tf.zeros([batch, network.pairs, *self._observation_shape])
        if network.observation == "blocks":  # the pairs have listened for a slot; fading runs alike backwards in time
            gains = network.link_gains(layout["path_gain"], network.fade(fading, seeds.fold(seed, 2), batch))
            silence = network.all_powers(tf.zeros([batch, network.pairs, network.choosable_blocks]))
            observation = tf.concat([Slot(network, gains, silence).block_features()] * 2, -1)
        return layout | {
            "fading": fading,
            "observation": observation,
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
        network, powers = self.network, self._baseline_powers(name, state, seed)
        following, reward, terminated = self._transmit(state, powers, seed)
        if name in LATE_RULES:  # such a rule leaves its next move in `powers`
            planned = LATE_RULES[name](network, self._gains(state), powers, seeds.fold(seed, 1))
            following |= {"powers": network.all_powers(planned)}
        return following, reward, terminated

    def baseline_action(self, name: str, state: Tensors, seed: tf.Tensor) -> Tensors:
        return {"action": self.network.nearest_action(self._baseline_powers(name, state, seed))}

    def info(self, state: Tensors) -> Tensors:
        return dict(zip(_MEASURES, tf.unstack(state["latest"], axis=-1), strict=True)) | {"slot": state["slot"]}

    def metrics(self, state: Tensors) -> Tensors:
        return dict(zip(_MEASURES, tf.unstack(state["totals"] / state["slot"][:, None], axis=-1), strict=True))

    def render(self, state: Tensors) -> np.ndarray:
        from tfrl.simulators.power.picture import draw

        return draw(self.network, {name: value[0].numpy() for name, value in state.items()})

    @staticmethod
    def write_report(run: Path, policy: str, played: Mapping[str, Played]) -> None:
        """`results.log` as the original writes it, down to its name for the learner and its line ends."""
        results = {"maddpg": played[policy]} | {name: played[name] for name in _LOGGED_BASELINES}
        write_text(run / "results.log", "".join(f"{name}: {one.metrics['rate']}\r\n" for name, one in results.items()))

    def _baseline_powers(self, name: str, state: Tensors, seed: tf.Tensor) -> tf.Tensor:
        network, gains = self.network, self._gains(state)
        if name in RULES:
            return RULES[name](network, gains, seeds.fold(seed, 1))
        planned = state["powers"][:, : network.pairs, : network.choosable_blocks]
        return tf.where(state["slot"][:, None, None] == 0, opening(network, gains), planned)

    def _gains(self, state: Tensors) -> tf.Tensor:
        return self.network.link_gains(state["path_gain"], state["fading"])

    def _transmit(self, state: Tensors, pair_powers: tf.Tensor, seed: tf.Tensor) -> _Step:
        network, batch = self.network, pair_powers.shape[0]
        powers = network.all_powers(pair_powers)
        slot = Slot(network, self._gains(state), powers)
        rates = slot.rates
        sums = [tf.reduce_sum(part, -1) for part in tf.split(rates, [network.pairs, network.users, network.users], -1)]
        measures = tf.stack([tf.reduce_mean(rates, -1), *sums], -1)
        state = state | {
            "fading": network.fade(state["fading"], seeds.fold(seed, 0), batch),
            "observation": self._observation(slot, state["observation"]),
            "powers": powers,
            "latest": measures,
            "totals": state["totals"] + measures,
            "slot": state["slot"] + 1,
        }
        reward = slot.neighbor_reward() if network.reward == "neighbors" else slot.externality_reward()
        return state, reward, tf.zeros([batch, network.pairs], tf.bool)

    def _observation(self, slot: Slot, earlier: tf.Tensor) -> tf.Tensor:
        if self.network.observation == "neighbors":
            return slot.neighbor_features()
        latest, means = slot.block_features(), earlier[..., BLOCK_FEATURES:]
        return tf.concat([latest, (1 - _AVERAGING_RATE) * means + _AVERAGING_RATE * latest], -1)
