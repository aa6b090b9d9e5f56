"""Environments as people write them in a hurry, and `tfrl check`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.python_envs import AnyTeam, Counter, Relay
from tests.support import ROOT, SMALL
from tfrl.envs.checking import try_out
from tfrl.envs.source import EnvSource
from tfrl.runtime.policy import _read

ACTION = {"action": np.int64(0)}


class Scripted:
    """Inherits from nothing, and returns what it is given."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, step=([1], 0, False, False, {}), reset=([0], {})):
        self.step, self.reset = lambda action: step, lambda seed=None: reset


@pytest.mark.parametrize(
    "step",
    [
        (3, 2, 1, 0, None),
        ([3], [2], [True], np.array([False]), ""),
        [np.float64([[3]]), np.float16(2), np.True_, np.False_, {"metrics": 5}],
    ],
)
def test_what_is_unambiguous_is_accepted(step):
    inputs, reward, terminated, last, *_ = EnvSource(lambda: Scripted(step, (0, None)), {}).make().step(ACTION)
    assert (inputs["observation"].tolist(), reward, terminated, last) == ([3], 2, True, True)


@pytest.mark.parametrize(
    ("habit", "cause"),
    [
        ({"step": ([1], 0, False, {})}, "old Gym API"),
        ({"reset": [0]}, "old Gym API"),
        ({"reset": None}, "returned nothing"),
        ({"step": None}, "returned None"),
        ({"step": ([1, 2], 0, False, False, {})}, r"shape \(2,\)"),
        ({"step": (None, 0, True, False, {})}, "None as an observation"),
        ({"step": ("high", 0, False, False, {})}, "array of numbers"),
        ({"step": ([1], None, False, False, {})}, "None as the reward"),
        ({"step": ([1], [1, 2], False, False, {})}, "as the reward"),
        ({"step": ([1], 0, "no", False, {})}, "as terminated"),
        ({"step": ([1], 0, False, False, {"action_mask": [1, 0]})}, "not on its first reset"),
    ],
)
def test_what_is_not_is_named(habit, cause):
    with pytest.raises(tfrl.InputError, match=cause):
        EnvSource(lambda: Scripted(**habit), {}).make().step(ACTION)


def test_a_code_outside_its_space_is_refused_unless_the_episode_is_over():
    class Coded(Scripted):
        observation_space = spaces.Discrete(3)

    assert EnvSource(lambda: Coded((3, 0, True, False, {})), {}).make().step(ACTION).last
    with pytest.raises(tfrl.InputError, match="observation = 3"):
        EnvSource(lambda: Coded((3, 0, False, False, {})), {}).make().step(ACTION)


def team_step(**changed):
    class Hurried(AnyTeam):
        def step(self, actions):
            names = ("observations", "rewards", "terminations", "truncations", "infos")
            return tuple((dict(zip(names, super().step(actions), strict=True)) | changed).values())

    env = EnvSource(lambda: Hurried(spaces.Discrete(2), spaces.Discrete(2)), {}).make()
    env.reset(0)
    return env.step({"action": np.zeros(2, int)})


def test_a_teams_habits():
    stays_listed = team_step(terminations={"agent_2": True}, infos=None)
    assert (stays_listed.inputs["alive"].tolist(), stays_listed.terminated.tolist()) == ([0, 1], [True, False])
    limit = team_step(terminations={}, truncations={"__all__": True})
    assert limit.last and not limit.terminated.any()
    for habit, cause in [
        ({"rewards": 1.0}, "dict by agent"),
        ({"rewards": {"agent_3": 1}}, "not in possible_agents"),
        ({"observations": {"agent_2": 0}}, "has no observation"),
    ]:
        with pytest.raises(tfrl.InputError, match=cause):
            team_step(**habit)


def test_only_wrappers_that_may_change_what_the_policy_sees_are_named():
    class Shifted(gym.Wrapper):
        def step(self, action):
            return super().step(-action)

    def make():
        env = gym.wrappers.ClipReward(gym.wrappers.RecordEpisodeStatistics(gym.make("Pendulum-v1")), -1, 0)
        return Shifted(gym.wrappers.NormalizeObservation(gym.wrappers.RescaleAction(env, -1, 1)))

    assert EnvSource(make, {}).wrappers == ("Shifted", "NormalizeObservation", "RescaleAction")
    assert EnvSource("CartPole-v1", {}).wrappers == EnvSource("mpe2.simple_spread_v4:env", {}).wrappers == ()


def test_training_and_exporting_say_that_the_export_expects_wrapped_observations(capfd):
    run = tfrl.fit("ppo", lambda: gym.wrappers.TransformObservation(Counter(), np.sqrt, None), steps=1, **SMALL)
    assert tfrl.load_policy(run.export(formats=["onnx"])).manifest["wrappers"] == ["TransformObservation"]
    assert capfd.readouterr().err.count("expects the wrapped observations") == 2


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
    assert report["algorithms"][:5] == ["ppo", "sac", "ddpg", "td3", "options"] and report["compiled"]
    assert report["episodes"] == {"terminated": 0, "truncated": 10, "time_limit": 200}
    assert -8 <= report["ranges"]["observation"][0] < -1 and "Discrete" in report["refusals"]["dqn"]
    broken = cli("check", "tests.python_envs:Counter", "--env-arg", "broken_at=5")
    assert broken.status == 2 and "observation is not finite" in broken.out


def write_env(step="pass", top=""):
    Path("my sim").mkdir(exist_ok=True)
    source = """
        import argparse, atexit, ctypes, os, sys, threading, time
        from tests.python_envs import Counter
        {top}
        class Env(Counter):
            def step(self, action):
                {step}
                return super().step(action)
    """
    Path("my sim/é.py").write_text(dedent(source).format(step=step, top=top), encoding="utf-8")
    return "my sim/é.py:Env"


@pytest.mark.parametrize(
    ("step", "shown"),
    [("{}['speed']", "KeyError: 'speed'"), ("sys.exit(0)", "SystemExit"), ("os.mkdir(__file__ + '/x')", "NotADir")],
)
def test_the_users_own_exception_shows_their_traceback(cli, step, shown):
    failed = cli("check", write_env(step), "--json")
    assert (failed.status, failed.out) == (1, "")
    assert shown in failed.err and 'é.py", line 7, in step' in failed.err and "tfrl/cli" not in failed.err


def test_a_stuck_environment_is_an_error_that_says_where(cli, monkeypatch):
    monkeypatch.setenv("TFRL_ENV_TIMEOUT", "0.4")
    started, failed = time.monotonic(), cli("check", write_env("time.sleep(60)"))
    assert failed.status == 1 and "é.py, line 7" in failed.err and time.monotonic() - started < 10


def test_an_environment_keeps_its_own_folder_and_the_command_its_own(tmp_path):
    env = EnvSource(write_env("assert os.path.exists('é.py')", "os.chdir(os.path.dirname(__file__))"), {}).make()
    env.reset(0)
    assert env.step(ACTION).reward == 1 and Path.cwd() == tmp_path


def test_no_habit_spoils_json_or_holds_the_process():
    habits = [
        "argparse.ArgumentParser().parse_args()",
        "atexit.register(print, 'bye')",
        "ctypes.CDLL(None).printf(b'buffered in C')",
        "threading.Thread(target=time.sleep, args=[600]).start()",
        "assert sys.stdin.read() == ''",
    ]
    command = [sys.executable, "-m", "tfrl", "check", write_env("return None", "; ".join(habits)), "--json"]
    silent_pipe, _ = os.pipe()
    done = subprocess.run(command, stdin=silent_pipe, capture_output=True, timeout=60, env={"PYTHONPATH": str(ROOT)})
    assert done.returncode == 2 and json.loads(done.stdout)["usable"] is False


def test_a_config_imports_code_only_when_asked(cli):
    name = write_env(top="open('imported', 'w').close(); sys.exit()")
    Path("theirs.yaml").write_text(f"env: {name}", encoding="utf-8")
    refused = cli("train", "--config", "theirs.yaml")
    assert refused.status == 2 and f"--env '{name}'" in refused.err and not Path("imported").exists()
    cli("train", "--config", "theirs.yaml", "--env", name)
    assert Path("imported").exists()


@pytest.mark.parametrize(
    ("asked", "what"),
    [
        ({"num_envs": 10**9}, "A rollout"),
        ({"hidden": [10**6, 10**6]}, "A network"),
        ({"convolutions": [10**9]}, "A convolution"),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_allocated(asked, what):
    with pytest.raises(tfrl.InputError, match=f"{what}.* GiB"):
        tfrl.fit("ppo", "tests.python_envs:Catch", **asked)


def test_a_mask_that_the_space_omits_is_used_and_a_deployed_policy_forgives_what_training_did():
    class Shop(Scripted):
        observation_space = spaces.Dict(price=spaces.Box(0, 9, (1,)))

    shown = {"price": 3, "action_mask": [0, 1]}
    spec = EnvSource(lambda: Shop(reset=(shown, {})), {}).spec
    inputs, batch = _read(spec, shown, None)
    assert (inputs["observation_price"].tolist(), inputs["action_mask"].tolist(), batch) == ([3], [0, 1], ())


@pytest.mark.parametrize("name", ["script.py:Plant", "script:Plant"])
def test_a_script_that_trains_as_it_is_imported_is_refused_with_a_cure_that_works(name, cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    plant = "import tfrl\nfrom tests.python_envs import Masked\nclass Plant(Masked): pass\n"
    Path("script.py").write_text(f"{plant}tfrl.fit('ppo', Plant, steps=1)")
    refused = cli("check", name)
    assert refused.status == 2 and '__name__ == "__main__"' in refused.err and not Path("runs").exists()
    Path("script.py").write_text(f"{plant}if __name__ == '__main__': tfrl.fit('ppo', Plant, steps=1)")
    assert cli("check", name, "--steps", 20).status == 0
