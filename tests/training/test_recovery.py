"""Full disks, damaged files, kills and non-finite data."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tfrl
from tests.policy.test_spaces import SMALL_AGENTS
from tests.python_envs import AnyTeam, Anything
from tests.support import ROOT, checkpoint_paths
from tfrl.experiments import folder
from tfrl.training.checkpoints import Checkpoints


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_keeps_the_last_checkpoint_and_says_how_to_go_on(cli):
    run = Path(shutil.copytree(ROOT / "tests/fixtures/run", "my run"))
    (run / "checkpoints/.22528.npz.partial").symlink_to("/dev/full")
    failed = cli("train", "--resume", run, "--steps", 22_528)
    assert failed.status == 1 and "No space left" in failed.err and "--resume 'my run'" in failed.err
    resumed = cli("train", "--resume", run, "--json")
    assert resumed.json["env_steps"] == 22_528 and "checkpoint at step 20,480" in resumed.err


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_any_damage_to_the_newest_checkpoint_gives_it_or_the_one_before_whole(data):
    groups, checkpoints = {"weights": [tf.Variable(np.zeros(4)), tf.Variable(np.zeros(2))]}, Checkpoints(Path(), "ppo")
    for step in (1, 2):
        for variable in groups["weights"]:
            variable.assign(np.full(variable.shape, float(step)))
        checkpoints.save(step, groups, b"%d" % step)
    content = bytearray(checkpoints.paths()[0].read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    content[place] ^= data.draw(st.integers(1, 255))
    checkpoints.paths()[0].write_bytes(content[:place] if data.draw(st.booleans()) else content)
    step, state, _ = checkpoints.restore(groups)
    assert state == b"%d" % step and all((variable.numpy() == step).all() for variable in groups["weights"])


def test_a_run_killed_before_it_began_frees_its_folder(cli, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(folder, "write_record", killed)
    assert cli("train", "--out", "run").status == 130
    assert "before its first checkpoint" in cli("train", "--resume", "run").err
    assert cli("train", "--out", "run").status == 130  # and not 2, for a folder that is in use


@pytest.mark.slow
@pytest.mark.parametrize("algo", SMALL_AGENTS)
def test_every_agent_stops_at_non_finite_data(algo):
    class Spiking(spaces.Box):
        samples = 0

        def sample(self):
            self.samples += 1
            return super().sample() + (np.inf if self.samples == 37 else 0)

    kind, action = AnyTeam if algo == "qmix" else Anything, spaces.Box(0, 1) if algo == "td3" else spaces.Discrete(2)
    with pytest.raises(tfrl.TrainingError, match=r"inf in observation at step \d+"):
        tfrl.fit(
            algo, lambda: kind(Spiking(0, 1), action), steps=1000, out="run", checkpoint_seconds=0, **SMALL_AGENTS[algo]
        )
    assert checkpoint_paths("run")
