"""Intergreens, stranded vehicles, dead detectors, and a project's own settings, as SUMO itself records them."""

import re
from contextlib import closing
from itertools import groupby, pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.simulators.traffic.sumo_projects import (
    CROSSING,
    configured,
    flows,
    grid,
    played,
    run_sumo_tool,
    with_program,
)
from tfrl import InputError
from tfrl.simulators.traffic.sumo.network import SumoNetwork

HERE, ARMS = Path(), 4  # each arm has three links: right, through and left
RECORDING = '<additional><timedEvent type="SaveTLSStates" source="A0" dest="states.xml"/></additional>'


def episode(env, choose, seed=0):
    env.reset(seed)
    return [env.step({"action": np.array([choose(decision)])}) for decision in range(env.step_limit)]


def recorded_states(env):
    """[seconds, links], from the file that SUMO wrote."""
    (path,) = env._streets.sumo.folder.glob("*states.xml")
    return np.array([[*one.get("state")] for one in ElementTree.parse(path).iter("tlsState")])


@st.composite
def plans(draw):
    """Each arm has its own green, yellow, all-red and red-and-yellow, so that changes span several phases."""
    stages = draw(st.sampled_from([[(0, 2), (1, 3)], [(0,), (1,), (2,), (3,)], [(0, 2), (1,), (3,)]]))
    seconds = []
    for stage, following in zip(stages, stages[1:] + stages[:1], strict=True):
        late = {arm: draw(st.integers(0, 2)) * bool(place) for place, arm in enumerate(stage)}  # a staggered start
        seconds += [{arm: "G" for arm in stage if second >= late[arm]} for second in range(draw(st.integers(8, 15)))]
        yellow = {arm: draw(st.integers(2, 5)) for arm in stage}
        length, warning = max(yellow.values()) + draw(st.integers(0, 4)), draw(st.integers(0, 2))
        for second in range(length):
            letters = {arm: "y" for arm in stage if second < yellow[arm]}
            seconds.append(letters | dict.fromkeys(following if length - second <= warning else (), "u"))
    states = ["".join(letters.get(arm, "r") * 3 for arm in range(ARMS)) for letters in seconds]
    return [(state, len(list(run))) for state, run in groupby(states)]


def gaps_between_greens(states):
    """[arms, arms]: the shortest time from the end of one arm's green to the start of another's."""
    is_green, shortest, ended = states[:, ::3] == "G", np.full((ARMS, ARMS), np.inf), np.full(ARMS, -np.inf)
    for second in range(1, len(states)):
        ended[is_green[second - 1]] = second
        for arm in np.flatnonzero(is_green[second] & ~is_green[second - 1]):
            shortest[:, arm] = np.minimum(shortest[:, arm], np.where(is_green[second], -1, second - ended))
    return shortest


def runs_of(states, arm, letter):
    runs = [(one, len(list(run))) for one, run in groupby(states[:, 3 * arm])][:-1]
    return [seconds for one, seconds in runs if one == letter]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(plans(), st.booleans(), st.sampled_from([1, 2, 5]), st.integers(0, 99))
def test_no_intergreen_is_ever_cut(plan, keep_order, interval, seed):
    """A pair that the plan never joins directly gets its longest intergreen, or the plan's own gap if that is less."""
    with_program(HERE / "j.net.xml" if Path("j.net.xml").exists() else grid(HERE), plan)
    flows(HERE / "j.rou.xml", CROSSING, 40)
    Path("record.add.xml").write_text(RECORDING)
    project, rng = configured(HERE, '<additional-files value="record.add.xml"/>'), np.random.default_rng(seed)
    with closing(SumoNetwork(sumocfg=project, keep_order=keep_order, decision_seconds=interval, min_green=2)) as env:
        *_, last = episode(env, lambda _: rng.integers(6))
        shown = recorded_states(env)
    planned = np.array([[*state] for state, seconds in plan * 2 for _ in range(seconds)])
    is_green = planned[:, ::3] == "G"
    conflicts, gaps = is_green.T.astype(int) @ is_green == 0, gaps_between_greens(planned)
    stages = [np.any([*run], 0) for any_green, run in groupby(is_green, np.any) if any_green]
    are_joined = np.any([np.outer(*pair) for pair in pairwise(stages)], 0)
    longest = gaps[are_joined].max()
    needed, found = np.where(are_joined, gaps, np.minimum(gaps, longest)), gaps_between_greens(shown)
    assert (found >= needed)[conflicts].all() and np.isfinite(found[conflicts]).sum() >= 4
    assert not ((shown[:, ::3] == "G").T.astype(int) @ (shown[:, ::3] == "G"))[conflicts].any()
    for arm in range(ARMS):
        assert set(runs_of(shown, arm, "y")) <= set(runs_of(planned, arm, "y"))
        assert len(runs_of(shown, arm, "y")) >= len(runs_of(shown, arm, "G")) - 1
        assert min(runs_of(shown, arm, "u"), default=9) >= min(runs_of(planned, arm, "u"), default=0)
    assert last.metrics["intergreens_cut"] == 0


@pytest.mark.parametrize(("max_clearing", "locks"), [(10, False), (0, True)])
def test_the_all_red_waits_for_stranded_vehicles_and_a_lock_is_counted(max_clearing, locks):
    """Left turns wait inside the junction, and the controller skips the arrow that would let them out."""
    nodes, edges, links, signals, routes = '<node id="C" x="0" y="0" type="traffic_light"/>', "", "", "", ""
    for arm, side in enumerate("WSEN"):
        far = -150 * 1j**arm
        nodes += f'<node id="{side}" x="{far.real}" y="{far.imag}"/>'
        for name, start, end in ((f"{side}C", far, 0), (f"C{side}", 0, far)):
            shape = " ".join(f"{one.real},{one.imag}" for one in np.array([start, end]) - 1j * (end - start) / 150)
            edges += f'<edge id="{name}" from="{name[0]}" to="{name[1]}" numLanes="2" speed="13.89" shape="{shape}"/>'
        for place, (turn, lane, rate) in enumerate([(2, 0, 0.07), (2, 1, 0.07), (3, 1, 0.04)]):
            way = f'from="{side}C" to="C{"WSEN"[(arm + turn) % 4]}"'
            links += f'<connection {way} fromLane="{lane}" toLane="{lane}"/>'
            signals += f'<connection {way} fromLane="{lane}" toLane="{lane}" tl="C" linkIndex="{3 * arm + place}"/>'
            routes += f'<flow id="{side}{place}" type="car" {way} end="600" probability="{rate}" departLane="{lane}"/>'
    half = [("GGg", 33), ("yyg", 3), ("rrG", 6), ("rry", 3)]
    plan = [(form.format(state), seconds) for form in ("{0}rrr{0}rrr", "rrr{0}rrr{0}") for state, seconds in half]
    program = "".join(f'<phase duration="{seconds}" state="{state}"/>' for state, seconds in plan)
    parts = {"nodes": nodes, "edges": edges, "connections": links}
    parts |= {"tlLogics": f'<tlLogic id="C" type="static" programID="0" offset="0">{program}</tlLogic>{signals}'}
    for tag, body in (parts | {"routes": f'<vType id="car" length="4.3" minGap="1.5"/>{routes}'}).items():
        Path(f"{tag}.xml").write_text(f"<{tag}>{body}</{tag}>")
    files = ["-n", "nodes.xml", "-e", "edges.xml", "-x", "connections.xml", "-i", "tlLogics.xml"]
    run_sumo_tool("netconvert", *files, "--no-turnarounds", "-X", "never", "-o", "j.net.xml")
    with closing(
        SumoNetwork(net="j.net.xml", routes="routes.xml", begin=0, seconds=600, max_clearing=max_clearing)
    ) as env:
        lasts = [episode(env, lambda decision: decision // 5 % 2 * 2, seed)[-1] for seed in range(6)]
    assert any(last.metrics["locks"] for last in lasts) == locks
    assert all(last.record.held_seconds.any() != locks for last in lasts)


def test_a_dead_detector_gives_the_plans_own_timing_whatever_the_policy_answers():
    with_program(grid(HERE), [("GGgrrr" * 2, 32), ("yyyrrr" * 2, 3), ("rrrGGg" * 2, 17), ("rrryyy" * 2, 3)])
    flows(HERE / "j.rou.xml", CROSSING, 40)
    Path("record.add.xml").write_text(RECORDING)
    project = configured(HERE, '<additional-files value="record.add.xml"/>', end=400)
    with closing(SumoNetwork(sumocfg=project, dead_detectors=1)) as env:
        outcomes = episode(env, lambda _: 0)
        shown = recorded_states(env)[100:]
    assert [bool(np.isnan(outcomes[at].inputs["observation_queued"]).any()) for at in (18, 19)] == [False, True]
    assert (set(runs_of(shown, 0, "G")[1:]), set(runs_of(shown, 1, "G")[1:])) == ({32}, {17})


def test_an_approach_whose_detector_fails_in_silence_is_still_served():
    stages = ["".join("GGG" if arm == turn else "rrr" for arm in range(ARMS)) for turn in range(ARMS)]
    with_program(grid(HERE), [one for state in stages for one in ((state, 20), (state.replace("G", "y"), 3))])
    flows(HERE / "j.rou.xml", [("top0A0", "A0bottom0")], 5)
    with closing(SumoNetwork(sumocfg=configured(HERE, end=1000))) as env:
        phases = episode(env, lambda decision: decision // 4 % 2)[-1].record.phases[:, 0]
    assert np.diff([0, *np.flatnonzero(phases == 3), len(phases)]).max() * 5 <= 2 * 150


BLOCKER = (
    '<trip id="b" depart="0" from="left0A0" to="A0right0"><stop lane="A0right0_0" endPos="40" duration="900"/></trip>'
)
OPTIONS = {
    "plain": "",
    "teleports": '<time-to-teleport value="40"/>',
    "removes": '<time-to-teleport value="40"/><time-to-teleport.remove value="true"/>',
    "discards": '<max-depart-delay value="20"/>',
    "half steps": '<step-length value="0.5"/><scale value="1.5"/>',
    "other outputs": '<output.format value="csv"/><output-suffix value="_am"/>'
    '<device.tripinfo.probability value="0.3"/>',
    "saved state": '<load-state value="warm.xml"/><begin value="100"/>',
}


@pytest.mark.parametrize("kind", OPTIONS)
def test_under_the_own_plan_the_figures_are_those_of_plain_sumo(kind):
    """A vehicle stops for good beyond the light."""
    grid(HERE)
    flows(HERE / "j.rou.xml", CROSSING, 60, 280)
    Path("j.rou.xml").write_text(Path("j.rou.xml").read_text().replace("<routes>", f"<routes>{BLOCKER}"))
    run_sumo_tool("sumo", "-c", configured(HERE), "--save-state.times", "100", "--save-state.files", "warm.xml")
    with closing(SumoNetwork(sumocfg=configured(HERE, OPTIONS[kind]))) as env:
        env.reset(0)
        outcomes = [env.baseline_step("own_plan") for _ in range(env.step_limit)]
        seed, metrics = env._streets._seed, outcomes[-1].metrics
    project = configured(HERE, "" if kind == "other outputs" else OPTIONS[kind])
    written = ["--tripinfo-output=t.xml", "--tripinfo-output.write-undeparted", "--statistic-output=s.xml"]
    run_sumo_tool("sumo", "-c", project, f"--seed={seed}", *written)
    trips = [one.attrib for one in ElementTree.parse("t.xml").iter("tripinfo")]
    assert metrics["throughput"] + metrics["unfinished"] == len(trips)
    assert metrics["time_loss"] == pytest.approx(
        np.mean([float(one["timeLoss"]) + float(one["departDelay"]) for one in trips])
    )
    assert metrics["teleports"] == int(re.search(r'teleports total="(\d+)', Path("s.xml").read_text())[1])
    is_relieved = kind in ("teleports", "removes", "discards")
    assert (metrics["teleports"] > 0) == (kind in ("teleports", "removes"))
    assert (metrics["charged_delay"] > metrics["time_loss"] + 0.01) == is_relieved


def test_a_parked_vehicle_is_no_queue():
    grid(HERE)
    stop = '<stop lane="top0A0_0" endPos="180" duration="3000" parking="true"/>'
    Path("j.rou.xml").write_text(f'<routes><trip id="p" depart="0" from="top0A0" to="A0bottom0">{stop}</trip></routes>')
    metrics = played("own_plan", sumocfg=configured(HERE))
    assert (metrics["queue_length"], metrics["longest_wait"]) == (0, 0)


def test_one_signal_for_two_roads_is_two_movements():
    text = re.sub(r'linkIndex="(\d+)"', lambda found: f'linkIndex="{int(found[1]) % 6}"', grid(HERE).read_text())
    Path("j.net.xml").write_text(re.sub(r'(<phase [^>]*state="\w{6})\w{6}', r"\1", text))
    places = set()
    for way in (("top0A0", "A0bottom0"), ("bottom0A0", "A0top0")):
        flows(HERE / "j.rou.xml", [way], 6, 30)
        with closing(SumoNetwork(sumocfg=configured(HERE, end=70))) as env:
            places.add(episode(env, lambda _: 1)[-1].inputs["observation_queued"].argmax())
    assert len(places) == 2


@pytest.mark.parametrize("option", ["mesosim", "tls.all-off"])
def test_what_cannot_be_controlled_is_refused_by_name(option):
    grid(HERE), flows(HERE / "j.rou.xml", CROSSING, 5)
    with pytest.raises(InputError, match=f"Remove {option}"):
        SumoNetwork(sumocfg=configured(HERE, f'<{option} value="true"/>'))


@pytest.mark.parametrize("routes", ["a.xml,b.xml", ["a.xml", "b.xml"]])
def test_routes_may_be_several_files(routes):
    flows(HERE / "a.xml", CROSSING[:1], 20, 100), flows(HERE / "b.xml", CROSSING[1:], 10, 100)
    metrics = played("nearby", net=grid(HERE), routes=routes, seconds=120)
    assert metrics["throughput"] + metrics["unfinished"] == 30


def test_buses_and_pedestrians_have_their_own_delays():
    grid(HERE, "--sidewalks.guess", "--crossings.guess")
    bus = '<vType id="bus" vClass="bus"/><flow id="b" type="bus" from="top0A0" to="A0bottom0" end="200" number="3"/>'
    walkers = '<personFlow id="p" begin="0" end="20" number="4"><walk from="left0A0" to="A0right0"/></personFlow>'
    flows(HERE / "j.rou.xml", CROSSING, 10, more=bus + walkers)
    with closing(SumoNetwork(sumocfg=configured(HERE, end=500))) as env:
        others = episode(env, lambda decision: decision // 6 % 2)[-1].record.others
    assert others.keys() == {"buses", "pedestrians"} and min(others.values()) > 0
