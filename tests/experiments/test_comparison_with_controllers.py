"""`evaluate` beside the user's controller, its trace and its picture, and exporting without the simulator."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import tfrl
from tests.plants import Lag, Proportional
from tests.support import SMALL
from tfrl.training.evaluation import episode_seeds

RULE, PLANT = "tests.plants:Proportional", "tests.plants:Lag"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tfrl.fit("ppo", Lag, track=[0, 1], steps=512, out=tmp_path_factory.mktemp("lag"), **SMALL)


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def returns_in(rows, name):
    return np.reshape(
        [float(row["reward"]) for row in rows if row["controller"] == name and row["reward"]], (-1, 20)
    ).sum(1)


@pytest.mark.parametrize("exported", [False, True])
def test_both_play_the_same_episodes_and_the_interval_is_the_paired_one(run, cli, exported):
    policy = run.export(formats=["onnx"], offline=True) if exported else run.path
    command = "evaluate", policy, "--env", PLANT, "--baseline", RULE, "--episodes", 9
    found = cli(*command, "--trace", "t.csv", "--plot", "t.png", "--json").json
    rows, theirs = rows_of("t.csv"), found["baselines"][RULE]
    starts = [float(row["observation_1"]) for row in rows if row["step"] == "0"]
    assert starts == pytest.approx(2 * [Lag().reset(seed=seed)[0][1] for seed in episode_seeds(0, 9)])
    paired = stats.ttest_rel(returns_in(rows, "policy"), returns_in(rows, RULE))
    assert theirs["interval"] == pytest.approx(list(paired.confidence_interval()), abs=1e-5)
    assert theirs["difference"] == pytest.approx(found["mean_return"] - theirs["mean_return"])
    assert Path("t.png").read_bytes().startswith(b"\x89PNG")
    assert "95% interval" in (text := cli(*command).out) and "is worse than" in text and "saturated" in text


def test_moves_and_saturation_on_a_known_controller_that_is_made_afresh_for_each_episode(run):
    class Steps:
        count = 0

        def act(self, observation):
            self.count += 1
            return 400 if self.count <= 5 else 100

    found = run.evaluate(3, baselines=[Steps])["baselines"]["Steps"]["actions"]
    assert found == {"action_0": {"mean_change": pytest.approx(300 / 19), "largest_change": 300, "saturated": 0.25}}


def test_an_instance_is_reset_and_a_function_is_a_controller_too(run):
    class Tiring(Proportional):
        def reset(self):
            self.left = 20

        def act(self, observation):
            self.left -= 1
            return super().act(observation) if self.left >= 0 else 0

    found = run.evaluate(3, baselines=[Proportional, Tiring(), Proportional().act])["baselines"]
    assert len(found) == 3 and len({one["mean_return"] for one in found.values()}) == 1


def test_an_environments_own_baseline_is_traced_with_its_actions(cli):
    where = "--env", "tfrl/Traffic-v0", "--env-arg", "seconds=300", "--episodes", 2, "--json"
    fast = cli("evaluate", "--baseline", "max_pressure", *where).json
    assert cli("evaluate", "--baseline", "max_pressure", *where, "--trace", "t.csv").json[
        "mean_return"
    ] == pytest.approx(fast["mean_return"])
    assert len({row["action"] for row in rows_of("t.csv")}) > 1


def test_a_name_that_looks_like_a_formula_stays_text(cli):
    Path("=$a$.py").write_text("def rule(observation): return observation[1]")
    flags = "--env", PLANT, "--episodes", 1, "--trace", "t.csv", "--plot", "t.svg"
    assert cli("evaluate", "--baseline", "=$a$.py:rule", *flags).status == 0
    assert rows_of("t.csv")[0]["controller"] == "'=$a$.py:rule" and "=$a$.py:rule" in Path("t.svg").read_text()


@pytest.mark.parametrize(
    ("code", "status", "complaint"),
    [
        ("def rule(observation): return float('nan')", 2, "returned nan"),
        ("def rule(observation): return [1, 2]", 2, "of the shape (1,)"),
        ("rule = 3", 2, "is no controller"),
        ("class rule:\n def __init__(self, gain): pass", 2, "needs arguments"),
        ("def rules(observation): pass", 2, "Did you mean 'rules'"),
        ("def rule(observation): return 1 / 0", 1, "Your own code stopped"),
    ],
)
def test_a_broken_controller_is_named(cli, code, status, complaint):
    Path("c.py").write_text(code)
    finished = cli("evaluate", "--baseline", "c.py:rule", "--env", PLANT)
    assert finished.status == status and complaint in finished.err


class TestOffline:
    @pytest.fixture
    def away(self, run):
        """The run on a machine that lacks its simulator."""
        config = shutil.copytree(run.path, Path("away")) / "config.yaml"
        config.write_text(config.read_text().replace(PLANT, "no_such_module:Plant"))
        return config.parent

    def test_it_needs_no_environment_and_says_that_nothing_was_played(self, away, cli):
        assert cli("export", away).status == 2
        version = cli("export", away, "--offline", "--json").json["version"]
        manifest = cli("inspect", version, "--json").json
        assert manifest["offline"] and [one["episodes"] for one in manifest["verification"].values()] == [0, 0]
        assert "No episodes were played" in cli("inspect", version).out and cli("verify", version).status == 0

    def test_it_refuses_a_wrong_file(self, away, monkeypatch):
        from tfrl.runtime.local import OnnxFile

        call = OnnxFile.__call__
        monkeypatch.setattr(
            OnnxFile, "__call__", lambda file, inputs: call(file, inputs | {"state": 0 * inputs["state"]})
        )
        with pytest.raises(tfrl.VerificationError, match="differs"):
            tfrl.load_run(away).export(formats=["onnx"], offline=True)

    def test_a_quantised_file_is_judged_by_its_actions(self, away, cli):
        flags = "export", away, "--offline", "--format", "onnx", "--quantize", "int8"
        assert "at an unknown cost" in cli(*flags).err
        assert "its actions stray by" in cli(*flags, "--tolerance", 0).err

    @pytest.mark.parametrize("content", [None, b"", b"PK\x03\x04"])
    def test_a_lost_sample_comes_back_as_the_message_says(self, run, cli, content):
        path = shutil.copytree(run.path, Path("copy")) / "inputs.npz"
        path.unlink() if content is None else path.write_bytes(content)
        refused = cli("export", "copy", "--offline")
        assert refused.status == 2 and "--resume copy" in refused.err
        assert cli("train", "--resume", "copy").status == 0
        assert cli("export", "copy", "--offline", "--format", "onnx").status == 0
