"""Each check of the gate refuses what it is for, lets right work pass, and is forced only by its own name."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.support import ROOT, SMALL, interrupted
from tfrl.export.checks.returns import ReturnJudge
from tfrl.export.gate import GATE
from tfrl.specs.contract import Contract
from tfrl.support.scores import Score, gap_to_training

ONNX = {"formats": ["onnx"]}
QUICK = SMALL | {"steps": 2048, "gamma": 0, "learning_rate": 0.02}


class Follow(gym.Env):
    """Pays for an action that equals the reading, times `sign`. One episode is one step."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, sign=1, centre=0, bound=1e3, unit=None):
        self.sign, self.centre, self.observation_space = sign, centre, spaces.Box(-bound, bound, (1,))
        self.units = unit and {"observation_0": unit}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.uniform(-1, 1)
        return [self.centre + self.wanted], {}

    def step(self, action):
        return [self.centre], 1 - abs(action[0] - self.sign * self.wanted), True, False, {}


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return tfrl.fit("ppo", Follow, env_args={"unit": "K"}, out=tmp_path_factory.mktemp("good"), **QUICK)


@pytest.fixture(scope="module")
def published(good, tmp_path_factory):
    return good.export(tmp_path_factory.mktemp("published"), **ONNX).parent


@pytest.fixture
def live(published):
    return Path(shutil.copytree(published, "live"))


def refusals(run, out="model", **options):
    """The names of the checks that refuse it."""
    before = sorted(Path(out).glob("*"))
    with pytest.raises(tfrl.VerificationError, match="Nothing was published") as refusal:
        run.export(out, **ONNX | options)
    assert sorted(Path(out).glob("*")) == before
    return {check.name for check in GATE if f"--force {check.name}." in str(refusal.value)}


def test_the_same_run_can_be_published_again_and_is_compared_by_default(good, live):
    manifest = json.loads((good.export(live, **ONNX) / "manifest.json").read_text())
    assert manifest["against"]["mean_return"] == manifest["against"]["its_mean_return"] and not manifest["forced"]


def test_a_worse_policy_does_not_replace_a_better_one_whatever_else_is_forced(live, capfd):
    poor = tfrl.fit("ppo", Follow, **QUICK | {"steps": 128, "learning_rate": 1e-5})
    assert refusals(poor, live) == refusals(poor, live, force=True) == {"worse"}
    assert json.loads((poor.export(live, force="worse", **ONNX) / "manifest.json").read_text())["forced"] == ["worse"]
    poor.export(live, offline=True, **ONNX)
    assert "Not compared with live/2" in capfd.readouterr().err
    with pytest.raises(tfrl.InputError, match="Did you mean 'worse'"):
        poor.export(live, force="worst")


@pytest.mark.parametrize("change", [{"unit": "C"}, {"bound": 500}, {"centre": 273}])
def test_a_version_that_means_something_else_by_its_inputs_is_refused(change, good, live):
    manifest = json.loads((live / "1/manifest.json").read_text())
    if "unit" in change:
        manifest["units"]["observation_0"] = "C"
    elif "bound" in change:
        manifest["units"], manifest["spaces"]["observation"]["high"] = {}, 500
    else:
        manifest["trained_range"]["observation"] = {"low": 272, "high": 274}
    (live / "1/manifest.json").write_text(json.dumps(manifest))
    assert refusals(good, live) == {"meaning"}


def test_a_version_may_not_drop_a_safeguard(good, live):
    assert refusals(good, live, check_bounds=False) == refusals(good, live, fallback=0.5) == {"safeguards"}


def test_a_return_far_below_the_runs_is_refused(good):
    assert refusals(tfrl.load_run(good.path, env_args={"sign": -1})) == {"return"}
    assert refusals(tfrl.load_run(good.path, env_args={"unit": "C"})) == {"environment"}


def test_weights_that_are_not_the_scored_ones_are_refused(good):
    run = tfrl.load_run(good.path)
    bias = run.model.head.actor.dense[-1].bias
    bias.assign(bias + 0.01)
    assert refusals(run) == refusals(run, offline=True) == {"edited"}


def test_a_layer_whose_code_was_edited_is_refused(cli):
    plant = """import gymnasium, keras
class Plant: observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
class Scale(keras.Layer):
    def call(self, observation): return 1.0 * observation
"""
    Path("edited_plant.py").write_text(plant)
    Path("logs.csv").write_text("observation_0,action_0\n" + "".join(f"{x},{x}\n" for x in np.linspace(-1, 1, 50)))
    given = {"preprocess": "edited_plant.py:Scale", "imitate": "logs.csv", "imitation_updates": 50, "hidden": [4]}
    tfrl.fit("ppo", "edited_plant.py:Plant", steps=0, out="run", **given)
    from tfrl.support.importing import import_attribute

    import_attribute(f"{Path('edited_plant.py').resolve()}:Scale", "layer").call = lambda self, seen: -seen
    assert refusals(tfrl.load_run("run"), offline=True) == {"edited"}


def test_an_unfinished_run_is_refused_until_it_is_resumed_and_an_open_run_follows_its_folder():
    interrupted(lambda: tfrl.fit("ppo", Follow, out="run", keep_best=False, **QUICK), at_step=256)
    run = tfrl.load_run("run")
    assert refusals(run) == {"unfinished"}
    tfrl.load_run("run").resume()
    manifest = json.loads((run.export("model", **ONNX) / "manifest.json").read_text())
    assert manifest["env_steps"] == 2048 and manifest["final_evaluation"]["mean_return"] == run.mean_return


def test_a_run_without_an_update_is_refused_and_a_short_one_has_a_short_warm_up():
    small = {"steps": 64, "hidden": [4], "batch_size": 8, "buffer_size": 64, "eval_episodes": 2}
    assert refusals(tfrl.fit("td3", Follow, warmup_steps=1000, **small)) == {"untrained"}
    from tfrl.config.resolution import Choices, resolve

    for algo in ("td3", "ddpg", "sac", "dqn"):
        for preset in tfrl.config.registry.find(algo).presets:
            assert resolve(Choices(algo=algo, steps=100), preset).settings.warmup_steps <= 50


def test_an_int8_file_that_is_wrong_on_rare_inputs_is_refused(good, monkeypatch):
    from tfrl.export.building import Build

    def central_rows(build):
        rows = build._verifier.visited["observation"]
        return [{"observation": rows[np.abs(rows).ravel().argsort()[:8]]}]

    monkeypatch.setattr(Build, "_calibration", central_rows)
    assert refusals(good, quantize="int8", tolerance=10) == {"rare"}
    good.export("model", quantize="float16", **ONNX)


def test_a_measured_loss_is_never_passed_as_chance(good):
    """The new policy earns as much, but for a crash in 2% of the episodes, which proves nothing."""

    def play(function, contract, episodes):
        crashes = np.random.default_rng(1).random(episodes) < 0.02
        return SimpleNamespace(returns=10.0 - function * 400 * crashes, repeats=0)

    contract = Contract(good.spec)
    for episodes in (100, None):
        judge = ReturnJudge(play, {"observation": np.zeros((2, 1), np.float32)}, contract, episodes)
        assert judge.against((0, contract))((1, contract), 0.05).is_worse
        assert not judge.against((1, contract))((1, contract), 0.05).is_worse


def test_only_a_gross_gap_to_training_counts_against_a_trial_that_has_learned_nothing():
    rng = np.random.default_rng(0)
    at_random, learned = rng.normal(22, 11, 100).tolist(), rng.normal(400, 150, 100).tolist()
    assert not gap_to_training(Score(9, 1, 100), at_random, at_random)
    assert gap_to_training(Score(-20, 1, 100), at_random, at_random)
    assert gap_to_training(Score(100, 20, 100), at_random, learned)
    assert not gap_to_training(Score(500, 0, 100), at_random, learned)


def test_the_manual_lists_every_check():
    page = (ROOT / "docs/export.md").read_text()
    assert all(f"| `{check.name}` |" in page for check in GATE)
