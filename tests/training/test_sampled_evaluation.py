"""Evaluations that sample their actions."""

import re
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.support import ROOT, SMALL


class Alternating(gym.Env):
    """Pays for each change of action, and shows nothing."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.past = []
        return np.zeros(1), {}

    def step(self, action):
        self.past.append(action)
        return np.zeros(1), float(len(set(self.past[-2:])) == 2), False, len(self.past) == 21, {}


def test_a_policy_that_leans_on_its_randomness_is_explained_and_not_published(cli, capfd):
    run = tfrl.fit("ppo", Alternating, steps=1024, out="run", eval_every=1024, eval_sampled=True, **SMALL)
    assert run.mean_return == 0 and "tfrl evaluate RUN --sampled" in capfd.readouterr().err
    assert cli("evaluate", "run", "--sampled", "--json").json["mean_return"] == pytest.approx(10, abs=1.5)
    with pytest.raises(tfrl.VerificationError, match="--force exploration"):
        run.export("model", formats=["onnx"])
    version = run.export("model", formats=["onnx"], force="exploration")
    assert "never explores" in cli("evaluate", version, "--sampled").err


@pytest.mark.parametrize("name", sorted(path.parent.name for path in ROOT.glob("tests/fixtures/runs/*/run.json")))
def test_every_algorithm_plays_sampled_episodes_without_the_memory_for_its_replay(name):
    if name.startswith("sumo"):
        pytest.importorskip("sumo")
    shutil.copytree(ROOT / "tests/fixtures/runs/files", "files")
    config = Path(shutil.copytree(ROOT / "tests/fixtures/runs" / name, "run"), "config.yaml")
    config.write_text(re.sub(r"(buffer_size|buffer_episodes): \d+", r"\1: 1000000000", config.read_text()))
    assert tfrl.load_run("run").evaluate(2, sampled=True)["episodes"] == 2
