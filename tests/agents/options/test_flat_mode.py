"""The mode in which options only explore, and a flat learner learns from every step."""

import json
import math

import numpy as np
import pytest
import tensorflow as tf
from matplotlib.image import imread

from benchmarks import exploration
from tests.agents.options.test_corrections import CELLS, SEED, WALK, build, configured, explored, remembered
from tests.support import WITH_C
from tfrl import InputError
from tfrl.agents.options import storage
from tfrl.agents.options.transfer import take_options
from tfrl.config.resolution import checked_choices, resolve
from tfrl.experiments.search import space_for
from tfrl.tensors import seeds
from tfrl.training.checkpoints import snapshot

FLAT = {"mode": "flat", "num_options": 5}


@pytest.mark.parametrize(
    "form", [{"f_func": "fourier", "f_order": 11}, {"f_func": "nn", "f_hidden": (64, 64), "f_steps": 4000}], ids=str
)
def test_the_functions_are_the_slowest_modes_in_order(form):
    (functions,) = WALK.functions({"mode": "flat", "num_options": 7, "f_batch_size": 256} | form, [1])
    quotients = [WALK.judge(f)[1] * WALK.eigenvalues[1] for f in functions]
    np.testing.assert_allclose(quotients, WALK.eigenvalues[1:4], rtol=0.25)
    np.testing.assert_allclose(np.corrcoef(functions), np.eye(3), atol=0.05)


def test_a_discovery_replaces_every_option_but_the_frozen_ones(tmp_path):
    first = explored(mode="flat", num_options=3)
    storage.write(tmp_path / "o.npz", take_options(first.policy, first.options))
    agent = build(**FLAT, load_options=str(tmp_path / "o.npz"), freeze_options=True)
    agent.prepare()
    agent.memory.steps.append(first.memory.steps.contents())
    for discovery in (2, 3):
        agent.pause(SEED)
        assert agent.slots.rules["discovery"].numpy().tolist() == [1, 1, discovery, discovery]
        assert agent.next_pause(10**6) > 10**6


def slots_taken(agent, steps=300):
    """The slot and its age at each step, with every cell standing still: [steps, cells]."""
    explore, state, taken = tf.function(agent.explore), tf.zeros([104, agent.state_size]), []
    for step in range(steps):
        _, state, extras = explore(CELLS, state, seeds.fold(SEED, step), tf.constant(False))
        taken.append([extras["option"], extras["age"], extras["action"]])
    return np.transpose(taken, [1, 0, 2])


def test_options_start_and_stop_with_their_chances():
    option, age, _ = slots_taken(explored(**FLAT, epsilon=0.2, exploration_fraction=0, mean_duration=5))
    started = option[age == 1]
    np.testing.assert_allclose(np.bincount(started.astype(int)) / len(started), [0.82, *[0.045] * 4], atol=0.01)
    assert (option > 0).sum() / (started > 0).sum() == pytest.approx(5, rel=0.06)


def test_the_rival_repeats_its_random_actions():
    def repeats(kind):
        action = slots_taken(build(mode="flat", num_options=1, exploration=kind), 50)[2]
        return np.mean(action[1:] == action[:-1])

    assert repeats("epsilon") == pytest.approx(0.25, abs=0.03) and repeats("ez") > 0.6
    with pytest.raises(InputError, match="num_options=1"):
        configured(mode="flat", exploration="ez")


@pytest.mark.parametrize(
    ("terminated", "reward", "discount", "reached"),
    [
        (0, [1 + 2 / 2 + 8 / 4, 2 + 8 / 2 + 16 / 4, 8 + 16 / 2, 16], [1 / 8, 1 / 8, 1 / 4, 1 / 2], [3, 4, 4, 4]),
        (1, [1 + 2 / 2, 2, 8 + 16 / 2, 16], [0, 0, 1 / 4, 1 / 2], None),
    ],
)
def test_rewards_are_summed_up_to_an_ending_or_the_newest_step(terminated, reward, discount, reached):
    ending = [0, terminated, 0, 0]
    batch = remembered([0] * 4, [1] * 4, [1, 2, 8, 16], ending, ending, [0] * 4).followed(np.arange(4), 3)
    assert (batch["step"]["reward"].numpy().tolist(), batch["step"]["discount"].numpy().tolist()) == (reward, discount)
    assert reached is None or batch["next_inputs"]["observation"].numpy()[:, 0].tolist() == reached


def test_rewards_are_summed_within_one_copys_episode():
    memory = build(**FLAT, num_envs=2, gamma=0.5).memory
    before, after = ({"observation": np.float32([[x, 0] for x in xs])} for xs in ([0, 5, 1, 0], [1, 6, 2, 1]))
    step = {"action": np.zeros(4, np.int64), "reward": np.float32([1, 2, 4, 8]), "terminated": np.zeros(4, bool)}
    memory.steps.append({"inputs": before, "next_inputs": after, "step": step})  # the second copy was reset
    assert memory.followed(np.arange(2), 2)["step"]["reward"].numpy().tolist() == [1 + 4 / 2, 2]


def test_only_mode_chooses_the_hierarchy_which_has_its_own_preset():
    def settings(**given):
        return resolve(checked_choices({"algo": "options", "settings": given})).settings

    assert settings().is_flat and settings(mode="hierarchy").option_gamma == 0.99
    with pytest.raises(InputError, match="mode=hierarchy"):
        settings(term_dist=0.02)
    assert "term_dist" in space_for(settings(mode="hierarchy"), {}, ()).keys() - space_for(settings(), {}, ()).keys()
    with pytest.raises(InputError, match="no effect"):
        space_for(settings(), {"term_dist": "0.1..0.2"}, ())


def test_searching_a_setting_of_the_hierarchy_does_not_choose_it(cli):
    brief = ["--steps", "32", "--trials", "1", "--set", "pictures=false", "--out", "study"]
    refused = cli("tune", "--algo", "options", "--search", "term_dist=0.1..0.2", *brief)
    assert refused.status == 2 and "mode=hierarchy" in refused.err


@pytest.mark.optimized
def test_options_solve_nine_rooms_and_the_export_is_the_flat_learner_alone(tmp_path):
    run, first_reward = exploration.nine_rooms_run("options", 5, tmp_path / "run", pictures=True)
    assert first_reward < math.inf and run.mean_return == 1
    assert all(imread(run.path / name).std() > 0.1 for name in ("options.png", "coverage.png"))
    version = run.export("model", formats=WITH_C, episodes=2)
    assert [part["name"] for part in json.loads((version / "manifest.json").read_text())["state"]] == ["option", "age"]
    assert (version / "model.onnx").stat().st_size < snapshot({"o": run.agent.hierarchy.options})["o/values"].nbytes


def test_without_options_the_same_learner_does_not(tmp_path):
    run, first_reward = exploration.nine_rooms_run("epsilon-greedy", 5, tmp_path / "run")
    assert first_reward == math.inf and run.mean_return == 0
