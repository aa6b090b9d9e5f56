"""Copies of an environment in worker processes and in vector environments."""

import os
from contextlib import closing
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.python_envs import Counter, Masked
from tests.support import SMALL
from tfrl.envs.adapters.vector import VectorBatch
from tfrl.envs.batch import NO_SEED
from tfrl.envs.checking import try_out
from tfrl.envs.random_play import choose_at_random
from tfrl.envs.source import EnvSource
from tfrl.envs.stepping.choosing import make_batch
from tfrl.envs.stepping.local import LocalBatch
from tfrl.envs.stepping.workers import WorkerBatch

slow = pytest.mark.slow


def story(batch, spec, steps=12):
    """What the batch shows after each step."""
    with closing(batch):
        buffers, rng, told = batch.buffers, np.random.default_rng(0), []
        buffers.seed[:] = np.arange(len(buffers.seed))
        batch.reset()
        buffers.seed[:] = NO_SEED
        for _ in range(steps):
            choose_at_random(spec, buffers, rng)
            batch.step(cut=False)
            told.append(tf.nest.map_structure(np.copy, buffers))
        return told


def test_workers_tell_the_same_story_as_one_process():
    source = EnvSource("tests.python_envs:Relay", {})
    np.testing.assert_equal(*(story(make_batch(source, 5, 1, workers), source.spec) for workers in (0, 2)))


def test_workers_are_chosen_for_a_slow_simulator_in_a_long_run():
    def kind(pause, steps):
        with closing(make_batch(EnvSource("tests.python_envs:Moody", {"pause": pause}), 2, steps, None)) as batch:
            return type(batch)

    assert [kind(0.002, 10**6), kind(0.002, 100), kind(0, 10**6)] == [WorkerBatch, LocalBatch, LocalBatch]


@pytest.mark.parametrize(
    ("in_worker", "message"),
    [("dies", "died, with status -9"), ("raises", "as shown above"), ("hangs", "not answered")],
)
def test_a_failing_worker_is_an_error_and_not_a_hang(in_worker, message, capfd, monkeypatch):
    source = EnvSource("tests.python_envs:Moody", {"in_worker": in_worker, "trainer": os.getpid()})
    batch = make_batch(source, 2, 1, 1)
    monkeypatch.setenv("TFRL_ENV_TIMEOUT", "0.5")
    with pytest.raises(tfrl.TrainingError, match=message):
        story(batch, source.spec)
    assert ("ZeroDivisionError" in capfd.readouterr().err) == (in_worker == "raises")


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
@pytest.mark.parametrize("wrapped", [False, True])
def test_no_vector_transition_runs_from_a_last_observation_to_a_first(mode, wrapped):
    def make(num_envs):
        makers = [lambda: Counter(3), lambda: Counter(5, terminates=False)]
        if not wrapped:
            return gym.vector.SyncVectorEnv(makers[:num_envs], autoreset_mode=mode)
        copying = [lambda make=make: gym.wrappers.TransformObservation(make(), np.copy, None) for make in makers]
        return gym.vector.VectorWrapper(gym.vector.SyncVectorEnv(copying[:num_envs], autoreset_mode=mode))

    source = EnvSource(make, {})
    batch = make_batch(source, 2, 1, None)
    assert isinstance(batch, VectorBatch)
    plain = LocalBatch([EnvSource(Counter, arguments).make() for arguments in ({}, {"length": 5, "terminates": False})])
    np.testing.assert_equal(story(batch, source.spec), story(plain, source.spec))


def test_a_vector_environment_keeps_its_copies_mask_method_and_wrappers():
    def one():
        return gym.wrappers.TransformObservation(Masked("method"), np.negative, None)

    source = EnvSource(lambda num_envs: gym.vector.SyncVectorEnv([one] * num_envs), {})
    assert source.wrappers == ("TransformObservation",)
    told = story(make_batch(source, 3, 1, None), source.spec)  # an illegal action would raise
    assert all((step.inputs["action_mask"].sum(-1) == 2).all() for step in told)


def test_a_vector_environment_that_resets_everything_is_refused():
    source = EnvSource(lambda num_envs: gym.make_vec("CartPole-v1", num_envs), {})
    with pytest.raises(tfrl.InputError, match="reset every copy"):
        story(make_batch(source, 4, 1, None), source.spec, 100)
    assert "reset every copy" in try_out(source, 200).errors[0]


@pytest.mark.parametrize("name", ["CartPole-v1", pytest.param("envpool:CartPole-v1", marks=slow)])
def test_native_cartpoles_move_as_gymnasiums_single_one(name):
    if name.startswith("envpool"):
        pytest.importorskip("envpool")
    source, single = EnvSource(name, {}), gym.make("CartPole-v1").unwrapped
    batch = make_batch(source, 3, 1, None)
    assert isinstance(batch, VectorBatch)
    told = story(batch, source.spec, 80)
    assert sum(one.last.sum() for one in told) > 4
    for before, after in pairwise(told):
        assert (np.abs(after.inputs["observation"][after.last]) <= 0.05).all()
        for row in range(3):
            single.state, single.steps_beyond_terminated = before.inputs["observation"][row], None
            observation, reward, terminated, *_ = single.step(after.action["action"][row])
            np.testing.assert_allclose(after.next_inputs["observation"][row], observation, atol=1e-5)
            assert (after.reward[row], after.terminated[row]) == (reward, terminated)


def test_gymnasiums_vector_wrappers_run():
    def make(num_envs):
        poles = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", num_envs, "sync"))
        return gym.wrappers.vector.NormalizeReward(gym.wrappers.vector.ClipReward(poles, 0, 1))

    assert tfrl.fit("ppo", make, steps=256, **SMALL).result["env_steps"] == 256
