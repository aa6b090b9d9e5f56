"""`--imitate`: a controller, a baseline, CSV logs and Minari."""

import json
from contextlib import closing
from itertools import islice
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import tfrl
from examples.heater import PID, Heater
from tests.plants import Lag, Proportional
from tests.python_envs import Relay
from tests.support import SMALL
from tfrl.envs.random_play import play_at_random
from tfrl.envs.source import EnvSource
from tfrl.learning.anchor import Anchor
from tfrl.logs.episodes import LogOptions
from tfrl.logs.reading import read_logs
from tfrl.training.logs import read_metric
from tfrl.training.traces import Trace, write_csv

QUICK = {"imitation_steps": 2000, "imitation_updates": 1200, "eval_episodes": 16}


def share_lost(run, rival, **where):
    found = run.evaluate(**where, baselines=[rival])
    (theirs,) = found["baselines"].values()
    return -theirs["difference"] / abs(theirs["mean_return"])


def test_a_trace_of_the_pid_is_cloned_with_only_the_spaces_and_shipped(cli):
    heater, pid = "examples.heater:Heater", "examples.heater:PID"
    assert cli("evaluate", "--baseline", pid, "--env", heater, "--seed", 4, "--trace", "pid.csv").status == 0
    flags = "--preset", "control", "--set", "track=[[0,1]]", "--imitate", "pid.csv", "--steps", 0
    trained = cli("train", "--env", "tests.plants:HeaterSpaces", *flags, "--out", "run", "--export", "model", "--json")
    assert "mean_return" not in trained.json and "export the run --offline" in cli("export", "run").err
    found = cli("evaluate", "model", "--env", heater, "--baseline", pid, "--episodes", 30, "--json").json
    assert found["mean_return"] > 1.1 * found["baselines"][pid]["mean_return"]
    resumed = tfrl.load_run("run", Heater).resume(4096)
    assert share_lost(resumed, PID, episodes=30) < 0.1


@pytest.mark.parametrize("anchored", [True, False])
def test_sac_keeps_what_it_imitated_and_without_the_anchor_forgets_it(anchored, monkeypatch):
    if not anchored:
        monkeypatch.setattr(Anchor, "loss", lambda *_: 0.0)
    settings = {"hidden": [32, 32], "num_envs": 4, "warmup_steps": 100, "batch_size": 64, "eval_every": 64}
    run = tfrl.fit("sac", Lag, imitate=Proportional(), steps=3000, seed=2, **settings, **QUICK)
    steps, returns = read_metric(run.path, "eval_return")
    assert steps[0] == 0 and (returns.min() > 1.25 * returns[0]) == anchored
    assert share_lost(run, Proportional) < 0.1


@pytest.mark.parametrize("algo", ["ppo", "td3"])
def test_a_controller_is_asked_on_the_learners_own_states(algo):
    asked = []

    class Watching(Proportional):
        def act(self, observation):
            asked.append((observation, super().act(observation)[0]))
            return asked[-1][1]

    run = tfrl.fit(algo, Lag, imitate=Watching, steps=1200, **(SMALL if algo == "ppo" else {}) | QUICK)
    levels, advice = np.array([(seen[0], action) for seen, action in asked]).T.reshape(2, -1, 20)
    was_followed = np.isclose(np.diff(levels), 0.3 * (advice.clip(0, 400) - levels)[:, :-1], atol=1e-3).all(1)
    assert was_followed[:25].all() and not was_followed[25:].any()
    assert share_lost(run, Proportional) < 0.1


def test_dqn_clones_a_traffic_rule_and_goes_on():
    settings = QUICK | {"imitation_steps": 6000, "imitation_updates": 3000, "eval_episodes": 2, "eval_every": 1500}
    run = tfrl.fit("dqn", "tfrl/Traffic-v0", env_args={"seconds": 600}, imitate="max_pressure", steps=1500, **settings)
    assert share_lost(run, "max_pressure", episodes=8) < 0.25


def test_a_team_clones_a_baseline():
    cell = {"pairs": 2, "users": 1, "observation": "blocks", "slots": 20}
    settings = {"per_row": True, "share_weights": True, "imitate": "quietest"} | QUICK
    run = tfrl.fit("dqn", "tfrl/Power-v0", env_args=cell | {"actions": "discrete"}, steps=0, **settings)
    rates = {name: one["metrics"]["rate"] for name, one in run.result["baselines"].items()}
    assert run.result["metrics"]["rate"] > (rates["quietest"] + rates["random"]) / 2


def test_the_trace_of_a_rule_that_overshoots_its_bounds_is_read_back(cli):
    plant = "--env", "tests.plants:TwoValves"
    assert cli("evaluate", "--baseline", "tests.plants:flood", *plant, "--episodes", 2, "--trace", "t.csv").status == 0
    assert cli("train", *plant, "--imitate", "t.csv", "--steps", 0, "--set", "imitation_updates=1").status == 0


def test_a_teams_trace_is_read_back_with_its_masks_and_who_was_alive(cli):
    source, team = EnvSource(Relay, {}), ("--env", "tests.python_envs:Relay")
    trace = Trace(source.make, source.spec, with_readings=True)
    with closing(trace.make()) as env:
        list(islice(play_at_random(env), 10))  # two resets, each with four steps
    write_csv(Path("t.csv"), {"random": trace})
    episodes = read_logs(["t.csv"], source.spec, LogOptions()).episodes
    assert [one.inputs["alive"].tolist() for one in episodes] == [[[1, 1], [1, 1], [0, 1], [0, 1]]] * 2
    assert episodes[0].inputs["action_mask"][0].tolist() == [[1, 1, 0, 0], [1, 1, 1, 0]]
    assert cli("train", *team, "--imitate", "t.csv", "--steps", 0, "--set", "imitation_updates=1").status == 0


def test_large_actions_without_a_bound_are_refused():
    class Unbounded(Lag):
        action_space = gym.spaces.Box(0, np.inf, (1,))

    with pytest.raises(tfrl.InputError, match="real limits"):
        tfrl.fit("ppo", Unbounded, imitate=Proportional, **QUICK)


@pytest.fixture
def dataset(monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").resolve()))
    env = minari.DataCollector(gym.make("CartPole-v1", max_episode_steps=100))
    for seed in range(20):
        observation, ended = env.reset(seed=seed)[0], [False]
        while not any(ended):
            observation, _, *ended, _ = env.step(int(observation[2] + 0.5 * observation[3] > 0))
    with pytest.warns(UserWarning, match="is set to None"):
        return env.create_dataset("lab/pole-v0").storage.data_path


@pytest.mark.parametrize("by_id", [True, False])
def test_a_minari_dataset_brings_its_own_spaces(dataset, cli, by_id):
    source = "lab/pole-v0" if by_id else Path(dataset).parent
    assert (
        cli("train", "--imitate", source, "--steps", 0, "--set", "imitation_updates=1000", "--out", "run").status == 0
    )
    assert "Name one with --env" in cli("evaluate", "run").err
    assert cli("evaluate", "run", "--env", "CartPole-v1", "--episodes", 10, "--json").json["mean_return"] > 200


def test_the_environment_that_a_dataset_names_is_never_built(dataset, cli):
    path = Path(dataset, "metadata.json")
    path.write_text(
        json.dumps({key: one for key, one in json.loads(path.read_text()).items() if key != "action_space"})
    )
    assert "does not record the spaces" in cli("train", "--imitate", "lab/pole-v0", "--steps", 0).err


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--steps", 0], "--imitate"),
        (["--imitate", "pid"], "file.py:Controller"),
        (["--imitate", "none.csv"], "none.csv"),
        (["--imitate", "lab/none-v0"], "minari download"),
        (["--imitate", "rule.py"], "rule.py:PID"),
        (["--imitate", "rule.py:a", "rule.py:b"], "Name one controller"),
        (["--imitate", "rule.py:a", "--steps", 0, "--seeds", "1-2"], "single run"),
        (["--config", "mine.yaml"], "may not choose code"),
    ],
)
def test_what_cannot_be_imitated_is_refused(cli, flags, complaint):
    Path("mine.yaml").write_text("settings: {imitate: 'rule.py:a'}")
    finished = cli("train", "--env", "tests.plants:Lag", *flags)
    assert finished.status == 2 and complaint in finished.err and not Path("runs").exists()
