"""Whole SUMO projects: their files, the timing rules, the baselines, a team of lights, and adapting to them."""

import itertools
import re
import shlex
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from pettingzoo.test import parallel_api_test

import tfrl
import tfrl.envs
from tests.simulators.traffic.sumo_projects import NETWORK, flows, grid, played, run_sumo_tool, with_program
from tfrl import InputError
from tfrl.agents.metalight.movements import MovementEncoder, MovementNetwork
from tfrl.envs.source import EnvSource
from tfrl.simulators.traffic.sumo.intergreens import Intergreens
from tfrl.simulators.traffic.sumo.network import SumoNetwork
from tfrl.simulators.traffic.sumo.observation import light_spec
from tfrl.simulators.traffic.sumo.report import TrafficExaminer
from tfrl.simulators.traffic.sumo.session import Stage
from tfrl.traffic.adaptation import PRETRAINED
from tfrl.traffic.verdict import verdict

COUNTS = "DATE,TIME,NBL,NBT,NBR,SBT,EBL,EBT,EBR,WBT\n3/4/24,0700,9,40,8,35,12,60,7,55\n3/4/24,0705,5,30,4,25,8,50,3,45"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Two lights, two route files, a vehicle type in a third file, and an output of the project's own."""
    folder = tmp_path_factory.mktemp("mon projet")
    grid(folder, "-L", "2", columns=2)
    flows(folder / "main.rou.xml", [("left0A0", "B0right0"), ("right0B0", "A0left0"), ("left0A0", "A0top0")], 50)
    taxis = '<flow id="t" type="taxi" from="bottom1B0" to="B0top1" begin="0" end="400" number="20"/>'
    flows(folder / "side.rou.xml", [("top0A0", "A0bottom0"), ("top1B0", "B0bottom1")], 30, more=taxis)
    (folder / "types.add.xml").write_text('<additional><vType id="taxi" length="4.6"/></additional>')
    (folder / "summary.xml").write_text("last week's results")
    named = {"net-file": "j.net.xml", "route-files": "main.rou.xml,side.rou.xml", "additional-files": "types.add.xml"}
    named |= {"summary-output": "summary.xml", "begin": 0, "end": 400}
    options = "".join(f'<{name} value="{value}"/>' for name, value in named.items())
    (folder / "p.sumocfg").write_text(f"<configuration>{options}</configuration>")
    return folder / "p.sumocfg"


@pytest.fixture
def brief_report(monkeypatch):
    monkeypatch.setattr(SumoNetwork, "baselines", ("own_plan",))
    monkeypatch.setattr(TrafficExaminer, "trials", lambda _: {})


def test_every_baseline_plays_all_of_a_project_and_leaves_its_folder_alone(project):
    before = {path: path.read_bytes() for path in project.parent.iterdir()}
    found = {name: played(name, sumocfg=project) for name in SumoNetwork.baselines}
    assert all(one["throughput"] + one["unfinished"] == 230 and one["throughput"] > 160 for one in found.values())
    assert len({one["time_loss"] for one in found.values()}) == 5
    assert max(found, key=lambda name: found[name]["time_loss"]) == "own_plan"
    assert before == {path: path.read_bytes() for path in project.parent.iterdir()}


def test_without_libsumo_traci_plays_the_same_episode(project, tmp_path, monkeypatch):
    expected = played("nearby", sumocfg=project, seconds=100)
    Path("sitecustomize.py").write_text("import sys; sys.modules['libsumo'] = None; open('hidden', 'w').close()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert played("nearby", sumocfg=project, seconds=100) == expected and Path("hidden").exists()


def test_it_is_a_pettingzoo_team_of_the_chosen_lights(project):
    with closing(tfrl.envs.parallel_env(NETWORK, sumocfg=str(project), signal=["B0"])) as env:
        assert env.possible_agents == ["B0"]
        parallel_api_test(env, num_cycles=100)
        assert env.observation_space("B0").contains(env.reset(seed=0)[0]["B0"])


def crossroads_with_walkers(folder):
    """Its plan has an all-red, a protected left, and a phase for pedestrians alone."""
    net = grid(folder, "-L", "2", "--sidewalks.guess", "--crossings.guess")
    halves = [("gGGgrrrr", 30), ("yyygrrrr", 4), ("rrrGrrrr", 8), ("rrryrrrr", 4), ("r" * 8, 2)]
    halves += [("rrrrgGGg", 30), ("rrrryyyy", 4), ("r" * 8, 2)]
    with_program(net, [*((half * 2 + "rrrr", s) for half, s in halves), ("r" * 16 + "GGGG", 12), ("r" * 20, 6)])
    ways = [("left0A0", "A0right0"), ("top0A0", "A0bottom0"), ("top0A0", "A0right0"), ("right0A0", "A0bottom0")]
    walkers = '<personFlow id="p" begin="0" end="900" number="30"><walk from="left0A0" to="A0right0"/></personFlow>'
    return {"net": net, "routes": flows(folder / "j.rou.xml", ways, 150, 900, walkers), "seconds": 900}


def seconds_shown(files, choose, timing):
    """Each second's signals as SUMO itself shows them [seconds, links], and which links have a vehicle waiting."""
    with closing(SumoNetwork(**files, **timing, decision_seconds=1)) as env:
        env.reset(0)
        streets, shown, waiting = env._streets, [], []
        for second in range(env.step_limit):
            env.step({"action": np.array([choose(second)])})
            shown.append(list(streets.sample.states[0]))
            links = streets.lights[0].links
            stopped = {links[one.ahead[0][1]].index for one in streets.sample.vehicles if one.ahead and one.speed < 0.1}
            waiting.append([link in stopped or link >= 16 for link in range(20)])
    return np.array(shown), np.array(waiting)


def runs_of(values):
    return [(value, len(list(run))) for value, run in itertools.groupby(values)]


@pytest.mark.parametrize("keep_order", [False, True])
@pytest.mark.parametrize("policy", ["stubborn", "restless", "random", "unfair"])
def test_no_timing_rule_is_ever_broken_whatever_the_policy_answers(policy, keep_order, tmp_path):
    rng = np.random.default_rng(0)
    choose = {
        "stubborn": lambda _: 0,
        "restless": lambda second: second % 4,
        "random": lambda _: rng.integers(-1, 6),
        "unfair": lambda second: second // 9 % 2,
    }[policy]
    timing = {"min_green": 7, "max_green": 25, "max_red": 130, "keep_order": keep_order}
    shown, waiting = seconds_shown(crossroads_with_walkers(tmp_path), choose, timing)
    greens = {"gGGgrrrr" * 2 + "rrrr": 7, "rrrGrrrr" * 2 + "rrrr": 7, "rrrrgGGg" * 2 + "rrrr": 7, "r" * 16 + "GGGG": 12}
    states = runs_of(map("".join, shown))[:-1]
    assert {state for state, _ in states} >= greens.keys() - {"rrrGrrrr" * 2 + "rrrr"}
    assert all(greens[state] <= seconds <= 25 for state, seconds in states if state in greens)
    turns = [list(greens).index(state) for state, _ in states if state in greens]
    assert not keep_order or turns == [place % 4 for place in range(len(turns))]
    is_green = np.isin(shown, ["G", "g"])
    for link in range(20):
        letters = runs_of(shown[:, link])
        for (was, _), (now, seconds) in itertools.pairwise(letters[:-1]):
            assert link >= 16 or ((was in "Gg") <= (now != "r") and (now != "y" or seconds == 4))
        assert all(n <= 130 for is_kept, n in runs_of(waiting[:, link] & (shown[:, link] == "r")) if is_kept)
        for second in np.flatnonzero(is_green[1:, link] & (shown[:-1, link] == "r")) + 1:
            assert "y" not in shown[max(second - 2, 0) : second + 1]  # the all-red
            assert link >= 16 or not is_green[max(second - 6, 0) : second, 16:].any()  # the crossings clear


def test_a_protected_left_is_a_phase_of_its_own_and_walkers_are_seen(tmp_path):
    with closing(SumoNetwork(**crossroads_with_walkers(tmp_path))) as env:
        seen = env.reset(0)
        rights = (seen["observation_phase_movements"] + seen["observation_protected"])[0]
        assert len(np.unique(rights, axis=0)) == 4 and ((rights[0] == 1) & (rights[1] == 2)).sum() == 2
        queues = [env.step({"action": np.array([0])}).inputs["observation_queued"][0] for _ in range(60)]
    assert np.max(queues, 0)[rights[3] > 0].any()


def test_a_dual_ring_program_is_refused_by_name_with_a_cure_that_works(tmp_path):
    net = grid(tmp_path, "-L", "2", "--tls.default-type", "NEMA")
    routes = flows(tmp_path / "j.rou.xml", [("left0A0", "A0right0")], 20, 100)
    with pytest.raises(InputError, match=r"A0 has a dual-ring \(NEMA\)") as refusal:
        SumoNetwork(net=net, routes=routes)
    cure = str(refusal.value).partition("with: ")[2].replace("NEW_NET", "new.net.xml").replace("NET", net.name)
    run_sumo_tool(*shlex.split(cure))
    assert played("nearby", net="new.net.xml", routes=routes, seconds=200)["throughput"] == 20


@pytest.mark.parametrize("has_net", [False, True])
def test_counts_become_exactly_their_vehicles_with_or_without_a_net(has_net, tmp_path):
    Path("counts.csv").write_text(COUNTS)
    metrics = played("nearby", flow="counts.csv", **({"net": grid(tmp_path, "-L", "2")} if has_net else {}))
    assert metrics["throughput"] + metrics["unfinished"] == 396 and metrics["throughput"] > 330


def test_counts_turn_the_way_that_their_heading_says(tmp_path):
    Path("counts.csv").write_text("TIME,NBL,EBR\n0700,3,2\n0705,0,0")
    with closing(SumoNetwork(flow="counts.csv", net=grid(tmp_path))) as env:
        env.reset(0)
        env.baseline_step("nearby")
        routes = re.findall('edges="(.*?)"', (env._streets.sumo.folder / "built.rou.xml").read_text())
    assert sorted(routes) == ["bottom0A0 A0left0"] * 3 + ["left0A0 A0bottom0"] * 2


@pytest.mark.parametrize(
    ("options", "way_out"), [((), "A0left0"), (("--lefthand",), "A0right0"), (("--no-turnarounds=false",), "A0bottom0")]
)
def test_counted_u_turns_turn_back_or_else_cross_the_oncoming_traffic(options, way_out, tmp_path):
    Path("counts.csv").write_text("TIME,NBU\n0700,1\n0705,0")
    with closing(SumoNetwork(flow="counts.csv", net=grid(tmp_path, "-L", "2", *options))) as env:
        env.reset(0)
        env.baseline_step("nearby")
        assert f'edges="bottom0A0 {way_out}"' in (env._streets.sumo.folder / "built.rou.xml").read_text()


def test_a_light_is_found_by_the_number_that_yaml_makes_of_its_id(tmp_path):
    net = grid(tmp_path)
    net.write_text(net.read_text().replace('tl="A0"', 'tl="089"').replace('<tlLogic id="A0"', '<tlLogic id="089"'))
    routes = flows(tmp_path / "j.rou.xml", [("left0A0", "A0right0")], 5)
    assert list(EnvSource(NETWORK, {"net": net, "routes": routes, "signal": 89}).spec.members) == ["089"]


def test_the_network_ignores_order_and_padding_and_judges_a_chosen_phase_alike():
    rng, network = np.random.default_rng(0), MovementNetwork().initialize(np.random.default_rng(1))
    leaves = light_spec(5, 3).observation_leaves
    seen = {name: np.float32(rng.random((8, *leaf.shape))) for name, (_, leaf) in leaves.items()}
    seen["observation_phase_movements"][..., 0] = 1
    order = {5: [3, 0, 4, 1, 2], 3: [2, 0, 1]}

    def rearranged(values):
        for axis, size in enumerate(values.shape):
            if size in order:
                values = np.insert(np.take(values, order[size], axis), [size] * 2, 0, axis)
        return values

    junction = MovementEncoder(light_spec(5, 3))(seen)
    expected = network(junction).numpy()
    other = network(MovementEncoder(light_spec(7, 5))({name: rearranged(one) for name, one in seen.items()}))
    np.testing.assert_allclose(other[:, :3], expected[:, order[3]], atol=1e-4)
    chosen = network.q_values(network.parameters.value, junction, tf.fill([8], 2))
    np.testing.assert_allclose(chosen[:, 0], expected[:, 2], atol=1e-4)


@pytest.mark.parametrize("algo", ["frap", pytest.param("metalight", marks=pytest.mark.slow)])
@pytest.mark.parametrize("learns", [True, False])
def test_a_team_learns_from_nothing_to_beat_the_own_plan(algo, learns, project, brief_report):
    rate = {"learning_rate" if algo == "frap" else "global_learning_rate": 3e-3 * learns}
    given = {"env_args": {"sumocfg": project}, "num_envs": 2, "workers": 0, "eval_episodes": 1, **rate}
    result = tfrl.fit(algo, NETWORK, steps=2400 if learns else 240, seed=3, **given).result
    assert (result["metrics"]["time_loss"] < 0.6 * result["baselines"]["own_plan"]["metrics"]["time_loss"]) == learns


def test_meta_training_moves_the_shared_weights_on_generated_junctions_also_through_its_steps(monkeypatch):
    monkeypatch.setattr(SumoNetwork, "baselines", ())
    given = {"env_args": {"junctions": 2, "seconds": 100}, "num_envs": 2, "workers": 0, "eval_episodes": 1}
    run = tfrl.fit("metalight", steps=80, init=PRETRAINED, second_order=True, keep_best=False, **given)
    moved = np.abs(run.agent.shared - tfrl.load_run(PRETRAINED).agent.shared)
    assert 0 < moved.max() < 0.05 and run.result["metrics"]["throughput"] > 0


def test_one_command_makes_a_controller_a_report_and_files_for_all_lights_or_for_any(project, cli):
    given = ["--episodes", 3, "--set", "eval_episodes=1", "--set", "warmup_steps=20", "--set", "workers=0"]
    result = cli("adapt", "--sumocfg", project, *given, "--out", "run", "--json").json
    losses = {name: one["metrics"]["time_loss"] for name, one in result["baselines"].items()}
    assert max(result["metrics"]["time_loss"], result["before"]["metrics"]["time_loss"]) < 0.6 * losses["own_plan"]
    page = Path("run/report.html").read_text()
    titles = "Safety", "The whole network", "Stress trials", "Each light, under policy", "Each approach"
    assert set(titles) <= set(re.findall("<h2>(.*?)</h2>", page)) and "the signals of p.sumocfg" in page
    assert all(f"<td>{name}</td><td>{loss:.1f}" in page for name, loss in losses.items())
    assert all(trial in page for trial in ("a dead detector", "a fifth more traffic", "a fifth less traffic"))
    assert Path("run/report.png").stat().st_size > 20_000
    run = tfrl.load_run("run")
    team = run.export("team", formats=["onnx", "savedmodel", "litert"], episodes=2)
    assert cli("evaluate", team, "--episodes", 1, "--json").json["metrics"] == result["metrics"]
    whole, one = tfrl.load_policy(team), tfrl.load_policy(run.export("one", formats=["onnx"], agent="A0", episodes=2))
    with closing(tfrl.envs.parallel_env(NETWORK, sumocfg=str(project))) as env:
        seen, infos = env.reset(seed=5)
        while env.agents:
            masks = {name: info["action_mask"] for name, info in infos.items()}
            actions = whole.act(seen, action_mask=masks)
            assert actions == {name: one.act(seen[name], action_mask=masks[name]) for name in seen}
            seen, *_, infos = env.step(actions)


def test_by_default_the_report_rests_on_ten_episodes_whatever_the_pretrained_run_had(project):
    with mock.patch("tfrl.traffic.adaptation.fit") as fit:
        tfrl.adapt({"sumocfg": project, "seconds": 50})
    assert fit.call_args.kwargs["eval_episodes"] >= 10


def test_adapting_that_does_harm_hands_over_the_pretrained_weights(brief_report, cli):
    Path("counts.csv").write_text(COUNTS)
    harm = [f"--set={one}" for one in ("learning_rate=0.3", "warmup_steps=0", "eval_episodes=1", "workers=0")]
    done = cli("adapt", "--flow", "counts.csv", "--episodes", 1, *harm, "--out", "run")
    assert "did not improve on the pretrained weights" in done.out
    run = tfrl.load_run("run")
    np.testing.assert_array_equal(run.agent.shared, tfrl.load_run(PRETRAINED).agent.shared)
    assert run.result["metrics"] == run.result["before"]["metrics"]


def test_in_the_plans_order_a_version_alone_gives_the_masks_and_the_states_also_with_a_dead_detector(
    project, brief_report
):
    given = {"sumocfg": project, "keep_order": True}
    run = tfrl.adapt(given, episodes=1, eval_episodes=1, workers=0)
    losses = run.result["metrics"]["time_loss"], run.result["baselines"]["own_plan"]["metrics"]["time_loss"]
    assert losses[0] < 0.7 * losses[1]
    version = run.export("saved", formats=["onnx"], episodes=1)
    policy, signals = tfrl.load_policy(version, on_invalid="ignore"), tfrl.load_signals(version)
    with closing(SumoNetwork(**given, dead_detectors=1)) as env:
        inputs, blind = env.reset(3), 0
        for decision in range(env.step_limit):
            assert [one.legal.tolist() for one in signals.values()] == (inputs["action_mask"][:, :2] > 0).tolist()
            answer = policy.function({name: inputs[name][None] for name in policy.contract.inputs})
            stages = [one.choose(phase) for one, phase in zip(signals.values(), answer["action"][0], strict=True)]
            inputs, blind = env.step({"action": answer["action"][0]}).inputs, blind + (answer["valid"] == 0).sum()
            sample = env._streets.sample
            for at, signal in enumerate(signals.values()):
                shown = [state for _, light, state in sample.shown if light == at]
                assert not stages[at] or shown[0] == stages[at][0].state
                assert stages[at] or not shown or not decision or signal.green_seconds <= 0
                signal.tick(inputs["observation_queued"][at, : len(signal.rules.links)], sample.held[at])
    assert blind == 60


def test_a_policy_that_is_less_safe_than_the_own_plan_is_not_exported(project, brief_report, monkeypatch):
    """Here the controller itself is at fault, and shows no yellow."""
    monkeypatch.setattr(Intergreens, "transition", lambda _, old, new, least: [Stage(new, 0)])
    run = tfrl.adapt({"sumocfg": project, "seconds": 100}, episodes=1, eval_episodes=1, workers=0)
    assert run.result["metrics"]["intergreens_cut"] > 0
    assert "Do not put it to use" in (run.path / "report.html").read_text()
    assert "had intergreens cut in 1 of 1 episodes, against 0 under own_plan" in verdict(run.result)
    with pytest.raises(tfrl.VerificationError, match=r"(?s)intergreens cut.*--force hazards"):
        run.export("saved", formats=["onnx"])


def test_an_adapted_run_adapts_again_without_its_own_streets(project, brief_report):
    Path("counts.csv").write_text(COUNTS)
    brief = {"episodes": 1, "eval_episodes": 1, "workers": 0}
    first = tfrl.adapt({"sumocfg": project, "signal": "B0", "seconds": 50}, **brief)
    second = first.adapt({"flow": "counts.csv", "seconds": 100}, **brief, keep_best=False)
    assert second.config.env_args.keys() == {"flow", "seconds"}
    assert second.result["env_steps"] == 2 * 100 // 5
    assert "Adapting" in verdict(first.result) and "Adapting" not in verdict(second.result)
