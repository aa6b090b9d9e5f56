"""Plays whole episodes in copies that step together: training's own, or those of one compiled function."""

from collections.abc import Mapping

import numpy as np

from tfrl.envs.batch import EnvBatch
from tfrl.specs.contract import NEXT_STATE, STATE, Contract, PolicyFunction
from tfrl.specs.env import ALIVE, zeros
from tfrl.training.evaluation import Evaluation, check_returns, episode_seeds


def evaluate_together(
    policy: PolicyFunction, contract: Contract, envs: EnvBatch, episodes: int, seed: int, longest: int
) -> Evaluation:
    """Each copy plays a fixed share of the episodes, so that short ones are not favoured."""
    buffers, copies = envs.buffers, len(envs.buffers.last)
    seeds = np.array(episode_seeds(seed, episodes + copies))
    playing = np.arange(copies)  # the episode in each copy. One that has done its share steps on, unheeded
    returns, lengths = np.zeros(episodes), np.zeros(episodes, int)
    metrics: list[Mapping[str, float]] = []
    state = zeros({STATE: contract.inputs[STATE]} if contract.state_size else {}, (copies,))

    buffers.seed[:] = seeds[playing]
    envs.reset()
    while (counts := playing < episodes).any() and lengths[playing[counts]].max() < longest:
        outputs = policy({name: buffers.inputs[name] for name in contract.spec.policy_inputs} | state)
        for name, values in buffers.action.items():
            values[...] = outputs[name]
        if state:
            present = buffers.inputs[ALIVE][..., None] > 0 if ALIVE in buffers.inputs else True
            np.copyto(state[STATE], outputs[NEXT_STATE], where=present)
        buffers.seed[:] = seeds.take(playing + copies, mode="clip")
        ended = envs.step(cut=False)
        returns[playing[counts]] += buffers.reward.reshape(copies, -1).sum(1)[counts]
        lengths[playing[counts]] += 1
        if buffers.last.any():
            metrics += [one for one, counted in zip(ended, counts[buffers.last], strict=True) if counted]
            playing[buffers.last] += copies
            if state:
                state[STATE][buffers.last] = 0
    begun = lengths > 0
    return check_returns(Evaluation(returns[begun], metrics, int(counts.sum()), lengths=lengths[begun].tolist()))
