"""Flags, config files and their errors."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrl
from tests.support import ROOT, run_python, task_of
from tfrl.config import registry, yamlfile
from tfrl.config import resolution as config
from tfrl.specs import spaces, teams
from tfrl.specs.env import EnvSpec

TEXT = "algo: ppo\nenv: Pendulum-v1\nsteps: 1e5\n\n# café\nsettings:\n  learning_rate: 1e-3\n  num_envs: 1_0\n"


def resolve_text(text, flags=None, encoding="utf-8", preset=None):
    Path("c.yaml").write_bytes(text.encode(encoding))
    return config.resolve(config.read_choices(Path("c.yaml")).under(config.checked_choices(flags or {})), preset)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--algo", "pop"], "Did you mean 'ppo'"),
        (["train", "--env", "cartpole"], "Did you mean 'CartPole-v1'"),
        (["train", "--env", "Pendulum-v0"], "Did you mean 'Pendulum-v1'"),
        (["train", "--set", "learningrate=1"], "Did you mean 'learning_rate'"),
        (["train", "--preset", "orignal"], "Did you mean 'original'"),
        (["train", "--step", "5"], "Did you mean '--steps'"),
        (["trian"], "Did you mean 'train'"),
        (["train", "--env", "tests.python_envs:Countr"], "Did you mean 'Counter'"),
        (["train", "--env", "Pendulum-v1", "--env-arg", "gg=3"], "Did you mean 'g'"),
        (["train", "--env", "tests.python_envs:Anything"], "--env-arg"),
        (["train", "--env", "Pendulum-v1", "--env-arg", "g=abc"], "fails with the arguments"),
        (["train", "--env-arg", "max_episode_steps=0"], "fails with the arguments"),
        (["train", "--env", "./envs/mine:make"], "must end in .py"),
        (["train", "--set", "steps=5"], "its own flag"),
        (["train", "--set", "hidden=[1e6, 1e6]"], "Lower the setting"),
        (["train", "--env", "nowhere.py:make"], "no file"),
        (["train", "--env", "nowhere:make"], "No module named 'nowhere'"),
        (["train", "--env", "builtins:object"], "must return a Gymnasium environment"),
        (["train", "--algo", "options", "--env", "tests.python_envs:Relay"], "has a team"),
        (["train", "--env", "FrozenLake-v1", "--backend", "compiled"], "no compiled form"),
        (["train", "--set", "gamma=2"], "gamma cannot be 2"),
        (["train", "--set", "learning_rate=.nan"], "learning_rate cannot be nan"),
        (["train", "--set", "hidden=64"], "[64,64]"),
        (["train", "--set", "activation=gelu"], "tanh, relu"),
        (["train", "--set", "minibatches=9999"], "minibatches"),
        (["train", "--set", "gamma"], "KEY=VALUE"),
        (["train", "--set", "hidden=[64"], "YAML"),
        (["train", "--steps", "1.5"], "whole number"),
        (["train", "--config", "missing.yaml"], "missing.yaml"),
        (["train", "--resume", "missing"], "not a run"),
        (["train", "--resume", "missing", "--seed", "0"], "takes no --seed"),
        (["export", "missing"], "not a run"),
        (["evaluate", "missing"], "does not exist"),
    ],
)
def test_bad_input_exits_2_with_the_cure_and_leaves_nothing(arguments, message, cli):
    finished = cli(*arguments)
    assert (finished.status, finished.out) == (2, "")
    assert message in finished.err
    assert not list(Path().iterdir())


def test_help_and_mistakes_need_no_tensorflow():
    code = """
import sys
from tfrl.cli.main import COMMANDS, main
for wrong in ("--algo=x", "--env=x", "--set=x=1"):
    assert main(["train", wrong]) == 2
for command in COMMANDS:
    try:
        main([command, "--help"])
    except SystemExit as done:
        assert done.code == 0
assert "tensorflow" not in sys.modules
"""
    assert "Traceback" not in run_python("-c", code)[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_numbers_are_numbers_however_the_file_was_saved(encoding, newline):
    resolved = resolve_text(TEXT.replace("\n", newline), encoding=encoding)
    assert (resolved.steps, resolved.settings.learning_rate, resolved.settings.num_envs) == (100_000, 0.001, 10)


def test_flags_beat_the_file_which_beats_the_preset_which_beats_the_defaults():
    settings = resolve_text(TEXT.replace("1e-3", "0.5"), {"settings": {"num_envs": np.int64(3)}}).settings
    assert (settings.num_envs, settings.learning_rate, settings.gamma, settings.clip) == (3, 0.5, 0.95, 0.2)
    assert resolve_text(TEXT, preset="original").settings.gamma == 0.99


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: 1\nseed: 2\nsteps: 3", "line 3: 'steps' is given twice"),
        ("stepz: 1", "Did you mean 'steps'"),
        ("gamma: 0.9", "under 'settings:'"),
        ("settings:\n\tgamma: 0.9", "not tabs"),
        ("- ppo", "keys and values"),
        ("env: !!python/name:os.system", "line 1"),
    ],
)
def test_a_faulty_file_is_explained(text, message):
    with pytest.raises(tfrl.InputError, match=message):
        resolve_text(text)


@pytest.mark.parametrize(
    ("algo", "preset"), [(algo, preset) for algo in registry.names() for preset in registry.find(algo).presets]
)
def test_every_preset_resolves_and_survives_its_own_file(algo, preset):
    resolved = config.resolve(config.checked_choices({"algo": algo, "env_args": {"text": "1e3", "size": 1e-7}}), preset)
    resolved.save(Path("config.yaml"))
    assert (
        config.resolve(config.read_choices(Path("config.yaml"))) == config.Config.load(Path("config.yaml")) == resolved
    )


def test_a_setting_that_a_stored_config_lacks_takes_its_default_and_not_the_presets():
    Path("config.yaml").write_text("{algo: ppo, env: Pendulum-v1, steps: 5, backend: host}")
    assert config.Config.load(Path("config.yaml")).settings.gamma == 0.99


@given(st.integers(0, len(TEXT)), st.integers(0, 9), st.text(":-[]{}&*!|>'\"%@,#\n\t 0e.x?\0", max_size=4))
def test_mangled_text_gives_a_config_or_our_own_error(start, length, inserted):
    with contextlib.suppress(tfrl.InputError):
        content = yamlfile.parse(TEXT[:start] + inserted + TEXT[start + length :], "text")
        if isinstance(content, dict):
            assert config.resolve(config.checked_choices(content)).steps >= 1


def defaults(action, preset=None, **asked):
    spec = EnvSpec(spaces.box(0, 1, (3,)), action)
    task = task_of(spec)
    return config.resolve(config.checked_choices({"env": "Unseen-v0", **asked}), preset, task=task).settings


def test_defaults_follow_the_task_and_yield_to_the_user_and_to_presets():
    dial, switch = spaces.box(0, 1, (2,)), spaces.discrete(2)
    assert defaults(dial).initial_log_std < 0 == defaults(dial).entropy_weight < defaults(switch).entropy_weight
    assert defaults(dial, "default") == defaults(dial) != defaults(dial, "original")
    assert defaults(dial, settings={"initial_log_std": "0.5"}).initial_log_std == 0.5
    assert defaults(dial, settings={"num_envs": 1, "rollout_steps": 16}).minibatch_size == 16
    assert [defaults(dial, algo="sac", steps=steps).warmup_steps for steps in (2000, 10**6)] == [100, 5000]


@pytest.mark.parametrize(("step_limit", "gamma"), [(2, 0.95), (25, 0.96), (1000, 0.99), (None, 0.99)])
def test_a_teams_discount_follows_the_length_of_its_episodes(step_limit, gamma):
    team = teams.team_spec(dict.fromkeys("ab", EnvSpec(spaces.box(0, 1, (3,)), spaces.discrete(2))))
    task = task_of(team, step_limit=step_limit)
    assert config.resolve(config.checked_choices({"env": "Unseen-v0"}), task=task).settings.gamma == gamma


def test_a_config_that_the_release_stored_takes_none_of_the_new_defaults():
    path = ROOT / "tests" / "fixtures" / "runs" / "ppo-pixels" / "config.yaml"
    stored, asked = config.Config.load(path), config.read_choices(path)
    assert (stored.settings.image_range, stored.settings.recompute_advantages) == ("declared", False)
    spec = EnvSpec(spaces.box(0, 1, (3,)), spaces.box(0, 1, (2,)))
    assert config.resolve(asked, "default", task=task_of(spec)) == stored
