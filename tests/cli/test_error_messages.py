"""A message names the real cause, and following its advice works."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.python_envs import AnyTeam, Anything
from tests.support import ROOT, SMALL
from tfrl.envs.source import EnvSource
from tfrl.experiments.checking import _refusal
from tfrl.support.errors import import_extra, unknown
from tfrl.support.files import parse_json


@pytest.mark.parametrize(("name", "meant"), [("c", None), ("tensorrt", None), ("onxx", "onnx"), ("lite", "litert")])
def test_only_a_close_name_is_suggested(name, meant):
    message = str(unknown("format", name, ["onnx", "savedmodel", "litert", "tf-agents"]))
    assert re.findall(r"Did you mean '(.*)'", message) == [meant] * bool(meant)
    assert "Choose from: litert, onnx" in message


def test_an_id_that_a_package_registers_is_reached_as_the_refusal_says(cli, monkeypatch):
    Path("roads.py").write_text("import gymnasium\ngymnasium.register('road-v0', 'tests.python_envs:Recall')")
    monkeypatch.syspath_prepend(".")
    advice = re.search(r"as in (\S+)\.$", cli("check", "road-v0").err)[1]
    assert cli("check", advice.replace("my_package", "roads"), "--steps", 9).status == 0
    del gym.registry["road-v0"], sys.modules["roads"]


def test_an_extra_is_suggested_only_when_it_is_missing(cli, monkeypatch):
    assert "extra" not in cli("check", "mpe2.simple_sprad_v4:parallel_env").err
    Path("broken.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    monkeypatch.syspath_prepend(".")
    with pytest.raises(tfrl.InputError, match=r"installed but fails to load: libGL"):
        import_extra("broken", "A video", "video")
    with pytest.raises(tfrl.InputError, match="the 'video' extra"):
        import_extra("absent", "A video", "video")


def test_a_list_of_rewards_points_to_teams(cli):
    class Pair(Anything):
        def step(self, action):
            return 0, [1.0, 2.0], True, False, {}

    with pytest.raises(tfrl.InputError, match="PettingZoo ParallelEnv"):
        EnvSource(lambda: Pair(spaces.Discrete(2), spaces.Discrete(2)), {}).make().step({"action": np.int64(0)})


def test_a_board_game_trains_and_exports_as_its_refusal_says(cli):
    converter = re.search(r"returns (\S+)\(env\)", cli("check", "pettingzoo.classic.tictactoe_v3:env").err)[1]
    imports = "import pettingzoo.utils.conversions\nfrom pettingzoo.classic import tictactoe_v3"
    Path("game.py").write_text(f"{imports}\ndef make(): return {converter}(tictactoe_v3.env())")
    run = tfrl.fit("dqn", "game.py:make", steps=64, hidden=[8], eval_episodes=2)
    assert run.export("model", formats=["onnx"], episodes=2).is_dir()


@pytest.mark.parametrize("kind", [Anything, AnyTeam])
@pytest.mark.parametrize(
    "action", [spaces.Discrete(2), spaces.MultiDiscrete([2, 3]), spaces.Box(0, 1), spaces.Box(0, np.inf)], ids=str
)
def test_an_algorithm_that_refuses_names_only_those_that_accept(kind, action):
    source = EnvSource(lambda: kind(spaces.Box(0, 1), action), {})
    refusals = {algo: _refusal(algo, source) for algo in ("ppo", "sac", "dqn", "td3", "ddpg", "qmix", "vdn")}
    accepting = {algo for algo, refusal in refusals.items() if not refusal}
    for refusal in filter(None, refusals.values()):
        assert set(re.findall(r"\w+", refusal.partition(", use ")[2])) - {"or"} == accepting


class Leaky(tfrl.CompiledEnv):
    observation_space, action_space, step_limit = spaces.Box(-9, 9, (1,)), spaces.Discrete(2), 9

    def reset(self, seed, batch):
        return tf.fill([batch], 4.0)

    def observe(self, level):
        return {"observation": tf.sqrt(level)[:, None]}

    def step(self, level, action, seed):
        return level - 1, tf.ones_like(level), level > 9


def test_a_nan_from_a_compiled_environment_is_not_blamed_on_the_learning_rate():
    with pytest.raises(tfrl.TrainingError, match="returned nan in observation at step 5 of copy 0"):
        tfrl.fit("ppo", Leaky, steps=1, **SMALL)


def test_the_mujoco_extra_runs_fetch(cli):
    assert "ppo" in cli("check", "gymnasium_robotics:FetchReach-v4", "--steps", 5, "--json").json["algorithms"]


def test_a_version_given_as_a_model_is_served_as_the_refusal_says(cli):
    shutil.copytree(ROOT / "tests" / "fixtures" / "version", "pole/1")
    advice = cli("serving-config", "cart=pole/1").err.partition("in its place: ")[2]
    assert cli("serving-config", *shlex.split(advice)).status == 0


def test_a_stray_bracket_in_json_is_named():
    with pytest.raises(tfrl.InputError, match="Remove that bracket"):
        parse_json("[[1]]]", "flow.json")
