"""The models in saved_models/."""

import json
from collections import Counter

import pytest

import tfrl
from tests.support import ROOT
from tfrl.config.resolution import Config
from tfrl.experiments.comparing import Asked
from tfrl.experiments.scoring import score
from tfrl.export.checks.audit import audit_version
from tfrl.runtime.manifest import FORMAT_VERSION, versions

MODELS = ROOT / "saved_models"
FOLDERS = sorted(path.parent for path in MODELS.glob("*/score.json"))
SCORES = {
    folder / number: stated
    for folder in FOLDERS
    for number, stated in json.loads((folder / "score.json").read_text()).items()
}
EPISODES = 16


def test_each_model_has_one_small_version_that_the_server_and_the_readme_list():
    algos = Counter(Config.load(folder / "config.yaml").algo for folder in FOLDERS)
    assert algos == {"metalight": 1, "options": 1, "ppo": 4, "qmix": 1}
    assert sum(path.stat().st_size for folder in FOLDERS for path in folder.rglob("*")) < 10**7
    assert set(SCORES) == {version for folder in FOLDERS for version in versions(folder).values()}
    assert len(SCORES) == len(FOLDERS)
    lines = (MODELS / "README.md").read_text().replace("\N{MINUS SIGN}", "-").splitlines()
    for version, stated in SCORES.items():
        assert f'base_path: "/models/{version.parent.name}"' in (MODELS / "models.config").read_text()
        (row,) = [line for line in lines if line.startswith(f"| `{version.parent.name}` | {version.name} |")]
        assert all(f" {one['mean_return']:,.1f}" in row.replace("*", "") for one in (stated, stated["baseline"]))


@pytest.mark.parametrize("version", SCORES, ids=lambda version: f"{version.parent.name}-{version.name}")
def test_it_reproduces_its_test_vectors_and_on_other_episodes_its_score(version):
    assert {name: one["status"] for name, one in audit_version(version).items()} == {"onnx": "ok", "savedmodel": "ok"}
    config = Config.load(version.with_name("config.yaml"))
    manifest = tfrl.load_policy(version).manifest
    assert (manifest["env"], manifest["env_args"], manifest["seed"]) == (config.env, config.env_args, config.seed)
    assert manifest["format_version"] == FORMAT_VERSION
    stated, found = SCORES[version], score(str(version), config.env, {}, Asked(EPISODES, seed=2))
    noise = stated["std_return"] * (1 / EPISODES + 1 / stated["episodes"]) ** 0.5
    assert found["mean_return"] == pytest.approx(stated["mean_return"], abs=3 * noise + 1e-6)
