"""A seeded test of what a file does through any sequence of failed readings and damaged states."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.runtime.manifest import contract_of
from tfrl.specs import ranges
from tfrl.specs.contract import NEXT_STATE, STATE, VALID, PolicyFunction
from tfrl.specs.env import MASK
from tfrl.specs.spaces import Arrays, copied, row_count

_STEPS = 40


def check_failures(file: PolicyFunction, manifest: Mapping[str, Any], real: Arrays, seed: int = 0) -> None:
    """Each row of `real` inputs is a stream of its own. The policy has one action array, and a Box among its inputs."""
    contract, rng, rows = contract_of(manifest), np.random.default_rng(seed), row_count(real)
    shape = (rows, *contract.spec.team_shape)
    valid_range = ranges.from_json(contract.spec, manifest["valid_range"])
    sensors = [name for name in valid_range if real[name].dtype == np.float32]
    safe = manifest["safe_action"]
    if (leaf := contract.spec.action_leaves["action"]).discrete:
        first = int(leaf.low.min())
        is_legal = real[MASK] != 0 if MASK in real else np.ones((*shape, *contract.spec.choices), bool)
        named = int(first if safe[0] is None else safe[0]) - first
        safe = first + np.where(is_legal[..., named], named, is_legal.argmax(-1))[..., None]
    state, last, failed_for = np.zeros_like(real.get(STATE, 0)), np.zeros((*shape, 1)), np.full(shape, np.inf)
    has_failed = np.zeros(shape, bool)

    for _ in range(_STEPS):
        inputs = copied(real) | ({STATE: state} if contract.state_size else {})
        has_failed ^= rng.random(shape) < 0.25  # so failures last, and so do recoveries
        for row, *agent in np.argwhere(has_failed):
            name = sensors[rng.integers(len(sensors))]
            readings = inputs[name].reshape(*shape, -1)[row, *agent]
            at = rng.integers(len(readings))
            low, high = valid_range[name].reshape(2, *shape[1:], -1)[..., at].T[*agent]
            readings[at] = rng.choice([np.nan, np.inf, -np.inf, low - abs(low) - 1, high + abs(high) + 1])
        is_damaged = (rng.random(shape) < 0.1) & bool(contract.state_size)
        for place in np.argwhere(is_damaged):
            state[*place, rng.integers(contract.state_size)] = rng.choice([np.nan, np.inf, -np.inf])

        outputs = file(inputs)
        action, is_valid = outputs["action"].reshape(*shape, -1), ~(has_failed | is_damaged)
        np.testing.assert_array_equal(outputs[VALID] != 0, is_valid, "good readings must bring the policy back")
        failed_for = np.where(is_valid, 0, np.where(is_damaged, np.inf, failed_for + 1))
        wanted = np.where((failed_for <= manifest["hold_steps"])[..., None], last, safe)
        np.testing.assert_allclose(action[~is_valid], np.broadcast_to(wanted, action.shape)[~is_valid], rtol=1e-6)
        state, last = np.array(outputs.get(NEXT_STATE, 0)), action
