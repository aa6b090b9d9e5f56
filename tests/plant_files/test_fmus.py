"""Plants that are FMUs."""

import math
import os
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.plant_files.fmus import PLANT, tank_plant
from tests.support import SMALL
from tfrl.envs.source import EnvSource
from tfrl.experiments.planning import Request, make_plan

QUIET = "noise: {level: 0}\n"


def levels(env, valve, steps, seed=0):
    env.reset(seed)
    return [env.step({"action": np.float32([valve])}).info["level"] for _ in range(steps)]


def exact(valve, steps, area=1.0):
    settled = valve / 40
    return [settled + (1 - settled) * math.exp(-0.2 * step / area) for step in range(1, steps + 1)]


@pytest.mark.parametrize("kind", [{}, {"version": 3}, {"once": True}, {"resets": False}, {"fixed": 0.125}], ids=str)
def test_copies_follow_the_equation_and_keep_apart(kind):
    """One call for each step would miss the exact answer by 0.04."""
    source = EnvSource(tank_plant(**kind), {})
    with closing(source.make()) as first, closing(source.make({"area": 2})) as second:
        for _ in range(2):
            first.reset(0), second.reset(1)
            steps = [
                [env.step({"action": np.float32([80])}).info["level"] for env in (first, second)] for _ in range(20)
            ]
            np.testing.assert_allclose(np.transpose(steps), [exact(80, 20), exact(80, 20, area=2)], atol=0.012)


def test_an_fmu_that_allows_one_instance_gets_a_process_for_each():
    source = EnvSource(tank_plant(once=True), {})
    with closing(source.make()) as first, closing(source.make()) as second:
        assert len({first._copy._process.pid, second._copy._process.pid, os.getpid()}) == 3
    assert make_plan(Request(env="plant.yaml")).config.settings.num_envs == 8


def test_outputs_of_both_float_types_keep_their_order():
    tank_plant(version=3)
    Path("plant.yaml").write_text(PLANT.replace("{level: [0, 3]}", "{percent: [0, 150], level: [0, 3]}") + QUIET)
    with closing(EnvSource("plant.yaml", {}).make()) as env:
        assert env.reset(0)["observation"][:2].tolist() == [50, 1]


def test_the_task_has_the_files_names_units_and_episodes():
    source = EnvSource(tank_plant(QUIET + "disturbances: {outflow: [0.03, 0.04]}\nepisode_steps: 90\nmove_cost: 2"), {})
    about = source.spec.about
    assert [about.label(one) for one in about.names] == ["level (m)", "level_set_point (m)", "valve (%)"]
    assert (about.step_seconds, about.safe_action, source.step_limit) == (10, [0], 90)
    with closing(source.make()) as env:
        first = env.reset(3)["observation"]
        outcomes = [env.step({"action": np.float32([40 if step else 50])}) for step in range(90)]
        assert env.reset(3)["observation"].tolist() == first.tolist() != env.reset(4)["observation"].tolist()
    seen = np.array([one.inputs["observation"] for one in outcomes])
    assert [one.last for one in outcomes] == [False] * 89 + [True]
    assert (np.flatnonzero(np.diff(seen[:-1, 1])) + 2).tolist() == [30, 60]
    assert outcomes[0].reward == pytest.approx(-abs(seen[0, 0] - first[1]) / 1.0 - 2 * 10 / 100, abs=1e-6)
    assert 0.5 <= seen[-1, 0] <= 0.68  # the outflow has stepped


def test_a_reward_function_replaces_the_usual_one():
    Path("costs.py").write_text("def reward(now, before):\n    return now['level'] - before['level'] - now['valve']\n")
    tank_plant("reward: costs.py:reward")
    Path("elsewhere").mkdir(), os.chdir("elsewhere")
    with closing(EnvSource("../plant.yaml", {}).make()) as env:
        env.reset(0)
        outcome = env.step({"action": np.float32([80])})
    assert outcome.reward == pytest.approx(outcome.info["level"] - 1 - 80)


@pytest.mark.parametrize("kind", [{}, {"version": 3}, {"once": True}, {"once": True, "crashes": True}], ids=str)
def test_a_failed_solver_ends_the_episode_at_a_cost_and_is_counted(kind):
    with closing(EnvSource(tank_plant("parameters: {overflow: 2}", **kind), {}).make()) as env:
        env.reset(0)
        outcomes = [env.step({"action": np.float32([100])})]
        while not outcomes[-1].last:
            outcomes.append(env.step({"action": np.float32([100])}))
        assert (len(outcomes), outcomes[-1].terminated, outcomes[-1].metrics) == (6, True, {"solver_failed": 1})
        assert outcomes[-1].reward <= -(env.step_limit - 5)
        np.testing.assert_allclose(levels(env, 60, 10), exact(60, 10), atol=0.01)


def test_the_file_implies_the_settings_and_the_user_overrides_them():
    name = tank_plant("parameters: {area: [0.8, 1.2]}\nlimits: {level: [null, 2]}\nlimit_rate: 0.1")
    config = make_plan(Request(env=name)).config
    settings = config.settings
    assert (config.algo, config.steps, settings.track) == ("ppo", 2_000_000, (("level", "level_set_point"),))
    assert (settings.limits, settings.limit_rate) == ({"level": (None, 2)}, 0.1)
    assert settings.vary == {"gain": [0.7, 1.3], "delay": [0, 2], "offset": 0.15, "args": {"area": [0.8, 1.2]}}
    other = make_plan(Request(algo="sac", env=name, settings={"vary": {"delay": 0}, "limit_rate": 0.2})).config.settings
    assert (other.track, other.limit_rate, other.vary) == (settings.track, 0.2, settings.vary | {"delay": 0})


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        (
            ("valve", "vlave"),
            {},
            "Unknown input of the FMU: 'vlave'. Did you mean 'valve'. Choose from: outflow, valve",
        ),
        (("level", "height"), {}, "Unknown output of the FMU: 'height'. Choose from: level"),
        (("valve", "area"), {}, "area is Real with the causality parameter, and no input .* Those are: valve, outflow"),
        (("model", "units: {level: cm}\nmodel"), {}, "The FMU has level in m, and the plant file in cm"),
        (("model", "parameters: {aera: 2}\nmodel"), {}, "Unknown parameter of the FMU: 'aera'"),
        (
            ("[0, 3]}\nset_points: {level: [0.6, 1.6]", "[50, 300]}\nset_points: {level: [60, 160]"),
            {},
            "starts with level at 1 m",
        ),
        (("tank.fmu", "other.fmu"), {}, "Cannot read .*other.fmu"),
        (("", ""), {"kind": "ModelExchange"}, "not for co-simulation"),
        (("", ""), {"platform": "win64"}, "no binary for linux64, but only win64"),
        (("", ""), {"fixed": 3}, "fails in its first step of 10 s, .* a multiple of its own step"),
    ],
)
def test_mistakes_are_refused_with_what_exists(change, kind, message):
    tank_plant(**kind)
    Path("plant.yaml").write_text(PLANT.replace(*change))
    with pytest.raises(tfrl.InputError, match=message):
        EnvSource("plant.yaml", {})


def test_an_fmu_alone_is_answered_with_its_plant_file(cli):
    tank_plant()
    finished = cli("train", "--env", "tank.fmu")
    assert finished.status == 2 and "inputs: {valve: [LOW, HIGH], outflow: [LOW, HIGH]}" in finished.err
    Path("tank.fmu").write_bytes(Path("tank.fmu").read_bytes()[:500])
    assert "is no FMU, or is damaged" in cli("train", "--env", "plant.yaml").err


def test_it_runs_only_where_the_user_names_it(cli):
    name = tank_plant("parameters: {area: [0.8, 1.2]}")
    Path("config.yaml").write_text(f"env: {name}\n")
    assert "name that code yourself too: --env" in cli("train", "--config", "config.yaml").err
    run = tfrl.fit(env=Path(name), steps=2048, workers=1, **SMALL)
    version = run.export("saved", formats=["onnx"], force=["exploration"])
    assert str(Path.cwd()).encode() not in (version / "model.onnx").read_bytes()
    assert "may not choose code to run" in cli("evaluate", "saved").err
    assert cli("evaluate", "saved", "--env", name, "--episodes", 2, "--json").json["metrics"] == {"solver_failed": 0}


@pytest.mark.optimized
@pytest.mark.skipif(not shutil.which("omc"), reason="OpenModelica is not installed")
def test_an_fmu_of_openmodelicas_trains_and_its_controller_goes_back_into_one(tmp_path):
    """Random actions trip this reactor, after which its other copies must go on."""
    from benchmarks.fmu import closed_loop_difference, compile_reactor
    from examples.reactor import Reactor

    plant = compile_reactor(tmp_path)
    with closing(EnvSource(plant, {}).make()) as env:
        (true := Reactor()).reset(seed=0), env.reset(0)
        true.concentration, true.kelvin = 0.88, 324.2
        for _ in range(10):
            expected, found = true.step([301])[-1], env.step({"action": np.float32([301])}).info
            assert found["kelvin"] == pytest.approx(expected["kelvin"], abs=0.06)
    version = tfrl.fit(env=str(plant), steps=60_000, eval_episodes=16).export("saved", formats=["fmu"])
    difference, last_error = closed_loop_difference(tmp_path / "Reactor.fmu", version)
    assert difference < 1e-3 and last_error < 0.01
