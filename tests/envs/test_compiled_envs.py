"""A user's compiled environment, and the example of one."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.support import DATA, ROOT, SMALL
from tfrl import seeds
from tfrl.support.importing import import_location
from tfrl.training.logs import read_metric

HEATER = str(ROOT / "examples/compiled_heater.py")


class Walk(tfrl.CompiledEnv):
    """Each `fault` is a mistake that users make."""

    observation_space, action_space, step_limit = spaces.Box(-99, 99, (1,)), spaces.Discrete(2), 4

    def __init__(self, fault=None):
        self.fault, self.step_limit = fault, None if fault == "no_limit" else 4

    def reset(self, seed, batch):
        draws = {
            "stateful": lambda: tf.random.uniform([batch]),
            "numpy": lambda: tf.constant(np.random.rand(batch), tf.float32),
            "one_draw": lambda: seeds.uniform([], seed) + tf.zeros(batch),
            "unbatched": lambda: seeds.uniform([], seed),
        }
        return draws.get(self.fault, lambda: seeds.uniform([batch], seed))()

    def observe(self, state):
        wrong = {"bare": state, "flat": {"observation": state}}
        return wrong.get(self.fault, {"observation": state[:, None]})

    def step(self, state, action, seed):
        reward = tf.cast(action["action"], tf.float32)
        if self.fault == "python_if" and reward > 0:
            return None
        changes = {
            "python": lambda: tf.ensure_shape(tf.numpy_function(abs, [state], tf.float32), state.shape),
            "no_xla": lambda: tf.strings.to_number(tf.strings.as_string(state)),
            "drifts": lambda: tf.cast(state, tf.float64),
            "mixes": lambda: state - tf.reduce_mean(state),
            "raises": lambda: {}["mine"],
        }
        state = changes.get(self.fault, lambda: state + reward)()
        return state, action["action"] if self.fault == "int_reward" else reward, reward > 5

    def metrics(self, state):
        return {"steps_right": tf.floor(state), "undefined": state * np.nan}


class Unfinished(tfrl.CompiledEnv):
    def reset(self, seed, batch):
        return tf.zeros(batch)


@pytest.mark.parametrize("backend", ["compiled", "host"])
def test_a_compiled_environment_learns_and_its_metrics_become_curves(backend):
    run = tfrl.fit("ppo", Walk, steps=2560, learning_rate=0.01, backend=backend, **SMALL)
    assert run.mean_return == 4 and run.result["metrics"] == {"steps_right": 4}
    np.testing.assert_equal(read_metric(run.path, "steps_right"), read_metric(run.path, "rew"))


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (None, 0, "Driver: compiled\nProblems: none"),
        ("no_limit", 2, "step_limit is None"),
        ("stateful", 2, "Use tfrl.seeds"),
        ("unbatched", 2, "with the batch first"),
        ("bare", 2, "must return a dict of observation float32[1]"),
        ("flat", 2, "as float32[batch], and it must be float32[batch, 1]"),
        ("python_if", 2, "test_compiled_envs.py, line"),
        ("python", 2, "calls Python"),
        ("no_xla", 2, "XLA cannot compile Walk"),
        ("drifts", 2, "but step() gives float64[batch]"),
        ("int_reward", 2, "reward as int64[batch]"),
        ("raises", 1, "KeyError: 'mine'"),
        ("numpy", 2, "drawn once and then frozen"),
        ("one_draw", 2, "the same random numbers"),
        ("mixes", 2, "depends on the others in its batch"),
    ],
)
def test_check_names_a_compiled_environments_mistakes(fault, status, message, cli):
    finished = cli("check", f"{__name__}:Walk", "--env-arg", f"fault={fault or 'null'}", "--steps", 20)
    assert finished.status == status and message in finished.out + finished.err


def test_missing_methods_are_named(cli):
    assert "does not define observe, step" in cli("train", "--env", f"{__name__}:Unfinished").err


def test_the_example_heater_passes_its_check(cli):
    report = cli("check", f"{HEATER}:Heater", "--steps", 300, "--json").json
    assert report["compiled"] and report["deterministic"] and report["problems"] == []


@pytest.mark.skipif(not (DATA.parent / "heater.py").exists(), reason="the Python plant is not beside TFRL_DATA")
@pytest.mark.parametrize("seed", [1, 2])
def test_the_example_heater_is_the_python_plant(seed):
    plant, heater = import_location(str(DATA.parent / "heater.py")).Plant(), import_location(HEATER).Heater()
    plant.reset(seed=seed)
    drawn = {"kilograms": plant.mass, "efficiency": plant.eff, "inlet": plant.inlet, "lag_seconds": plant.lag}
    drawn |= {"first_flow": plant.flows[0], "second_flow": plant.flows[1], "flow_changes": plant.t_flow}
    drawn |= {"first_target": plant.sps[0], "second_target": plant.sps[1], "target_changes": plant.t_sp}
    drawn |= {"delay": len(plant.pipe), "outlet": plant.T, "element_watts": plant.q, "commands": [plant.u] * 5}
    state = heater.reset(seeds.root(0, 0), 1) | {name: tf.constant([one], tf.float32) for name, one in drawn.items()}
    for step, watts in enumerate(np.random.default_rng(seed).uniform(0, 12_000, (200, 1)).astype(np.float32), 1):
        expected, expected_reward, *_, info = plant.step(watts)
        state, reward, _ = heater.step(state, {"action": watts[None]}, seeds.root(0, 0))
        seen = heater.observe(state | {"noise": tf.constant(plant.noise[step, None], tf.float32)})["observation"]
        np.testing.assert_allclose(seen[0], expected, rtol=1e-5)
        assert float(reward[0]) == pytest.approx(expected_reward, abs=1e-3)
    assert {name: float(one[0]) for name, one in heater.metrics(state).items()} == pytest.approx(info["metrics"], 1e-3)
