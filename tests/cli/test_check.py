"""`tfrl check`: what a trial of an environment finds, and which algorithm it recommends."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.envs.test_step_results import Scripted
from tests.python_envs import AnyTeam, Anything, Counter, Relay
from tests.support import SMALL
from tfrl.envs.checking import try_out
from tfrl.envs.source import EnvSource
from tfrl.experiments.checking import _refusal
from tfrl.experiments.recommendation import recommend


class Unseeded(Counter):
    def step(self, action):
        return np.random.default_rng().random(1), *super().step(action)[1:]


class SharedSeed(Counter):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset()

    def step(self, action):
        return np.random.random(1), *super().step(action)[1:]


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (Unseeded, "cannot be repeated"),
        (SharedSeed, "disturb each other"),
        (lambda: Counter(length=0), "No episode ended"),
        (lambda: Counter(broken_at=37, broken="reward"), "reward is not finite"),
        (lambda: Scripted(([10], 0, False, False, {})), "outside its bounds"),
        (lambda: Scripted(([1, 2], 0, False, False, {})), "shape"),
        (lambda: Scripted(reset=([1], {})), "observation was always 1"),
    ],
)
def test_a_trial_finds(make, problem):
    trial = try_out(EnvSource(make, {}), 100)
    assert problem in " ".join(trial.errors + trial.warnings)


@pytest.mark.parametrize("make", ["CartPole-v1", Relay])
def test_a_trial_finds_nothing_wrong_with(make):
    trial = try_out(EnvSource(make, {}), 100)
    assert (trial.errors, trial.warnings, trial.deterministic) == ([], [], True)


def test_check_reports_and_its_status_says_whether_anything_can_train(cli):
    report = cli("check", "Pendulum-v1", "--json").json
    assert report["algorithms"][:6] == ["ppo", "apg", "sac", "ddpg", "td3", "options"] and report["compiled"]
    assert report["episodes"] == {"terminated": 0, "truncated": 10, "time_limit": 200}
    assert -8 <= report["ranges"]["observation"][0] < -1 and "Discrete" in report["refusals"]["dqn"]
    broken = cli("check", "tests.python_envs:Counter", "--env-arg", "broken_at=5")
    assert broken.status == 2 and "observation is not finite" in broken.out


def test_check_lists_each_channel_and_blames_drift_on_the_wrapper(cli):
    Path("p.py").write_text(
        "import gymnasium as g\ndef f(): return g.wrappers.NormalizeObservation(g.make('CartPole-v1'))"
    )
    drifting = cli("check", "p.py:f", "--steps", 100).out
    assert "a wrapper (NormalizeObservation) keeps something" in drifting and "seed=seed" not in drifting
    shown = cli("check", "Pendulum-v1", "--steps", 400).out
    rows = re.findall(r"\[(\d)\] +(-\d) to \d +(\S+) to", shown.partition("\n  ")[2].partition("action")[0])
    assert [row[:2] for row in rows] == [("0", "-1"), ("1", "-1"), ("2", "-8")]
    assert float(rows[2][2]) < -1 <= float(rows[0][2])


class Stumbling(Relay):
    def state(self):
        return np.float32([1 / (2 - self.time)])


def test_a_teams_state_is_read_only_for_the_algorithms_that_use_it(cli):
    assert tfrl.fit("dqn", Stumbling, steps=64, hidden=[8], eval_episodes=2).export("m", formats=["onnx"]).is_dir()
    report = cli("check", f"{__name__}:Stumbling", "--steps", 20, "--json").json
    assert report["algorithms"] == ["dqn", "latch"] and "state(), which fails" in report["refusals"]["qmix"]
    assert tfrl.fit("ppo", Stumbling, steps=128, central_critic=False, **SMALL).result["env_steps"] == 128


@pytest.mark.parametrize(
    ("kind", "action", "speed", "expected"),
    [
        (Anything, spaces.Box(0, 1), 5000, ("ppo", 1_000_000)),
        (Anything, spaces.Box(0, 1), 100, ("sac", 300_000)),
        (Anything, spaces.Box(0, 1), 5, ("sac", 40_000)),
        (Anything, spaces.Box(0, np.inf), 100, ("ppo", 700_000)),
        (Anything, spaces.Discrete(2), 100, ("dqn", 500_000)),
        (AnyTeam, spaces.Discrete(2), 100, ("qmix", 500_000)),
    ],
    ids=str,
)
def test_the_recommendation_follows_the_spaces_and_the_speed(kind, action, speed, expected):
    source = EnvSource(lambda: kind(spaces.Box(0, 1), action), {})
    fitting = [algo for algo in ("ppo", "sac", "dqn", "qmix") if not _refusal(algo, source)]
    assert recommend(source, fitting, speed)[:2] == expected


def test_the_recommended_command_trains(cli):
    slow = "tests.python_envs:Moody", "--env-arg", "pause=0.003", "--env-arg", "in_worker=null"
    command = cli("check", *slow, "--steps", 20).out.splitlines()[-1]
    trained = cli(*shlex.split(command)[1:], "--steps", 32, "--set", "eval_episodes=1", "--json").json
    config = tfrl.load_run(trained["run"]).config
    assert (config.algo, config.env_args) == ("dqn", {"pause": 0.003, "in_worker": None})
