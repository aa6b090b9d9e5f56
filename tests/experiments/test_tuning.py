"""`tfrl tune`."""

import json
import shutil
import signal
from pathlib import Path

import msgspec
import optuna
import pytest

import tfrl
from tests.support import ROOT, start_python
from tfrl.config import registry
from tfrl.config.resolution import Choices, Config, resolve
from tfrl.experiments import search, tuning

POOR = ["--steps", 20_000, "--set", "learning_rate=1e-7", "--set", "hidden=[16]", "--set", "eval_episodes=20"]


@pytest.mark.parametrize("algo", [name for name in registry.ALGORITHMS if name != "latch"])
def test_every_default_space_gives_usable_settings(algo):
    space = search.space_for(resolve(Choices(algo=algo)).settings, {}, [])
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    drawn = [resolve(Choices(algo=algo, settings=search.draw(space, study.ask()))).settings for _ in range(5)]
    assert len(set(map(repr, drawn))) == 5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--search", "gama=0.9..1"], "Did you mean 'gamma'"),
        (["--search", "gamma=0.9"], "Give a range"),
        (["--search", "gamma=0.9..2"], "gamma cannot be 2"),
        (["--keep", "nothing"], "Unknown setting"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(cli, flags, message):
    refused = cli("tune", "--out", "study", *flags)
    assert refused.status == 2 and message in refused.err and not Path("study").exists()


def test_a_study_in_an_odd_folder_keeps_its_finished_trials_and_replaces_a_killed_one(cli, monkeypatch):
    def train(study, config, place, trial, stop):
        if trial.number == 2:
            raise KeyboardInterrupt
        (place / "run").mkdir()
        (place / "run/result.json").write_text(json.dumps({"format_version": 1, "mean_return": config.settings.clip}))
        return True

    monkeypatch.setattr(tuning.Study, "_train", train)
    flags = ["--out", "é 100%20?", "--search", "clip=0.3..0.9", "--confirm", 0, "--trials", 5]
    assert cli("tune", *flags).status == 130
    resumed = cli("tune", *flags, "--json")
    assert resumed.json["complete"] == 5 and resumed.err.count("Trial ") == 3
    assert sorted(path.name for path in Path().iterdir()) == ["é 100%20?"] and Path("é 100%20?/study.db").exists()
    assert f"clip: {resumed.json['trial_return']}" in Path(resumed.json["config"]).read_text()
    assert "another study" in cli("tune", *flags, "--steps", 5).err


@pytest.mark.slow
def test_from_a_poor_config_a_killed_and_then_shared_study_finds_a_better_one():
    command = ["-m", "tfrl", "tune", *POOR, "--trials", 6, "--confirm", 2, "--out", "study", "--json"]
    first = start_python(*command)
    finished = [first.stderr.readline() for _ in range(2)]
    first.send_signal(signal.SIGKILL)
    assert all(line.startswith(f"Trial {number}: return") for number, line in enumerate(finished)), finished

    outputs = [process.communicate(timeout=900) for process in [start_python(*command) for _ in range(2)]]
    assert [err.count("Trial ") > 0 for _, err in outputs] == [True, True], outputs
    assert sum(err.count("Trial ") for _, err in outputs) == 4
    result = next(result for out, _ in outputs if "confirmed" in (result := json.loads(out)))
    print(result)
    assert min(result["confirmed"]["best"]["returns"]) > max(result["confirmed"]["start"]["returns"])
    assert tfrl.fit(config=result["config"], steps=1).config.settings.learning_rate > 1e-5


def test_the_command_that_began_a_study_in_the_release_still_joins_it():
    stored = Config.load(ROOT / "tests" / "fixtures" / "runs" / "ppo-pixels" / "config.yaml")
    tuning.create(Path("study"), stored, {})
    shutil.copy(ROOT / "tests" / "fixtures" / "runs" / "ppo-pixels" / "config.yaml", "study")
    today = stored._replace(settings=msgspec.structs.replace(stored.settings, image_range="seen", epochs=99))
    tuning.create(Path("study"), today, {}, given=["gamma"])
    assert Config.load(Path("study/config.yaml")) == stored
    with pytest.raises(tfrl.InputError, match="another study"):
        tuning.create(Path("study"), today, {}, given=["epochs"])
