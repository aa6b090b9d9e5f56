"""A setting's default stands beside its field, features come in groups, and one table says what cannot combine."""

from pathlib import Path

import pytest

import tfrl
from tests.support import task_of
from tfrl.config import registry
from tfrl.config.conflicts import CONFLICTS, check_conflicts
from tfrl.config.defaults import plain_defaults
from tfrl.config.groups import Controls, Imitation, Networks
from tfrl.config.meanings import describe_settings
from tfrl.config.resolution import Choices, Config, read_choices, resolve
from tfrl.config.values import plain
from tfrl.experiments import training
from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec

TASK = task_of(EnvSpec(spaces.box(0, 1, (3,)), spaces.box(0, 1, (2,))))


def settings_of(algo, preset=None, **given):
    return resolve(Choices(algo=algo, env="Unseen-v0", settings=given), preset, task=TASK).settings


@pytest.mark.parametrize("algo", registry.ALGORITHMS)
def test_a_run_on_a_users_environment_has_the_defaults_of_the_class(algo):
    algorithm = registry.find(algo)
    assert not algorithm.presets["default"].settings
    assert plain(settings_of(algo)) == plain(plain_defaults(algorithm.settings))


def test_a_default_for_imitation_outranks_a_preset_and_yields_to_the_user():
    assert settings_of("ppo", "control").initial_log_std == -1.5
    assert settings_of("ppo", "control", imitate="pid.csv").initial_log_std == -2
    assert settings_of("ppo", "control", imitate="pid.csv", initial_log_std=-1).initial_log_std == -1


def test_help_gives_every_case_of_a_default():
    said = " ".join(describe_settings("ppo", 200).split())
    assert "for discrete actions, 0.001; with recurrent, 0.001; for a team, 0.003" in said


def test_an_algorithm_has_the_groups_that_it_lists_under_flat_keys():
    class Mine(tfrl.NetworkSettings, frozen=True, kw_only=True):
        GROUPS = (Controls,)
        ARCHITECTURE = ("width",)
        width: int = 3
        normalize_observations: bool = False

    mine = Mine(track=((0, 1),))
    assert mine.group(Controls).track == ((0, 1),) and not mine.group(Networks).normalize_observations
    assert mine.group(Imitation) == Imitation() and not hasattr(mine, "imitate")
    assert {"frame_stack", "network", "track", "width"} <= set(Mine.ARCHITECTURE)


def test_only_mode_chooses_the_options_agents_mode():
    with pytest.raises(tfrl.InputError, match="set primitive_learning_rate, or mode=hierarchy"):
        settings_of("options", learning_rate=1e-3)
    with pytest.raises(tfrl.InputError, match="mode=flat"):
        settings_of("options", mode="hierarchy", option_chance=0.5)
    assert settings_of("options", primitive_learning_rate=1e-3).mode == "flat"
    assert settings_of("options", mode="hierarchy", learning_rate=1e-3).num_envs == 1


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("fixtures/runs/*/config.yaml")), ids=lambda path: path.parent.name
)
def test_a_stored_config_gives_the_same_settings_to_a_new_run(path):
    assert resolve(read_choices(path), task=TASK).settings == Config.load(path).settings


REFUSED = [
    ("ppo", "Pendulum-v1", {"per_row": True, "track": [0, 1]}, "per_row with track"),
    ("ppo", "Pendulum-v1", {"per_row": True, "recurrent": True}, "per_row with recurrent"),
    ("options", "CartPole-v1", {"frame_stack": 2}, "frame_stack with options"),
    ("frap", "tfrl/Traffic-v0", {"frame_stack": 2}, "frame_stack with frap"),
    ("ppo", "tests.python_envs:Relay", {"track": [["z"]]}, "track with a team whose members' spaces differ"),
    ("ppo", "CartPole-v1", {"max_action_change": 1}, "max_action_change with an action that is not a Box"),
    ("ppo", "tfrl/Spread-v0", {"vary": {"delay": 1}}, "vary with a team"),
    ("ppo", "tfrl/Spread-v0", {"novelty_weight": 0.1}, "novelty_weight with a team"),
    ("options", "CartPole-v1", {"limits": {0: [-1, 1]}}, "limits with options"),
    ("dqn", "CartPole-v1", {"device": "cpu:0,cpu:1"}, "several devices or workers with"),
]


@pytest.mark.parametrize(("algo", "env", "asked", "message"), REFUSED)
def test_each_conflict_is_refused_before_anything_is_built(algo, env, asked, message, monkeypatch):
    assert len(REFUSED) + 1 == len(CONFLICTS)  # the other is tested below
    monkeypatch.setattr(training, "assemble", None)
    with pytest.raises(tfrl.InputError, match=f"Cannot combine {message}"):
        tfrl.fit(algo, env, **asked)
    assert not list(Path().iterdir())


def test_limits_are_refused_on_several_replicas():
    with pytest.raises(tfrl.InputError, match="Cannot combine limits with several devices"):
        check_conflicts("ppo", settings_of("ppo", limits={0: [-1, 1]}), is_replicated=True)


def test_a_feature_that_an_algorithm_lacks_is_refused_with_those_that_have_it():
    with pytest.raises(tfrl.InputError, match=r"dqn has no setting critic_only.*ppo, apg, sac, ddpg, td3\."):
        settings_of("dqn", critic_only="load")
