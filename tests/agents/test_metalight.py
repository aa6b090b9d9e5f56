"""FRAP++'s symmetries, MetaLight's gradients and rounds, adapting, and one file for every junction."""

import shlex

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfrl
from tests.support import ready_agent, without_stages
from tfrl import InputError
from tfrl.agents.metalight.gradients import global_gradient, individual_gradient, task_losses
from tfrl.agents.metalight.lanes import FrapNetwork
from tfrl.agents.metalight.settings import MetaLightSettings
from tfrl.envs.compiled_host import CompiledHostEnv
from tfrl.envs.stepping.local import LocalBatch
from tfrl.simulators.traffic.env import Traffic
from tfrl.tensors import seeds
from tfrl.training.compiled import CompiledDriver
from tfrl.training.host import HostDriver
from tfrl.training.sampling import SampledPolicy

NETWORK = FrapNetwork()
# Larger than a fresh network's, so that every input matters.
PARAMETERS = tf.constant(np.random.default_rng(0).normal(0, 0.3, 1369))


def junctions(rng, batch, phases=4, lanes=6):
    flags = {"green": (lanes,), "right_turn": (lanes,), "phase_lanes": (phases, lanes)}
    drawn = {name: np.float64(rng.random((*batch, *shape)) < 0.4) for name, shape in flags.items()}
    drawn["phase_lanes"][..., np.arange(phases), rng.integers(lanes, size=phases)] = 1
    return drawn | {"count": np.float64(rng.integers(8, size=(*batch, lanes)))}


def values(junction):
    return NETWORK.q_values(PARAMETERS, tf.nest.map_structure(tf.constant, junction)).numpy()


def minibatch(rng, tasks=3, size=5):
    step = {"action": rng.integers(4, size=(tasks, size)), "target": rng.normal(0, 3, (tasks, size))}
    return tf.nest.map_structure(tf.constant, {"junction": junctions(rng, (tasks, size)), "step": step})


def test_frap_has_1369_parameters_and_all_of_them_matter():
    assert NETWORK.count_params() == 1369
    with tf.GradientTape() as tape:
        tape.watch(PARAMETERS)
        loss = task_losses(NETWORK, PARAMETERS[None], minibatch(np.random.default_rng(0), 1, 32))
    assert np.count_nonzero(tape.gradient(loss, PARAMETERS)) == 1369


def test_the_chosen_phase_alone_has_the_value_it_has_among_all():
    drawn = minibatch(np.random.default_rng(0))
    stack, junction, action = PARAMETERS * [[1], [0.5], [-1]], drawn["junction"], drawn["step"]["action"]
    expected = np.take_along_axis(NETWORK.q_values(stack, junction).numpy(), action.numpy()[..., None], -1)
    np.testing.assert_allclose(NETWORK.q_values(stack, junction, action), expected)


@given(st.integers(0, 2**32), st.integers(2, 6), st.integers(2, 9))
def test_phases_permute_lanes_do_not_matter_and_neither_does_padding(seed, phases, lanes):
    rng = np.random.default_rng(seed)
    junction = junctions(rng, (3,), phases, lanes)
    expected, order = values(junction), rng.permutation(phases)
    np.testing.assert_allclose(
        values(junction | {"phase_lanes": junction["phase_lanes"][:, order]}), expected[:, order]
    )
    order = rng.permutation(lanes)
    np.testing.assert_allclose(values({name: part[..., order] for name, part in junction.items()}), expected)
    larger = junctions(rng, (3,), phases + 2, lanes + 3)  # the padded lanes hold rubbish
    larger["phase_lanes"][:] = 0
    for name, part in junction.items():
        larger[name][tuple(map(slice, part.shape))] = part
    np.testing.assert_allclose(values(larger)[:, :phases], expected)


def test_phases_that_share_only_a_right_turn_are_unrelated():
    junction = {
        "count": np.ones((1, 3)),
        "green": np.zeros((1, 3)),
        "phase_lanes": np.float64([[[1, 1, 0], [0, 1, 1]]]),
    }
    plain, shared, other = (values(junction | {"right_turn": np.eye(4)[[lane], :3]}) for lane in (3, 1, 0))
    assert np.array_equal(plain, other) and not np.allclose(plain, shared)


class Round:
    """Three tasks, each taking three individual steps from a shared start."""

    def __init__(self, clip, order=(0, 1, 2)):
        rng, self.clip = np.random.default_rng(1), clip
        drawn = [minibatch(rng) for _ in range(4)]
        *self.batches, self.query = tf.nest.map_structure(lambda part: tf.gather(part, order), drawn)

    def trail(self, start):
        trail = [tf.tile(start[None], [3, 1])]
        for one in self.batches:
            trail.append(trail[-1] - 0.01 * individual_gradient(NETWORK, trail[-1], one, self.clip)[0])
        return trail

    def loss(self, start):
        return float(tf.reduce_mean(task_losses(NETWORK, self.trail(start)[-1], self.query)))

    def gradient(self, second_order):
        *before, adapted = self.trail(PARAMETERS)

        def step_before(count):
            return before[-1 - int(count)], self.batches[-1 - int(count)], 0.01

        return global_gradient(NETWORK, adapted, self.query, self.clip, 3, step_before if second_order else None)[
            0
        ].numpy()


@pytest.mark.parametrize("clip", [1e9, 0.2])
def test_the_second_order_gradient_matches_finite_differences_and_the_first_order_one_does_not(clip):
    round_, directions = Round(clip), np.random.default_rng(2).normal(0, 1e-8, (4, 1369))
    changes = [(round_.loss(PARAMETERS + step) - round_.loss(PARAMETERS - step)) / 2 for step in directions]
    np.testing.assert_allclose(directions @ round_.gradient(True), changes, rtol=1e-5)
    assert not np.allclose(directions @ round_.gradient(False), changes, rtol=1e-2, atol=0)


@pytest.mark.parametrize("second_order", [False, True])
def test_the_order_of_tasks_does_not_change_the_global_update(second_order):
    np.testing.assert_allclose(
        *(Round(1.0, order).gradient(second_order) for order in ([0, 1, 2], [2, 0, 1])), atol=1e-12
    )


def driven(host=False, **settings):
    env, settings = Traffic(), MetaLightSettings(**{"warmup_steps": 4, "round_steps": 12, "batch_size": 4} | settings)
    agent = ready_agent("metalight", env.spec, settings)
    return agent, HostDriver(
        without_stages(agent), settings, 0, lambda: LocalBatch([CompiledHostEnv(env) for _ in range(settings.num_envs)])
    ) if host else CompiledDriver(without_stages(agent), settings, 0, env)


@pytest.mark.parametrize("host", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_round_shares_tasks_adapts_each_alone_and_moves_the_shared_weights(host):
    sgd = {"global_optimizer": "sgd", "global_schedule": "constant", "global_learning_rate": 1e-4, "global_period": 3}
    agent, driver = driven(host, num_envs=8, envs_per_task=2, learning_rate=0.05, **sgd)
    start = agent.shared.numpy()
    driver.advance(0, 6, 24)
    individual = agent.individual.numpy()
    assert np.array_equal(agent.shared, start) and len(np.unique(individual, axis=0)) == 4
    driver.advance(6, 1, 24)
    # One clipped step from the start, far less than any task had moved.
    assert 0 < np.abs(agent.shared - start).max() < 1.01e-4 < np.abs(individual - start).max(1).min() / 10
    np.testing.assert_array_equal(agent.individual, np.tile(agent.shared, (4, 1)))
    driver.advance(7, 17, 24)
    layouts = agent.replay.contents()["inputs"]["observation_phase_lanes"].numpy().reshape(2, 12, 4, 2, -1)
    assert (layouts == layouts[:, :1, :, :1]).all() and (layouts[0] != layouts[1]).any()
    drawn = agent.sample(tf.constant(12, tf.int64), seeds.root(0, 0))["junction"]["phase_lanes"].numpy()
    assert (drawn.reshape(4, 4, -1) == layouts[1, 0, :, :1]).all()


@pytest.mark.slow
def test_maml_takes_one_step_between_two_episodes_and_one_global_step_after_them():
    agent, driver = driven(adaptation="episode", second_order=True)
    start, seen = agent.shared.numpy(), []
    for done, count in ((0, 11), (11, 1), (12, 11), (23, 1)):
        driver.advance(done, count, 48)
        seen.append((int(agent.pending), np.array_equal(agent.shared, start)))
    assert seen == [(0, True), (1, True), (1, True), (0, False)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("frap")
    return tfrl.fit("frap", env_args={"seconds": 900}, steps=14_400, seed=1, out=out, eval_episodes=8)


@pytest.mark.optimized
def test_frap_beats_fixed_time_and_sotl_on_fresh_demand(trained):
    baselines = [trained.result["baselines"][name]["metrics"]["trip_time"] for name in ("fixed_time", "sotl")]
    assert trained.result["metrics"]["trip_time"] < min(baselines)


@pytest.mark.slow
def test_it_does_not_without_learning(trained):
    ablated = tfrl.fit("frap", env_args={"seconds": 900}, steps=1, seed=1, eval_episodes=8, learning_rate=0)
    assert ablated.result["metrics"]["trip_time"] > trained.result["baselines"]["sotl"]["metrics"]["trip_time"]


def test_one_file_drives_four_phases_and_eight_with_the_runs_actions(trained):
    policy = tfrl.load_policy(trained.export("model", formats=["onnx"]) / "model.onnx")
    for phases, count in (("4a", 4), (8, 8)):
        env, taken = gym.make("tfrl/Traffic-v0", phases=phases, seconds=1800), []
        (seen, _), over = env.reset(seed=3), False
        while not over:
            inputs = {name: part[None] for name, part in trained.spec.to_inputs(seen, seen["action_mask"]).items()}
            taken.append(policy.act(seen))
            assert taken[-1] == trained.policy(inputs)["action"][0]
            seen, _, _, over, _ = env.step(taken[-1])
        assert count / 2 < len(set(taken)) <= count and max(taken) < count


def test_adapt_refuses_lanes_with_a_command_that_trains_on_whatever_the_junctions_size(trained, cli, tmp_path):
    (tmp_path / "counts.csv").write_text("period,approach,movement,vehicles\n7:00-7:05,N,T,40\n7:00-7:05,W,L,20\n")
    refused = cli("adapt", trained.path, "--flow", "counts.csv", "--phases", "NT,WL", "--env-arg", "max_lanes=30")
    _, *cure = shlex.split(refused.err.partition("use: ")[2])
    assert cli(*cure, "--steps", 60, "--set", "learning_rate=0", "--out", "new").status == 0
    run = tfrl.load_run("new")
    assert run.env_source.step_limit == 30  # the counts' span, and not the first run's episode
    assert run.result["before"]["metrics"] == run.result["metrics"]
    np.testing.assert_array_equal(run.agent.shared, trained.agent.shared)


def test_what_cannot_work_is_refused_with_the_reason():
    with pytest.raises(InputError, match="need a junction"):
        tfrl.fit("frap", "CartPole-v1")
    with pytest.raises(InputError, match="multiple of envs_per_task"):
        tfrl.fit("metalight", num_envs=3, envs_per_task=2)


def test_a_sampled_evaluation_plays_the_shared_weights_whatever_its_number_of_rows():
    settings = MetaLightSettings(epsilon=0, final_epsilon=0, value_term=False)
    env = CompiledHostEnv(Traffic())
    agent = ready_agent("metalight", env.spec, settings)
    agent.shared.assign(np.float32(PARAMETERS))
    agent.individual.assign(-np.float32([PARAMETERS] * settings.learners))
    shown, policy = env.reset(0), SampledPolicy(without_stages(agent))
    inputs = {name: np.stack([values] * 4 * settings.learners) for name, values in shown.items()}
    inputs["observation_count"] = np.float32(np.random.default_rng(0).uniform(0, 9, inputs["observation_count"].shape))
    sampled = policy(inputs | {"state": np.zeros((4 * settings.learners, 1), np.float32)})["action"]
    assert sampled.tolist() == agent.policy(inputs)["action"].numpy().tolist()
    assert sampled.tolist() != tf.argmax(agent.values(tf.nest.map_structure(tf.constant, inputs)), -1).numpy().tolist()
