"""The models in saved_models/."""

import json

import pytest

import tfrl
from tests.support import ROOT
from tfrl.config.resolution import Config
from tfrl.experiments.scoring import score
from tfrl.export.checks.audit import audit_version

MODELS = ROOT / "saved_models"
FOLDERS = sorted(path.parent for path in MODELS.glob("*/score.json"))
EPISODES = 16


def test_each_agent_has_a_small_model_that_the_server_and_the_readme_list():
    algos = [Config.load(folder / "config.yaml").algo for folder in FOLDERS]
    assert sorted(algos) == ["ddpg", "metalight", "metalight", "options", "ppo", "qmix"]
    assert sum(path.stat().st_size for folder in FOLDERS for path in folder.rglob("*")) < 10**7
    for folder in FOLDERS:
        assert f'base_path: "/models/{folder.name}"' in (MODELS / "models.config").read_text()
        (row,) = [
            line for line in (MODELS / "README.md").read_text().splitlines() if line.startswith(f"| `{folder.name}`")
        ]
        assert (
            f"{json.loads((folder / 'score.json').read_text())['mean_return']:,.1f}".replace("-", "\N{MINUS SIGN}")
            in row
        )


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_it_reproduces_its_test_vectors_and_on_other_episodes_its_score(folder):
    assert {name: one["status"] for name, one in audit_version(folder / "1").items()} == {
        "onnx": "ok",
        "savedmodel": "ok",
    }
    config, manifest = Config.load(folder / "config.yaml"), tfrl.load_policy(folder).manifest
    assert (manifest["env"], manifest["env_args"], manifest["seed"]) == (config.env, config.env_args, config.seed)
    stated, found = json.loads((folder / "score.json").read_text()), score(str(folder), None, {}, EPISODES, seed=2)
    noise = stated["std_return"] * (1 / EPISODES + 1 / stated["episodes"]) ** 0.5
    assert found["mean_return"] == pytest.approx(stated["mean_return"], abs=3 * noise + 1e-6)
