"""`--init` and extending a run change only what they are asked to."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.plants import Lag
from tests.support import SMALL
from tfrl.config.resolution import Choices, Config, resolve
from tfrl.experiments import intervals

BRIEF = SMALL | {"steps": 256, "epochs": 1, "eval_episodes": 1}


class Valve(Lag):
    def __init__(self, most=400):
        self.action_space = spaces.Box(0, most, (1,))


def wrapped():
    return gym.wrappers.TransformObservation(Valve(), lambda seen: -seen, Valve.observation_space)


def test_every_setting_is_inherited_but_those_of_one_run_and_a_named_preset_replaces_them():
    parent = resolve(Choices(settings={"fallback": 5, "target_return": 3, "clip": 0.3}), "control")
    child = resolve(Choices(settings={"learning_rate": 1e-5}), parent=parent)
    fields = parent.settings.__struct_fields__
    changed = {name for name in fields if getattr(parent.settings, name) != getattr(child.settings, name)}
    assert changed == {"learning_rate", "target_return"} and child.steps == parent.steps
    other = resolve(Choices(), "default", parent).settings
    assert (other.gamma, other.clip, other.fallback) == (0.99, 0.2, 5)


def test_other_bounds_are_refused_and_the_cure_keeps_the_amounts_and_its_anchor_ends_where_it_would_have():
    first = tfrl.fit("ppo", Valve, out="first", **BRIEF)
    with pytest.raises(tfrl.InputError, match="--imitate first"):
        tfrl.fit(env_args={"most": 800}, init="first")
    with pytest.raises(tfrl.InputError, match="wrappers"):
        tfrl.load_run("first", wrapped).resume(512)
    assert first.result["env_steps"] == 256

    cloning = {"imitate": "first", "imitation_steps": 200, "imitation_updates": 400}
    second = tfrl.fit("ppo", Valve, env_args={"most": 800}, out="second", **BRIEF | cloning)
    inputs = {"observation": np.float32([[200, 220]])}
    assert second.policy(inputs)["action"] == pytest.approx(first.policy(inputs)["action"], abs=20)
    assert second.resume(1024).config.settings.anchor_share * 1024 == 0.5 * 256
    assert first.evaluate(2, baselines=[first])["baselines"]["first"]["difference"] == pytest.approx(0, abs=1e-5)


def test_a_copied_project_uses_its_own_files():
    Path("project/run").mkdir(parents=True)
    Path("project/plant.py").touch()
    resolve(Choices(env=f"{Path('project/plant.py').resolve()}:Plant")).save(Path("project/run/config.yaml"))
    shutil.copytree("project", "copy")
    assert Config.load(Path("copy/run/config.yaml")).env == f"{Path('copy/plant.py').resolve()}:Plant"


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_the_interval_over_seeds_holds_what_it_says(seeds):
    low, high = intervals.interval(np.random.default_rng(0).normal(size=(seeds, 4000)))
    assert 0.925 < ((low <= 0) & (high >= 0)).mean() < 0.975 and intervals.summarize([1.0])["interval"] is None
