"""The options hierarchy from end to end: its spectral functions, its files, its pairings and its export."""

import itertools
import json
import statistics

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from matplotlib.image import imread

import tfrl
from tests.agents.options import rooms
from tests.support import ALL_FORMATS, WITH_C, interrupted
from tfrl import InputError
from tfrl.agents.options import covering, storage
from tfrl.agents.options.views import find_color, montezuma_position
from tfrl.export.formats.table import open_format
from tfrl.runtime.manifest import Manifest
from tfrl.runtime.policy import DeployedPolicy
from tfrl.testing.contract import differing, final_arrays

SEEDS = [1, 2, 3, 4, 5]
BRIEF = {"steps": 600, "buffer_size": 600, "warmup_steps": 64, "option_min_steps": 200, "option_freq": 200}
BRIEF |= {"pretrain_updates": 20, "f_steps": 20, "f_batch_size": 16, "hidden": [8], "eval_episodes": 1}
BRIEF |= {"pictures": False, "batch_size": 4, "preset": "default", "mode": "hierarchy"}


def passes_spectral_test(settings):
    correlation, quotient = map(statistics.median, zip(*rooms.Walk().fit(settings, SEEDS), strict=True))
    return correlation >= 0.95 and quotient <= 1.2


@pytest.mark.parametrize("name", ["fourier", pytest.param("nn", marks=pytest.mark.slow)])
def test_the_function_is_the_fiedler_vector(name):
    assert passes_spectral_test(rooms.FUNCTIONS[name])


def test_a_ramp_is_not():
    walk = rooms.Walk()
    assert walk.eigenvalues[1:3] == pytest.approx([0.005726, 0.006789], abs=1e-6)
    assert walk.judge(walk.cells.sum(1))[1] > 1.2


@pytest.mark.slow
def test_the_originals_loss_fails_that_test(monkeypatch):
    def original(a, b, *_):
        b = tf.stop_gradient(b)
        return tf.reduce_mean((a - b) ** 2 + 2 * (a - 0.05) * (b - 0.05) + 2 * a**2 * b**2 + 2 * (a - b))

    monkeypatch.setattr(covering, "spectral_loss", original)
    assert not passes_spectral_test(rooms.FUNCTIONS["nn"])


def test_the_loss_prefers_the_fiedler_vector_to_any_constant_and_to_the_next_mode():
    walk = rooms.Walk()
    cell, pairs = np.repeat(np.arange(104), 4), np.indices((104, 104)).reshape(2, -1)

    def loss(f):
        f = np.float32(f)[:, None]
        return float(covering.spectral_loss(f[cell], f[walk.successor.ravel()], *f[pairs], eta=0.05))

    fiedler, following = np.sqrt(104) * walk.eigenvectors.T[1:3]
    assert loss(fiedler) == pytest.approx(walk.eigenvalues[1], rel=1e-3)
    assert loss(fiedler) < min(loss(following), *(loss(np.full(104, level)) for level in np.linspace(-1, 1, 21)))


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    return tfrl.fit("options", mode="hierarchy", seed=1, out=tmp_path_factory.mktemp("rooms"))


@pytest.mark.optimized
def test_the_hierarchy_reaches_the_goal_and_reports_on_its_options(solved):
    assert solved.mean_return == 1
    usage = solved.result["options"]
    assert len(usage) == 5 and sum(one["share"] for one in usage) == pytest.approx(1)
    assert usage[0]["duration"] == 1 and all(1 < one["duration"] <= 50 for one in usage[1:])
    assert "option_4_duration" in (solved.path / "metrics.csv").read_text()
    assert all(imread(solved.path / name).std() > 0.1 for name in ("options.png", "coverage.png"))


@pytest.mark.parametrize("frozen", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_loaded_options_stay_frozen_or_go_on_learning(solved, frozen):
    settings = BRIEF | {"load_options": solved.path, "freeze_options": frozen, "num_options": 6}
    del settings["hidden"]
    run = tfrl.fit("options", env_args={"goal": [0, 10]}, out="again", **settings)
    before, after = (storage.read(one.path) for one in (solved, run))
    assert (before.count, after.count) == (4, 5)
    changed = [name for name, old in before.arrays.items() if not np.array_equal(old, after.arrays[name][: len(old)])]
    assert changed == ([] if frozen else ["policy/0"])


def test_unusable_option_files_are_refused(solved, tmp_path, monkeypatch):
    def load(path, env="tfrl/FourRooms-v0", **settings):
        tfrl.fit("options", env, load_options=path, out="never", **settings)

    (tmp_path / "cut.npz").write_bytes((solved.path / storage.FILE_NAME).read_bytes()[:999])
    np.savez(tmp_path / "pickled.npz", header=np.array([print], object))
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        storage.write(tmp_path / "newer.npz", storage.read(solved.path))
    for name, words in {"cut": "damaged", "pickled": "damaged", "newer": "Upgrade", "absent": "There is no"}.items():
        with pytest.raises(InputError, match=words):
            load(tmp_path / f"{name}.npz")
    with pytest.raises(InputError, match="Leave f_order out"):
        load(solved.path, f_order=3)
    with pytest.raises(InputError, match="Raise num_options to at least 5"):
        load(solved.path, num_options=3)
    assert not (tmp_path / "never").exists()


def test_every_format_picks_the_runs_options_on_three_streams_with_a_reset():
    asked = {"mode": "hierarchy", "steps": 20_000, "seed": 1, "pictures": False, "eval_episodes": 1}
    run = tfrl.fit("options", "MountainCar-v0", out="car", **asked)
    version = run.export("model", formats=WITH_C)
    stored = json.loads((version / "manifest.json").read_text())
    assert stored["state"] == [{"name": "option", "start": 0, "stop": 1}, {"name": "age", "start": 1, "stop": 2}]

    def play(function):
        policy, envs = (
            DeployedPolicy(function, Manifest.of_version(version)),
            [gym.make("MountainCar-v0") for _ in "abc"],
        )
        seen, trace = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)], []
        for time in range(260):
            actions = policy.act(np.stack(seen))
            trace.append([actions, policy.state["option"][:, 0], policy.state["age"][:, 0]])
            for row, env in enumerate(envs):
                seen[row], _, terminated, truncated, _ = env.step(actions[row])
                if terminated or truncated or (time, row) == (60, 1):
                    seen[row] = env.reset()[0]
                    policy.reset(row)
        return np.array(trace)

    expected = play(run.policy)
    assert len(np.unique(expected[:, 1])) > 1 and expected[:, 2].max() > 5 and expected[61, 2, 1] == 1
    for name in ALL_FORMATS:
        np.testing.assert_array_equal(play(open_format(version, name)), expected, name)


@pytest.mark.slow
def test_offline_discovery_by_gradient_resumes_exactly():
    settings = BRIEF | {"discovery": "offline", "f_func": "nn", "f_transitions": "option", "log_every": 16}
    interrupted(lambda: tfrl.fit("options", out="broken", **settings), at_step=300)
    whole = tfrl.fit("options", out="whole", **settings)
    assert whole.agent.slots.count == 2
    assert differing(final_arrays(tfrl.load_run("broken").resume().path), final_arrays("whole")) == []


PAIRINGS = itertools.product(["linear", "sarsa", "dqn", "rand"], ["linear", "tabular", "dqn", "ddpg", "rand"])


@pytest.mark.slow
@pytest.mark.parametrize(("high", "low"), list(PAIRINGS))
def test_every_pairing_trains_and_exports_or_says_why_not(high, low):
    env = "Pendulum-v1" if low == "ddpg" else "tfrl/FourRooms-v0"
    run = tfrl.fit("options", env, high_method=high, low_method=low, out="run", **BRIEF)
    assert run.agent.slots.count == 2
    if "rand" in (high, low):
        with pytest.raises(InputError, match="an exported policy is deterministic"):
            run.export("model")
    else:
        assert Manifest.of_version(run.export("model", formats=ALL_FORMATS)).formats == list(ALL_FORMATS)


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        ("Pendulum-v1", {"low_method": "dqn"}, "needs Discrete actions"),
        ("CartPole-v1", {"low_method": "ddpg"}, "needs Box actions"),
        ("CartPole-v1", {"low_method": "tabular"}, "whole-number observations"),
        ("Acrobot-v1", {"f_func": "fourier", "f_order": 9}, r"10\^6 terms"),
        ("CartPole-v1", {"f_func": "nnf"}, "obs_type=ram"),
        ("CartPole-v1", {"f_func": "nns", "f_indices": [4]}, "below 4"),
        ("CartPole-v1", {"f_key": "x"}, "not a Dict"),
        ("tests.python_envs:Relay", {}, "single agent"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(env, settings, words):
    with pytest.raises(InputError, match=words):
        tfrl.fit("options", env, **settings)


def test_atari_functions_follow_the_player_in_real_frames_and_ram():
    gym.register_envs(pytest.importorskip("ale_py"))

    def moved(game, obs_type, action, locate):
        with gym.make(f"ALE/{game}-v5", obs_type=obs_type, repeat_action_probability=0) as env:
            env.reset(seed=0)
            seen = [env.step(action)[0] for _ in range(5)]
        return np.diff(locate(np.float32([seen[0], seen[-1]])), axis=0)[0]

    right, up = moved("Freeway", "rgb", 1, lambda frames: find_color(frames, (252, 252, 84)))
    assert up > 5 and abs(right) < 3
    assert moved("MontezumaRevenge", "ram", 3, montezuma_position)[0] > 5
    right, up = moved("MontezumaRevenge", "ram", 5, montezuma_position)  # down the ladder
    assert up < -5 and abs(right) < 3
    assert not find_color(np.zeros((1, 210, 160, 3), "f4"), (252, 252, 84)).numpy().any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "env_args", "settings"),
    [
        ("ALE/MontezumaRevenge-v5", {"obs_type": "ram"}, {"f_func": "nnf"}),
        ("ALE/MontezumaRevenge-v5", {}, {"f_func": "nnc"}),
        ("ALE/Freeway-v5", {}, {"f_func": "agent"}),
        ("PointMaze_UMaze-v3", {}, {"f_func": "nn", "f_key": "achieved_goal"}),
        ("CartPole-v1", {}, {"f_func": "nns", "f_indices": [0, 2]}),
        ("CartPole-v1", {}, {"f_func": "fourier", "f_solver": "gradient"}),
        ("CartPole-v1", {}, {"f_func": "rand"}),
    ],
)
def test_every_function_trains_and_exports(env, env_args, settings):
    run = tfrl.fit("options", env, env_args=env_args | {"max_episode_steps": 50}, out="run", **BRIEF, **settings)
    assert run.agent.slots.count
    assert Manifest.of_version(run.export("model", formats=ALL_FORMATS)).formats == list(ALL_FORMATS)
