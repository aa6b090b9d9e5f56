"""Real SUMO, on a junction that its own netgenerate makes: three lanes an arm, with right turns."""

import shlex
import subprocess
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import tfrl
from tfrl import InputError
from tfrl.envs.source import EnvSource
from tfrl.simulators.traffic.sumo.junction import Sumo
from tfrl.simulators.traffic.sumo.network import SumoNetwork
from tfrl.training.baselines import evaluate_baseline

sumo = pytest.importorskip("sumo")
FLOWS = {"left0A0": "A0right0", "top0A0": "A0bottom0", "bottom0A0": "A0right0"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    net, routes = (tmp_path_factory.mktemp("sumo") / name for name in ("cross.net.xml", "cross.rou.xml"))
    grid = ["--grid", "--grid.number=1", "--grid.attach-length=200", "--default.lanenumber=3", "--tls.set=A0"]
    subprocess.run([Path(sumo.SUMO_HOME, "bin", "netgenerate"), *grid, "-o", net], check=True, capture_output=True)
    flows = [f'<flow id="{a}" from="{a}" to="{b}" begin="600" end="900" number="60"/>' for a, b in FLOWS.items()]
    routes.write_text(f"<routes>{''.join(flows)}</routes>")
    return {"net": str(net), "routes": str(routes), "seconds": 300}


def test_it_shows_what_the_built_in_junction_does_and_counts_vehicles_that_never_arrive(files):
    assert EnvSource("tfrl/Sumo-v0", files).spec == EnvSource("tfrl/Traffic-v0", {}).spec
    with gym.make("tfrl/Sumo-v0", **files, max_green=1000, max_red=1000) as env:
        first, _ = env.reset(seed=0)
        seen, reward, _, truncated, info = [env.step(0) for _ in range(30)][-1]
    assert first["phase_lanes"].any(0).sum() == 12 and not first["count"].any()
    assert truncated and reward < -5 and seen["count"][seen["green"] == 0].sum() > 20
    metrics = info["metrics"]
    assert metrics["throughput"] + metrics["unfinished"] == 180 and metrics["unfinished"] >= 60
    assert metrics["time_loss"] > 60 * 130 / 180  # one whole flow never gets green


@pytest.mark.parametrize("choose", [lambda _: 0, lambda decision: decision % 3], ids=["stubborn", "restless"])
def test_its_light_shows_what_the_networks_does_under_the_same_timing_rules(files, choose):
    given = files | {"decision_seconds": 2, "min_green": 7, "max_green": 30}
    with closing(Sumo(**given)) as lanes, closing(SumoNetwork(**given)) as network:
        lanes.reset(0)
        network.reset(0)
        shown = set()
        for decision in range(lanes.step_limit):
            ours = lanes.step({"action": np.array(choose(decision))})
            theirs = network.step({"action": np.array([choose(decision)])})
            assert lanes._streets.sample.states == network._streets.sample.states
            shown.add(ours.inputs["observation_green"].tobytes())
    assert len(shown) > 1
    assert ours.metrics["time_loss"] == theirs.metrics["time_loss"]


def test_every_baseline_serves_all_flows_and_repeats_with_its_seed(files):
    source = EnvSource("tfrl/Sumo-v0", files)
    found = {name: evaluate_baseline(source, name, 1, 0).metrics for name in source.baselines}
    assert all(metrics["throughput"] > 120 for metrics in found.values())
    assert len({metrics["time_loss"] for metrics in found.values()}) == 5
    assert evaluate_baseline(source, "own_plan", 1, 0).metrics == found["own_plan"]


@pytest.mark.slow
def test_a_built_in_policy_adapts_in_sumo_and_its_file_plays_there(files, cli):
    pretrained = tfrl.fit("metalight", steps=200, eval_episodes=1, out="pretrained")
    with pytest.raises(InputError, match="observes lanes") as refusal:
        pretrained.adapt(files)
    _, *cure = shlex.split(str(refusal.value).partition("use: ")[2])
    assert cli(*cure, "--steps", 90, "--set", "eval_episodes=2", "--out", "adapted").status == 0
    run = tfrl.load_run("adapted")
    assert run.config.env == "tfrl/Sumo-v0" and "own_plan" in run.result["baselines"]
    assert "before" in run.result
    played = cli("evaluate", run.export("model", formats=["onnx"]), "--episodes", 2, "--json").json
    assert played["metrics"] == run.result["metrics"]


def test_unsorted_routes_and_intervals_lose_no_vehicle(files, tmp_path):
    trips = [f'<trip id="{n}" depart="{n % 5 * 60 + 600}" from="left0A0" to="A0right0"/>' for n in range(10)]
    flow = '<interval begin="540" end="800"><flow id="f" from="top0A0" to="A0bottom0" number="7"/></interval>'
    (tmp_path / "mixed.xml").write_text(f"<routes>{''.join(trips)}{flow}</routes>")
    source = EnvSource("tfrl/Sumo-v0", files | {"routes": "mixed.xml", "seconds": 400})
    metrics = evaluate_baseline(source, "own_plan", 1, 0).metrics
    assert metrics["throughput"] + metrics["unfinished"] == 17


def test_files_that_do_not_fit_are_refused_with_sumos_own_words(files, tmp_path):
    (tmp_path / "lost.rou.xml").write_text('<routes><trip id="a" depart="0" from="nowhere" to="A0top0"/></routes>')
    with pytest.raises(InputError, match=r"SUMO stopped.*nowhere"):
        evaluate_baseline(EnvSource("tfrl/Sumo-v0", files | {"routes": "lost.rou.xml"}), "own_plan", 1, 0)
    for change, words in (({"net": files["routes"]}, "SUMO stopped"), ({"signal": "B0"}, "Choose from: A0")):
        with pytest.raises(InputError, match=words):
            EnvSource("tfrl/Sumo-v0", files | change)
