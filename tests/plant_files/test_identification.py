"""From logs to a model, and from the model to a controller for the true plant."""

import json
import shutil
from contextlib import closing
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

import tfrl
from benchmarks import from_logs
from benchmarks.logged_plants import FourTanks, Heater, Oven, Process, Reactor, write_day
from tests.support import ROOT
from tfrl.envs.source import EnvSource
from tfrl.experiments.planning import Request, make_plan
from tfrl.plants.file import read_plant_file
from tfrl.plants.fitted import FittedPlant
from tfrl.plants.identification.fitting import fit_model
from tfrl.plants.identification.least_squares import Problem, _flat, _shaped
from tfrl.plants.identification.stretches import Stretches, split
from tfrl.plants.model import FittedModel, Structure, Weights

HERE, STILL = Path(), 10**9


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    write_day(Reactor, folder := tmp_path_factory.mktemp("reactor"), seed=21)
    return folder, tfrl.identify(folder / "logs.csv", folder / "plant.yaml")


@pytest.fixture
def reactor(fitted):
    shutil.copytree(fitted[0], HERE, dirs_exist_ok=True)
    return fitted[1]


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def write_rows(rows):
    lines = (f"{13 * step},{','.join(f'{one:.6g}' for one in row)}\n" for step, row in enumerate(rows))
    Path("logs.csv").write_text("time (s),concentration,kelvin,coolant\n" + "".join(lines))


def test_the_sensitivities_are_the_free_runs_derivatives():
    rng, structure = np.random.default_rng(0), Structure(2, (0, 2), 3)
    stretches = Stretches(rng.normal(size=(9, 3, 2)), rng.normal(size=(14, 3, 2)), np.zeros((3, 2)))
    problem, count = Problem(stretches, structure, np.array([0.3, 0.1])), structure.feature_count
    weights = Weights(*(rng.normal(0, 0.3, shape) for shape in ((count, 2), (count, 4), (4, 2))))
    conditions = rng.normal(size=(3, 10))
    slopes = problem._sensitivities(weights, features := problem.run(weights, conditions), False)
    nudge = 1e-7 * rng.normal(size=slopes.shape[-1])
    nudged = problem.run(_shaped(_flat(weights) + nudge[10:], weights), conditions + nudge[:10])
    np.testing.assert_allclose((nudged - features)[..., :2].swapaxes(0, 1), slopes @ nudge, atol=1e-11)


def test_held_out_stretches_share_no_step_with_the_others():
    rng = np.random.default_rng(0)
    logs = [rng.normal(size=(length, 2)) for length in (2000, 31, 777)]
    parts = split(logs, [np.ones(len(log)) for log in logs], 1, 60, 4)
    fitted, held_out = ({(log, start + step) for log, start in part.places for step in range(60)} for part in parts)
    assert not fitted & held_out and len(fitted) > 3 * len(held_out) > 0


def test_it_finds_the_reactors_delay_and_noise(reactor):
    assert (reactor["delays"], reactor["order"]) == ({"coolant": 1}, 1)
    for name, noise in (("concentration", 0.001), ("kelvin", 0.1)):
        found = reactor["outputs"][name]
        assert found["noise"] == pytest.approx(noise, rel=0.15)
        assert found["typical_error"] < 2 * noise < found["error_of_standing_still"] / 3
    assert Path(reactor["picture"]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("kind", "order", "delays"), [(Heater, 2, [4]), (Oven, 2, [0])])
def test_it_finds_hidden_lags_and_dead_times(kind, order, delays):
    write_day(kind, HERE, seed=22)
    found = tfrl.identify("logs.csv", "plant.yaml")
    assert (found["order"], list(found["delays"].values())) == (order, delays)


def test_an_order_that_fits_better_but_forecasts_worse_is_not_taken():
    write_day(Oven, HERE, seed=21)
    assert tfrl.identify("logs.csv", "plant.yaml", seed=21)["order"] == 2


class Drum(Process):
    """(1 - 80 s) / ((150 s + 1)(50 s + 1)), which first answers the wrong way, under a PI and a wandering load."""

    file: ClassVar = {
        "step_seconds": 10,
        "inputs": {"u": [0, 100]},
        "outputs": {"y": [0, 100]},
        "set_points": {"y": [40, 60]},
    }
    hold, noise, load_ranges = 180, (0.15,), ((0, 0),)
    wandering = 0.0

    def __init__(self):
        self.outputs, self.lags, self.load, self.integral, self.rng = [50], np.zeros(2), 0, 50, np.random.default_rng(0)

    def pid(self):
        return self

    def act(self, observation):
        self.integral += 0.045 * (error := observation[1] - observation[0])
        return [self.integral + 0.8 * error]

    def advance(self, inputs, loads):
        self.load = 0.98 * self.load + 0.2 * self.wandering * self.rng.normal()
        self.lags += (1 - np.exp([-10 / 150, -10 / 50])) * (inputs[0] + self.load - 50 - self.lags)
        self.outputs = [50 + self.lags @ [2.3, -1.3]]


@pytest.mark.parametrize("wandering", [0, 3])
def test_an_inverse_response_is_no_delay_and_a_wandering_load_no_gain(wandering, monkeypatch):
    """Without the autoregression of the errors, such a load gave gains of 0.1 to 0.7."""
    monkeypatch.setattr(Drum, "wandering", wandering)
    write_day(Drum, HERE, seed=24)
    model, _ = fit_model(
        [np.loadtxt("logs.csv", delimiter=",", skiprows=1)[:, 1:]], read_plant_file(Path("plant.yaml")), 0
    )
    inputs = np.zeros((80, 2, 1))
    inputs[-70:, 1] = 0.3  # a step in the second of two stretches
    stepped = Problem(Stretches(np.zeros((70, 2, 1)), inputs, np.zeros((2, 2))), model.structure, model.change_scale)
    conditions = np.zeros((2, model.structure.state_size + 2))
    outputs = np.mean([stepped.run(Weights(*one), conditions)[..., 0] for one in zip(*model.members, strict=True)], 0)
    response = (outputs[:, 1] - outputs[:, 0]) * model.scales.std[0] / (0.3 * model.scales.std[1])
    assert model.structure.delays == (0,) and response[3] < -0.1
    assert 0.76 < response[60] < (1.3 if wandering else 1.16)  # the plant's is 0.96


def test_a_load_that_outweighs_the_moves_is_refused_since_the_members_disagree(monkeypatch):
    """Their gains are then one to four times the plant's."""
    monkeypatch.setattr(Drum, "wandering", 7)
    write_day(Drum, HERE, seed=24)
    with pytest.raises(tfrl.InputError, match="The logs leave open how y answers a step"):
        tfrl.identify("logs.csv", "plant.yaml")


def test_a_policy_that_leaves_the_logs_is_not_exported_nor_one_whose_model_was_replaced(reactor, monkeypatch):
    monkeypatch.setattr("tfrl.plants.fitted._MARGIN", -0.4)  # so that the logs seem narrow
    run = tfrl.fit(env="plant.yaml", steps=3200, eval_episodes=4, keep_best=False, limits=None)
    with pytest.raises(tfrl.VerificationError, match="where the logs have never been in"):
        run.export("saved", formats=["onnx"])
    tfrl.identify("logs.csv", "plant.yaml", seed=1)
    with pytest.raises(tfrl.InputError, match="replaced by another fit"):
        tfrl.load_run(run.path).resume(6400)


def test_a_strong_actuator_gets_a_lower_learning_rate_and_a_policy_that_chatters_is_not_exported(reactor):
    """At the usual rate, a policy for the four tanks ended in a limit cycle, with 15 times the PID's error."""

    def learning_rate():
        return make_plan(Request(env="plant.yaml")).config.settings.learning_rate

    usual = learning_rate()
    with closing(EnvSource("plant.yaml", {}).make()) as env:
        env.reset(1)
        *_, last = (env.step({"action": np.float32([296 + step % 2 * 6])}) for step in range(env.step_limit))
    assert "by 30% of their range" in FittedPlant.objection_to(last.metrics)
    edit("plant.yaml", "290", "100")
    assert learning_rate() < usual / 2


def test_a_step_of_the_compiled_model_is_the_true_plants(reactor):
    """From rest, in moments with loads of their own. The loads of closed-loop logs must not have biased the gain."""
    edit("plant.yaml", "limits:", "episode_steps: 3000\nlimits:")
    ratios = []
    with closing(EnvSource("plant.yaml", {}).make()) as env:
        for seed in range(5):
            env.reset(seed)
            own = [env.step({"action": np.float32([298 + (step >= 60)])}) and env.state["own"] for step in range(120)]
            rise = float((own[-1]["outputs"][1] - own[59]["outputs"][1])[0])
            assert (
                abs(own[60]["outputs"][1] - own[59]["outputs"][1])
                < 0.01
                < own[61]["outputs"][1] - own[60]["outputs"][1]
            )
            true, kelvins = Reactor(), []
            for step in range(120):
                true.advance([298 + (step >= 60)], (1, 350))
                kelvins.append(true.outputs[1])
            ratios.append(rise / (kelvins[-1] - kelvins[59]))
    assert np.median(ratios) == pytest.approx(1, abs=0.15)


def test_straying_from_the_logs_costs_and_is_counted(reactor):
    with closing(EnvSource("plant.yaml", {}).make()) as env:
        for coolant, strays in ((299, False), (290, True)):
            ends = []
            for seed in range(9):  # from an unusual moment, a member can run away under any coolant
                env.reset(seed)
                *_, last = (env.step({"action": np.float32([coolant])}) for _ in range(env.step_limit))
                ends.append([last.metrics["share_outside_logs"], env.state["own"]["straying"][0]])
            share, straying = np.median(ends, 0)
            assert (share > 0.5) == strays == (straying > 0.01)


@pytest.mark.parametrize("kind", [Reactor, Oven, Heater, FourTanks])
def test_a_still_set_point_is_refused_with_the_test_that_would_do(kind, cli):
    write_day(kind, HERE, seed=23, steps=6000, hold=STILL)
    finished = cli("identify", "logs.csv", "--plant", "plant.yaml")
    assert finished.status == 2 and "do not show what" in finished.err and "Log a step test" in finished.err
    assert not Path("model").exists()


@pytest.mark.parametrize("steps", [400, 6000])
@pytest.mark.parametrize("wanders", [False, True])
def test_noise_is_refused(steps, wanders, reactor):
    for seed in range(3):
        noise = np.random.default_rng(seed).normal(size=(steps, 3))
        noise = noise.cumsum(0) / np.sqrt(steps) if wanders else noise
        write_rows([0.875, 324, 300] + noise * [0.02, 2, 2])
        with pytest.raises(tfrl.InputError, match=r"Log a step test"):
            tfrl.identify("logs.csv", "plant.yaml")


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("plant.yaml", "step_seconds: 13", "step_seconds: 60", "a step every 13 s, but step_seconds is 60"),
        ("plant.yaml", "0.84", "0.6", "set_points has concentration from 0.6 to 0.91, but in the logs it kept within"),
        ("logs.csv", "kelvin", "TT101", "lacks kelvin .* It has time .s., concentration, TT101, coolant"),
        ("logs.csv", "kelvin", "kelvin [degC]", "has kelvin in degC, but its declared unit is K"),
        ("plant.yaml", "model: model", "model: plant.fmu", "Name a folder"),
    ],
)
def test_logs_that_do_not_suit_the_file_are_refused_and_the_model_is_kept(reactor, path, old, new, message):
    edit(path, old, new)
    before = Path("model/model.json").read_bytes()
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.identify("logs.csv", "plant.yaml", seed=1)
    assert Path("model/model.json").read_bytes() == before


def test_other_headings_and_gaps_are_keys_of_the_file(reactor, cli):
    edit("logs.csv", "kelvin", "TT101")
    edit("logs.csv", "\n13000,", "\n13000,Bad")
    finished = cli("identify", "logs.csv", "--plant", "plant.yaml", "--set", "log_columns={kelvin: TT101}")
    assert "line 1002: concentration" in finished.err and "--set log_gaps=split" in finished.err
    found = tfrl.identify(["logs.csv"], "plant.yaml", log_columns={"kelvin": "TT101"}, log_gaps="split")
    assert found["steps"] == reactor["steps"] - 1


def test_another_programs_files_are_not_overwritten(reactor):
    Path("model/model.json").write_text("{}")
    with pytest.raises(tfrl.InputError, match="that is not tfrl's"):
        tfrl.identify("logs.csv", "plant.yaml")


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("plant.yaml", "kelvin", "celsius", "leads from coolant to concentration, kelvin, but"),
        ("plant.yaml", "step_seconds: 13", "step_seconds: 6", "has a step of 13 s"),
        ("plant.yaml", "kelvin: K", "kelvin: degC", "has kelvin in K"),
        ("plant.yaml", "0.84", "0.6", "a model knows nothing else"),
        ("model/model.json", '"format_version": 1', '"format_version": 2', "Upgrade tfrl"),
        ("model/model.json", '"order": 1', '"order": 2', "is damaged"),
    ],
)
def test_a_model_that_does_not_suit_the_file_is_refused(reactor, path, old, new, message):
    edit(path, old, new)
    with pytest.raises(tfrl.InputError, match=message):
        EnvSource("plant.yaml", {})


def test_a_model_of_format_1_opens():
    stored = ROOT / "tests" / "fixtures" / "fitted_model_1"
    FittedModel.load(stored).save(HERE)
    content, again = (json.loads((folder / "model.json").read_text()) for folder in (stored, HERE))
    assert content == again


@pytest.mark.optimized
def test_three_commands_beat_the_pid_on_the_true_plant_within_the_limit_rate(reactor, cli, monkeypatch):
    trained = cli(
        "train",
        "--env",
        "plant.yaml",
        "--seed",
        21,
        "--steps",
        2e6,
        "--out",
        "run",
        "--export",
        "saved",
        "--format",
        "onnx",
    )
    assert trained.status == 0 and "Training apg" in trained.err, trained.err
    assert cli("evaluate", "saved", "--env", "plant.yaml", "--episodes", 10, "--report", "report.html").status == 0
    for text in (trained.out, Path("report.html").read_text(), Path("saved/1/manifest.json").read_text()):
        assert "All of this evidence comes from a model that was fitted to 6,646 steps of logs" in text
    monkeypatch.setattr(from_logs, "EPISODES", 100)
    ours, pid = from_logs.score_file("reactor", Path("saved")), from_logs.score("reactor", Reactor.pid)
    assert ours[0] < 0.9 * pid[0] and ours[1] <= 2
