"""An agent's exploring behaviour, in the form that evaluation plays."""

import numpy as np
import tensorflow as tf

from tfrl.agents.building import StagedAgent
from tfrl.specs.contract import NEXT_STATE, STATE, Contract
from tfrl.specs.spaces import Arrays
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled
from tfrl.tensors.rollout import Tensors, TimeStep


class SampledPolicy:
    def __init__(self, staged: StagedAgent) -> None:
        self.contract = Contract(staged.policy.contract.spec, {"acting": staged.state_size + 1})
        self._staged = staged
        self._act = compiled(self._outputs)
        self._seed = seeds.root(0, 0)

    def __call__(self, inputs: Arrays) -> Arrays:
        self._seed = seeds.fold(self._seed, 0)
        return {name: np.asarray(value) for name, value in self._act(inputs, self._seed).items()}

    def reseed(self, seed: int, iteration: int) -> None:
        self._seed = seeds.fold(seeds.root(seed, 4), iteration)

    def _outputs(self, inputs: Tensors, seed: tf.Tensor) -> Tensors:
        # The state's last element is 0 only at the start of an episode, which tells the agent `first`.
        state, started = inputs[STATE][..., :-1], inputs[STATE][..., -1:]
        first = tf.reshape(started, [started.shape[0], -1])[:, 0] == 0
        action, state, _ = self._staged.act(TimeStep(inputs, first, is_evaluation=True), state, seed)
        return action | {NEXT_STATE: tf.concat([state, tf.ones_like(started)], -1)}
