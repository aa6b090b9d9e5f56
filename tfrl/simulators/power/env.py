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
    """Device-to-device pairs share resource blocks with a cell's downlinks and uplinks.

    In each slot of 20 ms, every pair's transmitter picks one block and a power. The gain from one node to another is
    `|h|² S 10^(-(114.8 + 36.7 log10 d) / 10)`, with d in km, the same on every block (Meng et al., arXiv 1901.07159). A
    link's rate is `log2(1 + SINR)` bit/s/Hz, with the SINR capped at 1,000. The metrics are the mean `rate` over all
    links, and the sums `d2d`, `bs` (downlinks) and `cue` (uplinks).

    **Actions.** A continuous action is a score from 0 to 1 for each block. The largest picks the block, and 38 times it
    is the power in dBm; below 5 dBm the transmitter is off. A discrete action `a` means the block `a // levels` and the
    level `a % levels`. Level 0 is off, and the others step evenly from the least power to the most.

    **By neighbours.** A pair's neighbours are the links whose transmitters it received most strongly in the slot just
    played, weakest first and itself last. It sees their power on each block as `log10(1 + mW) / 4`, the power received
    from them as `log10(1 + power / noise) / 10`, and their rates / 10. Its reward is the sum of those rates.

    **By blocks.** A pair sees a row for each block, of what it measures and what that block's other links, its victims,
    could report about the slot just played. Every report is assumed to arrive, exactly and at no cost. Gains are
    divided by the noise, and L(x) is `log10(1 + x) / 4`. The columns are:

    - 0: whether the pair transmitted on this block.
    - 1: L of the interference at its receiver.
    - 2: L of the summed gain from its transmitter to the victims.
    - 3: L of the largest ratio of what it would put on a victim at full power to that one's floor. The floor is noise
      and other interference, or a thousandth of the victim's signal if that is more.
    - 4: the rate that the victims would lose if it sent 20 dBm here, / 10.
    - 5, 6 and 7: L of its own gain, L of its power, and its rate / 10.
    - 8 to 15: running means of those, to which each slot adds a quarter. They start at a slot of only listening.

    **Baselines.** Judge a policy by how much of the gap from `fp` to `greedy` it closes, and beside `quietest`.

    - `off`; `random`; and `maximum`, which is full power with pair i on block i mod 8.
    - `fp` and `wmmse`: 100 iterations of those methods on `maximum`'s blocks, with the slot's true gains.
    - `greedy`: central, on the true gains. In three sweeps, each pair takes the best block and level for the sum rate.
      `greedy_late` has the previous slot's gains.
    - `quietest`: 20 dBm. With a chance of 0.3 a slot, a pair moves to the block where it heard the least.
    - `fullrandom` and `fullmax`: all blocks at once.

    Args:
        layout_seed: Fixes positions and shadowing, and is 0 by default. `null` draws them for each episode.
        actions: `continuous`, the default, or `discrete`.
        levels: Of power, for discrete actions: 10.
        observation: `neighbors`, the default, or `blocks`.
        reward: `neighbors`, or `externality`, which is a pair's rate less what it takes from all other links (Nasir and
            Guo 2021).
        profile: `physical`, the default, has 4 dB of shadowing, and Rayleigh fading with a correlation of 0.64 between
            slots. `upstream` keeps the source program's 17.4 dB, its real innovations with a correlation of 0.29, and
            its radii, whose squares are uniform from a to b² and not from a² to b².
        pairs: 10.
        users: 4, each with a downlink and an uplink.
        neighbors: 16.
        resource_blocks: Twice the users. With fewer, cellular links share blocks.
        pair_blocks: Pairs may use only this many of the first blocks.
        slots: An episode's length, 50.
        min_power_dbm: Of a pair, 5.
        max_power_dbm: 38.
        station_power_dbm: For each block, 40.
        user_power_dbm: 30.
        noise_dbm: -114.
        user_radii: The ring around the base station, [0.01, 1] km.
        transmitter_radii: Likewise, [0.01, 0.9].
        receiver_radii: The ring around a pair's transmitter, [0.001, 0.1].
    """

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
