import numpy as np
import pytest
import tensorflow as tf
from mpe2 import simple_spread_v4
from pettingzoo.test import parallel_api_test

import tfrl
from tests.support import ALL_FORMATS
from tfrl import InputError
from tfrl.envs import parallel_env
from tfrl.envs.source import EnvSource
from tfrl.experiments.comparing import Asked
from tfrl.experiments.scoring import score_baseline


@pytest.mark.parametrize("arguments", [{}, {"N": 5, "local_ratio": 0.2, "max_cycles": 40}])
def test_spread_follows_mpe2_step_for_step(arguments):
    original, twin = simple_spread_v4.parallel_env(**arguments), parallel_env("tfrl/Spread-v0", **arguments)
    rng, collisions = np.random.default_rng(0), 0
    for episode in range(6):
        original.reset(seed=episode)
        twin.reset(seed=episode)
        world = original.unwrapped.world
        for name, entities in (("place", world.agents), ("landmarks", world.landmarks)):
            twin._host.state |= {name: tf.constant(np.array([[one.state.p_pos for one in entities]]))}
        while original.agents:
            actions = {agent: int(rng.integers(5)) for agent in original.agents}
            theirs, ours = original.step(actions), twin.step(actions)
            for part in range(4):
                np.testing.assert_allclose(
                    *([side[part][agent] for agent in actions] for side in (ours, theirs)), atol=1e-5
                )
            np.testing.assert_allclose(twin.state(), original.state(), atol=1e-5)
            collisions += len(set(theirs[1].values())) > 1
        assert not twin.agents
    assert collisions


@pytest.mark.parametrize("env_id", ["tfrl/Spread-v0", "tfrl/TwoStep-v0"])
def test_pettingzoo_accepts_it(env_id):
    env = parallel_env(env_id)
    parallel_api_test(env, 60)
    assert env.state_space.contains(env.state())


def test_spreads_picture_follows_the_state():
    env = parallel_env("tfrl/Spread-v0", render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    for _ in range(3):
        env.step(dict.fromkeys(env.agents, 1))
    assert (before != env.render()).any()


def test_an_aec_environment_is_converted_or_refused():
    converted, parallel = (EnvSource(make, {}).make() for make in (simple_spread_v4.env, simple_spread_v4.parallel_env))
    assert converted.spec == parallel.spec and converted.spec.global_state_size == 54
    steps = [(env.reset(1), env.step({"action": np.array([1, 2, 3])}))[1] for env in (converted, parallel)]
    np.testing.assert_equal(*steps)

    def in_turns():
        env = simple_spread_v4.raw_env()
        env.metadata = {"is_parallelizable": False}
        return env

    with pytest.raises(InputError, match="take turns"):
        EnvSource(in_turns, {})


@pytest.mark.slow
def test_smax_has_its_sizes_its_masks_and_a_win_rate():
    env = parallel_env("tfrl/SMAX-v0")
    assert (env.observation_space("ally_0").shape, env.state_space.shape) == ((75,), (72,))
    wins = []
    for episode in range(20):
        (_, infos), total = env.reset(seed=episode), 0
        assert infos["ally_0"]["action_mask"].tolist() == [1] * 5 + [0] * 3
        while env.agents:  # walk east, and all shoot the first enemy in range
            targets = {name: np.flatnonzero(info["action_mask"][5:]) for name, info in infos.items()}
            _, rewards, ended, _, infos = env.step(
                {name: 5 + one[0] if len(one) else 1 for name, one in targets.items()}
            )
            total += sum(rewards.values())
        wins.append(infos["ally_0"]["metrics"]["win_rate"])
        assert all(ended.values()) and (total == pytest.approx(2) if wins[-1] else 0 < total < 1.01)
    assert 0 < np.mean(wins) < 1
    with pytest.raises(InputError, match="Did you mean '2s3z'"):
        parallel_env("tfrl/SMAX-v0", map="2s3")


@pytest.mark.slow
def test_smax_trains_and_exports():
    run = tfrl.fit("qmix", "tfrl/SMAX-v0", steps=2000, eval_episodes=4, buffer_episodes=100, out="run")
    assert "win_rate" in run.result["metrics"]
    assert (run.export("model", formats=ALL_FORMATS) / "model.tflite").exists()


def test_spreads_rules_cover_the_landmarks_and_the_nearest_are_covered_sooner():
    nearest = score_baseline("tfrl/Spread-v0", {}, Asked(100, 0, ["nearest_free", "own_landmark"]))
    own = nearest["baselines"]["own_landmark"]
    assert max(one["metrics"]["final_distance"] for one in (nearest, own)) < 0.15
    assert own["interval"][0] > 0
