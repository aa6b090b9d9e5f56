"""Analytic policy gradients: the gradient itself, what it learns, and the plants that are refused."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from examples.compiled_plants import Oven
from tests import compiled_plants as plants
from tests import networks
from tfrl.agents.apg.agent import tamed
from tfrl.experiments.assembly import assemble
from tfrl.experiments.planning import Request, make_plan
from tfrl.tensors.calls import compiled

QUICK = {"num_envs": 16, "rollout_steps": 15, "hidden": [16], "eval_episodes": 32}


def test_the_drivers_gradient_is_that_of_the_windows_return_through_the_stages_and_the_delay():
    settings = QUICK | {"track": [0, 1], "vary": {"delay": [0, 2]}, "noise_scale": 0, "gamma": 0.9, "frame_stack": 2}
    plan = make_plan(Request(algo="apg", env=plants.Room, settings=settings))
    staged, driver = assemble(plan.config, plan.source, plan.request.cluster)
    last = staged.agent.actor.dense[-1]
    last.kernel.assign(np.random.default_rng(0).normal(0, 0.1, last.kernel.shape))
    start, number = tf.nest.map_structure(tf.convert_to_tensor, driver._episodes), tf.constant(5, tf.int64)

    @compiled
    def play():
        _, steps, _ = driver._play(start, number)
        gradient, _ = driver._action_gradients(steps.before, steps.rollout.first, steps.rollout.last, number)
        return steps.rollout.reward, steps.rollout.extras["unit_action"], gradient

    def discounted_return(shift):
        last.bias.assign([shift])
        return 0.9 ** np.arange(15) @ play()[0].numpy().astype(np.float64)

    measured = (discounted_return(1e-3) - discounted_return(-1e-3)) / 2e-3
    discounted_return(0.0)
    _, unit, gradient = (one.numpy() for one in play())
    foretold = 0.9 ** np.arange(15) @ (gradient * (1 - unit**2))[..., 0]
    assert np.abs(measured).mean() > 5
    assert np.median(np.abs(foretold - measured)) < 0.005 * np.abs(measured).mean()


def test_one_wild_gradient_counts_for_at_most_ten_usual_ones():
    gradient = tamed(tf.constant([[1e12]] + [[1.0]] * 999)).numpy()
    assert gradient[0, 0] == pytest.approx(10)
    np.testing.assert_allclose(tamed(tf.constant([[2e-6], [-6e-6]])), [[0.5], [-1.5]], rtol=1e-5)
    assert not tamed(tf.zeros([4, 2])).numpy().any()


@pytest.mark.optimized
def test_with_its_defaults_it_beats_the_ovens_tuned_pid_and_exports():
    from benchmarks.plants import OvenPID

    run = tfrl.fit("apg", Oven, preset="control", track=[0, 1], seed=5, out="run")
    scores = run.evaluate(seed=1, baselines=[lambda: OvenPID(0.068, 0.002085, 0.34, 0.2722, 0.5164)])
    (pid,) = scores["baselines"].values()
    assert scores["mean_return"] > pid["mean_return"] > -55
    assert (run.export("model", formats=["onnx"]) / "model.onnx").exists()


def test_a_window_shorter_than_the_delay_is_refused_and_the_cure_works():
    options = QUICK | {"env_args": {"delay": 8}, "steps": 30_000}
    with pytest.raises(tfrl.InputError, match=r"takes 9 steps .* raise rollout_steps to 18"):
        tfrl.fit("apg", plants.Costly, **options | {"rollout_steps": 5})
    assert tfrl.fit("apg", plants.Costly, **options | {"rollout_steps": 18}).mean_return > -45


@pytest.mark.optimized
def test_a_reward_for_staying_alive_turns_the_critic_on_without_which_nothing_is_learned():
    run = tfrl.fit("apg", plants.Pole, steps=300_000, eval_episodes=16, out="with")
    assert run.config.settings.critic and run.mean_return == 1000
    assert tfrl.fit("apg", plants.Pole, steps=300_000, eval_episodes=16, critic=False).mean_return < 50


def test_it_keeps_a_limit_that_the_best_return_would_break():
    options = QUICK | {"steps": 200_000, "limit_rate": 0.1}
    limited = tfrl.fit("apg", plants.Overheating, limits={"celsius": [None, 26]}, **options)
    # The run's own count is of 200 episodes, which cannot tell 8% from 12%.
    assert limited.evaluate(episodes=2000, seed=1)["limits"]["met"] and 20 < limited.mean_return / 30 < 26


def test_it_trains_a_users_network_behind_a_rate_limit_from_a_cloned_controller():
    def rule(observation):
        return [1 + 0.1 * (observation[1] - observation[0])]

    options = QUICK | {"network": networks.small, "network_formats": ["onnx"], "max_action_change": 0.5}
    options |= {"imitate": rule, "imitation_steps": 2000, "imitation_updates": 400, "learning_rate": 0.005}
    run = tfrl.fit("apg", plants.Room, steps=60_000, **options)
    scores = run.evaluate(baselines=[rule])
    assert scores["mean_return"] > scores["baselines"]["rule"]["mean_return"] + 3
    assert run.export("model").is_dir()


def test_copies_that_wait_to_set_off_leave_no_false_episode_in_the_logs():
    plan = make_plan(Request(algo="apg", env=plants.Room, settings=QUICK))
    experience = assemble(plan.config, plan.source, plan.request.cluster)[1].advance(0, 4, 4)
    ends = experience.last.argmax(0)
    assert len(set(ends)) == 16
    for copy, end in enumerate(ends):
        assert np.count_nonzero(experience.reward[: end + 1, copy]) == plants.Room.step_limit


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (plants.Relay, "misses most of what an action does"),
        (plants.Banded, "misses most of what an action does"),
        (plants.RootInTheOtherBranch, "not finite in .* tf.where"),
        (plants.Chaotic, "far steeper"),
        (plants.Looping, "cannot differentiate"),
        ("MountainCarContinuous-v0", "depends on the action alone"),
        ("examples.heater:Heater", "stepped from Python.*tfrl.Plant"),
        ("CartPole-v1", "bounded Box of floats"),
    ],
)
def test_a_plant_without_a_useful_gradient_is_named_before_training(env, cause, tmp_path):
    with pytest.raises(tfrl.InputError, match=f"{cause}.*ppo"):
        tfrl.fit("apg", env, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_gradient_that_training_later_finds_not_finite_stops_it():
    with pytest.raises(tfrl.TrainingError, match=r"not finite .* --algo ppo"):
        tfrl.fit("apg", plants.RootWhenHot, steps=50_000, **QUICK)


def test_the_host_driver_is_refused():
    with pytest.raises(tfrl.InputError, match="Leave --backend out"):
        tfrl.fit("apg", plants.Room, backend="host")


@pytest.mark.parametrize(("plant", "algo"), [("Room", "apg"), ("Relay", "ppo")])
def test_check_recommends_it_only_where_the_gradient_is_useful(plant, algo, cli):
    report = cli("check", f"tests.compiled_plants:{plant}", "--steps", 100, "--json").json
    assert report["recommended"]["algo"] == algo and ("apg" in report["refusals"]) == (algo == "ppo")


def test_a_tank_that_starts_empty_trains_although_its_first_state_has_no_gradient():
    assert tfrl.fit("apg", plants.EmptyTank, steps=30_000, **QUICK).mean_return > -10


def test_a_reward_for_saving_energy_is_not_silent_beside_a_limit():
    for algo in ("apg", "ppo"):
        plan = make_plan(Request(algo=algo, env=plants.Thrifty, settings={"limits": {"celsius": [10, None]}}))
        assert not getattr(plan.config.settings, "novelty_weight", 0)
