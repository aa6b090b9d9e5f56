"""`vary` and `limits`, on both kinds of environment."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support import SMALL, interrupted
from tfrl.config.resolution import Choices, resolve
from tfrl.config.settings import MISMATCH
from tfrl.envs.batch import NO_SEED
from tfrl.envs.conditions.limits import Limits, upper_bound
from tfrl.envs.conditions.mismatch import Mismatch
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource
from tfrl.envs.stepping.choosing import make_batch
from tfrl.envs.stepping.local import LocalBatch
from tfrl.experiments.planning import Request, make_plan
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import box
from tfrl.testing.contract import differing, final_arrays
from tfrl.training.logs import read_metric

STEPS = 8


class Echo(gym.Env):
    """Shows the action that it got, and its own argument."""

    observation_space, action_space = spaces.Box(-100, 100, (2,)), spaces.Box(10, 30, (1,))
    observation_names, units, safe_action = ("got", "mass"), {"double": "K"}, 10

    def __init__(self, mass=1.0):
        self.mass = mass

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return [0, self.mass], {}

    def step(self, action):
        self.time += 1
        return [action[0], self.mass], 0.0, False, self.time == STEPS, {"double": 2 * action[0]}


class CompiledEcho(tfrl.CompiledEnv):
    observation_space, action_space, step_limit = Echo.observation_space, Echo.action_space, STEPS
    observation_names, units, safe_action = Echo.observation_names, Echo.units, 10

    def __init__(self, mass=1.0):
        self.mass = mass

    def reset(self, seed, batch):
        return tf.zeros([batch])

    def observe(self, state):
        return {"observation": tf.stack([state, self.mass + 0 * state], 1)}

    def step(self, state, action, seed):
        return action["action"][:, 0], -tf.abs(state - 25), tf.zeros_like(state, tf.bool)

    def info(self, state):
        return {"double": 2 * state}


def played(env, episodes, commands, **settings):
    """[episodes, steps, readings], and each episode's metrics."""
    plant, readings, metrics = under_conditions(EnvSource(env, {}), settings).make(), [], []
    for seed in range(episodes):
        plant.reset(seed)
        outcomes = [plant.step({"action": np.float32([command])}) for command in commands]
        readings.append([np.array(outcome.inputs["observation"]) for outcome in outcomes])
        metrics.append(outcomes[-1].metrics)
    return np.array(readings), metrics


@pytest.mark.parametrize("env", [Echo, CompiledEcho])
def test_fixed_changes_have_their_worked_effect_and_limits_see_the_true_plant(env):
    vary = {"gain": 2, "delay": 2, "bias": {"got": [1, 1]}, "args": {"mass": 3.0}}
    limits = {"got": [None, 29], "double": [25, 61]}
    readings, (metrics,) = played(env, 1, [21, 22, 23, 27, 16, 20, 20, 20], vary=vary, limits=limits)
    assert readings[0].T.tolist() == [[23, 23, 23, 25, 27, 31, 13, 21], [3] * STEPS]  # about the middle, and clipped
    assert metrics == {"passed_limit": 1, "highest_got": 30, "lowest_double": 24, "highest_double": 60}


@pytest.mark.parametrize("env", [Echo, CompiledEcho])
def test_ranges_are_drawn_for_each_episode_and_a_seed_repeats_them(env):
    vary = {"gain": [0.5, 1.5], "delay": [0, 2], "noise": {1: 0.1}, "args": {"mass": [2.0, 4.0]}}
    readings, _ = played(env, 200, [20, *[24] * 7], vary=vary)
    gains, delays, masses = (readings[:, -1, 0] - 20) / 4, (readings[..., 0] == 20).sum(1) - 1, readings[..., 1]
    assert 0.5 <= gains.min() < 0.55 and 1.45 < gains.max() <= 1.5 and np.bincount(delays) == pytest.approx(67, abs=20)
    assert masses.std(1, ddof=1).mean() == pytest.approx(0.1, abs=0.01) and np.ptp(masses.mean(1)) == pytest.approx(
        2, abs=0.2
    )
    np.testing.assert_array_equal(played(env, 2, [20, *[24] * 7], vary=vary)[0], readings[:2])


def test_an_offset_is_a_share_of_the_range_and_a_gain_turns_about_zero_where_that_is_possible():
    offsets = played(CompiledEcho, 100, [20] * STEPS, vary={"offset": 0.1})[0][..., 0] - 20
    assert 1.8 < np.abs(offsets).max() <= 2 and 0.1 < (offsets[:, 0] != 0).mean() < 0.5 and offsets[:, -1].all()
    from_zero = type("FromZero", (Echo,), {"action_space": spaces.Box(0, 30, (1,))})
    assert played(from_zero, 1, [10], vary={"gain": 1.5})[0][0, 0, 0] == 15


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"vary": {"gian": 1}}, "Did you mean 'gain'"),
        ({"vary": {"gain": [1.3, 0.7]}}, "lowest, highest"),
        ({"vary": {"delay": 0.5}}, "whole steps"),
        ({"vary": {"offset": 15}}, "share of the action's range"),
        ({"vary": {"noise": 0.3}}, "what it is for"),
        ({"vary": {"bias": {"gott": 1}}}, "got, mass"),
        ({"vary": {"args": {"mas": [1, 2]}}}, "Did you mean 'mass'"),
        ({"limits": {"kelvin": [None, 330]}}, "info has double"),
        ({"limits": {"got": [5, 1]}}, "lowest, highest"),
        ({"limits": {"got": 330}}, "limits cannot be"),
    ],
)
def test_a_mistake_is_refused_before_training(settings, message):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.fit("ppo", Echo, **settings)


def test_the_rate_of_rare_violations_is_estimated_from_near_misses():
    limits = Limits({"x": [None, 2.326]}, 0.01, EnvSource(Echo, {}).spec, ["x"])  # 1% of a normal distribution
    samples = np.random.default_rng(0).normal(size=(300, 100))
    rates = [limits.estimated_rate([{"highest_x": x, "passed_limit": 0} for x in sample]) for sample in samples]
    assert np.mean(rates) == pytest.approx(0.01, abs=0.004) and np.std(rates) < (samples > 2.326).mean(1).std()
    assert upper_bound(0, 200) == pytest.approx(1 - 0.05 ** (1 / 200)) and upper_bound(5, 5) == 1


def test_a_compiled_plant_measures_a_rare_violation_on_enough_episodes_to_see_it(monkeypatch):
    counts, estimate = [], Limits.estimated_rate
    monkeypatch.setattr(Limits, "estimated_rate", lambda self, seen: counts.append(len(seen)) or estimate(self, seen))
    tfrl.fit("ppo", CompiledEcho, out="run", steps=10_000 * STEPS, limits={"double": [None, 45]})
    assert sum(count * 0.01 >= 5 for count in counts) >= 20


def test_a_varied_and_limited_run_resumes_exactly():
    vary = {"gain": [0.7, 1.3], "delay": [0, 2], "offset": 0.1, "noise": {0: 0.1}, "args": {"mass": [1.0, 2.0]}}
    settings = SMALL | {"steps": 2048, "vary": vary, "limits": {"double": [None, 45]}, "limit_rate": 0.2}
    whole = tfrl.fit("ppo", CompiledEcho, out="whole", **settings)
    assert len(set(read_metric(whole.path, "penalty_weight")[1])) > 1 and whole.result["varied"]["std_return"] > 0
    interrupted(lambda: tfrl.fit("ppo", CompiledEcho, out="broken", **settings), at_step=1024)
    assert differing(final_arrays(tfrl.load_run("broken").resume().path), final_arrays("whole")) == []


class Press(gym.Env):
    """Pays for force. The part bears the force and a load that nobody sees, from 0 to 0.2."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return [0.5], {}

    def step(self, action):
        return [0.5], 1000 * float(action[0]), False, True, {"strain": action[0] + self.np_random.uniform(0, 0.2)}


@pytest.mark.optimized
@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", SMALL | {"steps": 24_000, "learning_rate": 0.003, "workers": 1}),
        (
            "sac",
            {
                "steps": 8000,
                "num_envs": 4,
                "hidden": [32],
                "batch_size": 64,
                "updates_per_step": 0.5,
                "learning_rate": 0.003,
            },
        ),
    ],
)
def test_the_penalty_is_found_and_is_not_timid(algo, settings):
    """The best force at a rate of 0.2 is 0.64, and without the limit it is 1."""
    run = tfrl.fit(algo, f"{__name__}:Press", limits={"strain": [None, 0.8]}, limit_rate=0.2, gamma=0, **settings)
    assert run.result["limits"]["met"] and 570 < run.mean_return < 645


def test_a_limit_that_cannot_be_met_is_reported_and_not_published(cli, capfd):
    run = tfrl.fit("ppo", Press, limits={"strain": [None, 0.1]}, out="run", **SMALL | {"steps": 256})
    assert "256 of 256 episodes broke a limit (strain at most 0.1)" in capfd.readouterr().err
    with pytest.raises(tfrl.VerificationError, match="--force limits"):
        run.export("model", formats=["onnx"], force=True)
    assert "passed in 256 of 256" in cli("inspect", run.export("model", formats=["onnx"], force="limits")).out


def test_a_variation_is_added_to_the_presets_and_only_null_takes_one_away():
    def resolved(vary):
        return resolve(Choices(algo="ppo", settings={"vary": vary}), "control").settings.vary

    assert resolved({"noise": {0: 0.1}, "delay": None}) == MISMATCH | {"noise": {0: 0.1}, "delay": None}
    assert resolved(None) is None


@pytest.mark.parametrize(("vary", "biased"), [({}, {"kelvin"}), ({"vary": {"bias": None}}, set())])
def test_the_preset_biases_only_the_readings_that_no_loop_steers(vary, biased):
    request = Request(env="examples.reactor:Reactor", preset="control", settings={"track": [[0, 2]]} | vary)
    bias = make_plan(request).config.settings.vary["bias"] or {}
    assert set(bias) == biased and all(0.5 < amount < 2 for amount in bias.values())


@pytest.mark.parametrize("sensors", [{}, {"noise": {0: 0.3}, "bias": {1: 1.0}}])
def test_copies_that_are_varied_together_play_as_each_would_alone(sensors):
    vary = {"gain": [0.7, 1.3], "delay": [0, 3], "offset": 0.15} | sensors
    source = under_conditions(EnvSource("benchmarks.plants:Oven", {}), {"vary": vary, "limits": {0: [None, 200]}})
    together, alone = make_batch(source, 3, 0, 0), LocalBatch([source.make() for _ in range(3)])
    assert not isinstance(together, LocalBatch)
    rng = np.random.default_rng(0)
    for batch in (together, alone):
        batch.buffers.seed[:] = [1, 2, 3]
        batch.reset()
        batch.buffers.seed[:] = NO_SEED
    for step in range(250):
        together.buffers.action["action"][:] = alone.buffers.action["action"][:] = rng.random((3, 1))
        assert len(together.step(cut=step == 30)) == len(alone.step(cut=step == 30))
        for field in ("inputs", "next_inputs"):
            for name, values in getattr(alone.buffers, field).items():
                np.testing.assert_allclose(getattr(together.buffers, field)[name], values, rtol=1e-5)


def test_each_delay_may_have_its_own_share_of_the_episodes():
    spec, rng = EnvSpec(box(0, 1, (1,)), box(0, 1, (1,))), np.random.default_rng(0)
    mismatch = Mismatch({"delay": {0: 0.7, "1": 0.2, 4: 0.1}}, spec, 10, {})
    delays = [int(mismatch.draw_from(rng)["delay"]) for _ in range(4000)]
    np.testing.assert_allclose(np.bincount(delays) / 4000, [0.7, 0.2, 0, 0, 0.1], atol=0.02)
    with pytest.raises(tfrl.InputError, match="its share of the episodes"):
        Mismatch({"delay": {0: 0.7, 1: 0.1}}, spec, 10, {})
