"""PPO's bonus for unfamiliar observations, and when it is on."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl.experiments.planning import Request, make_plan
from tfrl.learning.novelty import Novelty


def test_what_is_far_from_all_that_was_remembered_gets_the_largest_bonus():
    novelty = Novelty(2)
    novelty.remember(tf.fill([32, 4, 2], 3.0))
    bonus = novelty.bonus(tf.constant([[3.0, 3.0], [3.0, 4.0], [-3.0, 3.0]])).numpy()
    assert bonus[0] < bonus[1] < bonus[2]
    np.testing.assert_allclose([bonus.mean(), bonus.std()], [0, 1], atol=1e-5)


@pytest.mark.parametrize(
    ("env", "is_on"),
    [
        ("MountainCarContinuous-v0", True),
        ("MountainCar-v0", True),
        ("CartPole-v1", False),  # its reward is constant too, but its episodes end
        ("Pendulum-v1", False),
        *((f"{task}-v5", False) for task in ("HalfCheetah", "Walker2d", "Hopper", "Ant")),
    ],
)
def test_it_is_on_only_where_random_actions_find_no_reward(env, is_on):
    assert bool(make_plan(Request(env=env, preset="default")).config.settings.novelty_weight) == is_on


@pytest.mark.optimized
def test_the_defaults_find_the_flag_and_do_not_without_the_bonus():
    options = {"preset": "default", "steps": 200_000, "seed": 4, "eval_episodes": 8}
    assert tfrl.fit("ppo", "MountainCarContinuous-v0", **options).mean_return > 85
    assert tfrl.fit("ppo", "MountainCarContinuous-v0", novelty_weight=0, **options).mean_return < 1
