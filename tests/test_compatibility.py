"""What earlier releases stored must open and go on. The fixtures are never rebuilt: a new format adds new ones."""

import shutil

import numpy as np
import pytest

import tfrl
from tests.support import ALL_FORMATS, ROOT
from tfrl import seeds
from tfrl.agents.options import storage
from tfrl.envs.power.env import Power

FIXTURES = ROOT / "tests" / "fixtures"


def test_a_stored_run_scores_as_it_did_and_trains_on():
    run = tfrl.load_run(shutil.copytree(FIXTURES / "run", "run"))
    assert run.evaluate(episodes=4)["mean_return"] == pytest.approx(453, abs=5)
    assert run.config.settings.convolutions == ()  # its format flattened images
    with np.load(FIXTURES / "version" / "test_vectors.npz") as vectors:
        np.testing.assert_allclose(run.policy(dict(vectors))["scores"], vectors["scores"], atol=1e-5)
    longer = run.resume(steps=2 * 20_480)
    assert longer.result["env_steps"] == 40_960 and longer.mean_return > 200


def test_a_stored_version_verifies_and_plays(cli):
    findings = cli("verify", FIXTURES / "version", "--json").json["formats"]
    assert {name: finding["status"] for name, finding in findings.items()} == dict.fromkeys(ALL_FORMATS, "ok")
    played = cli("evaluate", FIXTURES / "version", "--episodes", 4, "--json").json
    assert played["mean_return"] == pytest.approx(453, abs=5)


def test_stored_options_join_a_new_run_unchanged():
    path = FIXTURES / "options.npz"
    run = tfrl.fit("options", steps=320, load_options=path, freeze_options=True, pictures=False)
    assert run.result["options"][1]["runs"] > 0
    np.testing.assert_equal(storage.read(run.path).arrays, storage.read(path).arrays)


def test_a_layout_seed_names_the_same_radio_network():
    layout = Power(layout_seed=11).reset(seeds.root(0, 0), 1)
    np.testing.assert_allclose(layout["senders"][0, 0], [-0.411515, -0.2206145], rtol=1e-5)
    np.testing.assert_allclose(layout["path_gain"][0, 0, 0], 25189.82, rtol=1e-4)
