import numpy as np
import pytest
from tf_agents.specs import ArraySpec, BoundedArraySpec

from tests.with_tf_agents import envs
from tfrl import InputError
from tfrl.envs.adapters.from_tf_agents import from_tf_agents
from tfrl.envs.source import EnvSource
from tfrl.specs import spaces


def endings(env, action=None):
    """(terminated, last) at each step of an episode."""
    inputs, flags = env.reset(0), []
    while not (flags and flags[-1][1]):
        outcome = env.step({"action": np.argmax(inputs["action_mask"]) + 1 if action is None else np.float32([action])})
        inputs = outcome.inputs
        flags.append((outcome.terminated, outcome.last))
    return flags


@pytest.mark.parametrize(
    ("factory", "args", "action", "length", "terminated"),
    [
        (envs.Menu, {}, None, 5, True),
        (envs.limited_menu, {}, None, 3, False),
        (envs.limited_menu, {"discount": 0.9}, None, 3, False),
        (envs.limited_menu, {"duration": 5}, None, 5, True),
        (envs.Walk, {}, 1.0, 2, True),
        (envs.Walk, {}, 0.1, 3, False),
    ],
)
def test_the_last_discount_tells_an_end_from_a_time_limit(factory, args, action, length, terminated):
    flags = endings(EnvSource(factory, args).make(), action)
    assert flags == [(False, False)] * (length - 1) + [(terminated, True)]


def test_limits_seeds_and_pictures_pass_through_wrappers():
    env = EnvSource(envs.limited_menu, {}).make()
    assert (env.step_limit, env.wrappers, env.spec.masked) == (3, (), True)
    first, other, again = (env.reset(seed)["observation_noise"].tolist() for seed in (1, 2, 1))
    assert first == again != other
    endings(env)
    assert env.render().tolist() == np.full((2, 2, 3), 3).tolist()


def test_specs_become_spaces():
    specs = {
        "dice": [BoundedArraySpec((2,), np.int32, 1, [6, 8]), ArraySpec((), bool)],
        "picture": BoundedArraySpec((2, 2, 1), np.uint8, 0, 255),
        "score": BoundedArraySpec((), np.int32, 0, 10**6),
    }
    assert from_tf_agents(specs, "observation") == {
        "dice": (spaces.discrete([6, 8], 1, np.int32), spaces.discrete(2, dtype=bool)),
        "picture": spaces.box(0, 255, (2, 2, 1), np.uint8),
        "score": spaces.box(0, 10**6, (), np.int32),
    }


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: EnvSource(envs.two_menus, {}), "batch of 2"),
        (lambda: endings(EnvSource(envs.Menu, {"discount": 0.0}).make()), "discount of 0 within an episode"),
        (lambda: from_tf_agents(ArraySpec((), np.int32), "action"), "without bounds"),
        (lambda: from_tf_agents(ArraySpec((), str), "observation"), "fixed size"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
