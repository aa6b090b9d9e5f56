"""The built-in junction: its match with CityFlow, and the files that describe it."""

import copy
import csv
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.utils.env_checker import check_env

from tests.support import DATA, needs_data
from tfrl import InputError
from tfrl.config.resolution import Choices, resolve
from tfrl.simulators.traffic.cityflow import USUAL_ROUTES, VEHICLE, read_flow, read_roadnet
from tfrl.simulators.traffic.counts import CountChoice, departures_of, read_turning_counts
from tfrl.simulators.traffic.env import Traffic
from tfrl.simulators.traffic.phases import MOVEMENTS, read_phases
from tfrl.tensors import seeds
from tfrl.training.baselines import evaluate_baseline

TRAFFIC, SEED = DATA / "traffic", seeds.root(0, 0)
ROUTES = {MOVEMENTS[index]: list(route) for route, index in USUAL_ROUTES.items()}
HEADER = "period,approach,movement,vehicles\n"


def saved(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return Path(name)


def flow(movement="WT", start=0, end=0, interval=1, **vehicle):
    timing = {"interval": interval, "startTime": start, "endTime": end}
    return {"vehicle": VEHICLE | vehicle, "route": ROUTES[movement], **timing}


def roadnet():
    roads = []
    for side, (x, y) in enumerate([(-300, 0), (0, -300), (300, 0), (0, 300)]):
        inwards = [{"x": x, "y": y}, {"x": 0, "y": 0}]
        for name, points in ((f"in{side}", inwards), (f"out{side}", inwards[::-1])):
            roads.append({"id": name, "points": copy.deepcopy(points), "lanes": [{"maxSpeed": 11.11} for _ in "ab"]})
    links = [
        {"type": kind, "startRoad": f"in{side}", "endRoad": f"out{(side + 3 - lane) % 4}"}
        | {"laneLinks": [{"startLaneIndex": lane}]}
        for side in range(4)
        for kind, lane in (("go_straight", 1), ("turn_left", 0))
    ]
    phases = [{"availableRoadLinks": links} for links in ([], [0, 4], [2, 6], [1, 5], [3, 7])]
    junction = {"virtual": False, "width": 10, "roadLinks": links, "trafficLight": {"lightphases": phases}}
    return {"intersections": [junction, {"virtual": True}], "roads": roads}


@needs_data
@pytest.mark.parametrize("controller", Traffic.baselines)
def test_every_reference_run_is_within_a_percent_of_cityflow(controller):
    with (TRAFFIC / "reference.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["controller"] == controller]
    saved("t.csv", "setting,flow\n" + "".join(f"{row['setting']},{TRAFFIC / 'flows' / row['flow']}\n" for row in rows))
    env = Traffic(tasks="t.csv")
    step, state = tf.function(env.baseline_step, jit_compile=True, autograph=False), env.start(tf.range(9), SEED)
    for _ in range(env.step_limit):
        state = step(controller, state, SEED)[0]
    columns = {"trip_time": "trip_time_s", "approach_time": "approach_time_s", "throughput": "crossed_stop_line"}
    for name, column in columns.items():
        np.testing.assert_allclose(env.metrics(state)[name], [float(row[column]) for row in rows], rtol=0.01)


@needs_data
def test_published_roadnets_are_the_settings_of_their_names():
    paths = list((TRAFFIC / "roadnets").glob("*.json"))
    assert len(paths) == 10
    for path in paths:
        layout, routes = read_roadnet(path)
        assert routes == USUAL_ROUTES
        np.testing.assert_array_equal(layout, read_phases(path.stem.split("_")[1][1:]), path.name)


def test_no_vehicle_is_lost_in_a_jam_and_an_unserved_movement_is_named(capfd):
    saved("flow.json", [flow("WT", 0, 9, 0.1), flow("SL", 5, 104), flow("WT", 2000, 2001)])
    env = Traffic(flow="flow.json", phases=["WT", "NT"], seconds=1000)
    warnings = capfd.readouterr().err
    assert "SL has traffic" in warnings and "2 vehicles of flow.json depart after" in warnings and "ST" not in warnings
    metrics = evaluate_baseline(env, "max_pressure", 1, 0).metrics
    assert metrics["throughput"] == 91
    never_served = np.sum(1000 - np.arange(5, 105))
    assert never_served / 191 < metrics["approach_time"] < (never_served + 91 * 300) / 191


def test_gymnasium_accepts_it_demand_varies_and_the_picture_follows_the_state():
    env = gym.make("tfrl/Traffic-v0", render_mode="rgb_array", seconds=300).unwrapped
    check_env(env, skip_render_check=True)
    ends = []
    for seed in range(10):
        env.reset(seed=seed)
        ends.append([env.step(0) for _ in range(30)][-1])
    assert len({end[0]["action_mask"].sum() for end in ends}) > 1 and len({end[1] for end in ends}) > 3
    assert set(ends[0][4]["metrics"]) == {"trip_time", "approach_time", "throughput", "queue_length"}
    busy = env.render()
    first = env.reset(seed=0)[0]
    assert not first["action_mask"][7] and np.array_equal(env.step(7)[0]["green"], first["green"])
    env.reset()
    assert (busy != env.render()).any()


def test_a_roadnets_own_names_and_a_flows_intervals_are_followed():
    layout, routes = read_roadnet(saved("net.json", roadnet()))
    np.testing.assert_array_equal(layout, read_phases("4a"))
    entries = [flow(start=3, end=-1, interval=7.5) | {"route": ["in3", "out2"]}]
    departures = read_flow(saved("flow.json", entries), routes, 30)
    assert np.argwhere(departures).tolist() == [[second, MOVEMENTS.index("NL")] for second in (3, 11, 18, 26)]


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        (("roads", 0, "points", 0, "x"), -200, "in0 has a length of 200"),
        (("roads", 0, "lanes"), [{"maxSpeed": 11.11}] * 3, "lane count of 3"),
        (("roads", 3, "lanes", 1, "maxSpeed"), 16.67, "out1 has a maxSpeed of 16.67"),
        (("intersections", 1, "virtual"), False, "2 junctions"),
        (("intersections", 0, "width"), 15, "width is 15"),
        (("intersections", 0, "roadLinks", 0, "type"), "turn_right", "turn_right"),
        (("intersections", 0, "roadLinks", 0, "laneLinks", 0, "startLaneIndex"), 0, "lane 1 alone"),
        (("intersections", 0, "trafficLight", "lightphases", 1, "availableRoadLinks"), [0, 5], r"WT\+EL has"),
    ],
)
def test_a_geometry_that_is_not_covered_is_refused_by_name(place, value, words):
    holder = net = roadnet()
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = value
    with pytest.raises(InputError, match=f"{words}.*SUMO"):
        read_roadnet(saved("net.json", net))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ([flow(), flow(length=12)], "entry 2: the vehicle's length is 12.*SUMO"),
        ([flow() | {"route": ["road_0_1_0", "road_1_1_3"]}], "right turn.*SUMO"),
        ([flow(start=9, end=3)], "endTime is before"),
        ([flow(interval=0)], "not a CityFlow flow"),
        ({"roads": []}, "not a CityFlow flow"),
        ([], "No vehicle"),
        (HEADER + "7:00,N,right,5", "counts right turns.*SUMO"),
        (HEADER + "7:00,N,T,5\n\n7:00,north,through,6", "line 4: NT is counted twice"),
        (HEADER + "7:00,up,T,5", "line 2: the approach is 'up'"),
        (HEADER + "7:00,N,T,-5", "line 2: vehicles is '-5'"),
        (HEADER + '7:00,N,T,"1,200"', "line 2: vehicles is '1,200'"),
        (HEADER + "1500-1800,N,T,5", "may be clock times or seconds"),
        (HEADER + "16-17,N,T,5", "too short to be seconds"),
        (HEADER + "7,N,T,5\n8,N,T,5", "too short to be seconds"),
        (HEADER + "morning,N,T,5", "line 2: the period is 'morning'"),
        (HEADER + "7:00-7:30,N,T,5\n7:15-7:45,S,T,5", "overlap"),
        ("DATE,TIME,NBT\n3/4/24,0700,5\n3/5/24,0700,6", "2 dates.*date=3/4/24"),
        ("TIME,NBT,SBT\n0700,5,6\n0715,,7", "line 3, NBT: vehicles is ''"),
        ("time,from,cars\n1,2,3", "no header with the columns period"),
    ],
)
def test_demand_that_cannot_be_simulated_is_refused_with_its_place(content, words):
    with pytest.raises(InputError, match=words):
        Traffic(flow=saved("demand", content))


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "07:00-07:30,S,T,100\n07:30-08:00,W,L,7",
        "Main St, Monday\r\n\r\nVehicles;Period;Approach;Movement\r\n"
        "7,0;7:30 AM;EB;Left turn\r\n100;7:00 AM;Northbound;Thru\r\n;;;",
        HEADER.replace(",", "\t") + "0\tsouth\tstraight\t100\n1800\twest\tleft\t7\n1800\twest\tright\t9",
        HEADER + "11:30-12:00 PM,S,T,100\n12:00-12:30 PM,W,L,7",
        'Main St\nDATE,TIME,INTID,NBT,EBL,WBT\n3/4/24,="0700",1,100,0,*,\n3/4/24,="0730",1,0,7,*,',
        "DATE,TIME,NBT,EBL\n3/4/24,0700,100,0\n3/4/24,0730,0,7\nTotal,,100,7",
        "Start time;Northbound Thru;EB Left;EB Right\n2024-03-04 07:00;100;0;0\n2024-03-04 07:30;0;7;9",
        HEADER + "4:00-4:30 pm,S,T,100\n4:30-5:00 pm,W,L,7",
    ],
)
def test_counts_as_people_write_them_keep_every_vehicle_in_its_period(text):
    departures = departures_of(
        read_turning_counts(saved("counts.csv", text), None, CountChoice()), None, skip_right_turns=True
    )
    halves = departures.reshape(len(departures), 2, 1800, 8).sum(2)
    assert (halves == [[0, 0, 100, 0, 0, 0, 0, 0], [0, 7, 0, 0, 0, 0, 0, 0]]).all()
    assert (departures[0] != departures[1]).any()


def test_a_table_gives_the_tasks_of_one_split_and_says_what_it_skips(capfd):
    saved("a.json", [flow()])
    saved("tasks.csv", "split,setting,flow\ntraining,4a,a\ntraining,8,a\ntraining,8,lost\ntest1,6a,a\n")
    assert [len(task.layout) for task in Traffic(tasks="tasks.csv").tasks] == [4, 8]
    assert "line 4 is skipped" in capfd.readouterr().err
    assert [len(task.layout) for task in Traffic(tasks="tasks.csv", split="test").tasks] == [6]
    with pytest.raises(InputError, match="Did you mean '4a'"):
        Traffic(phases="4aa")


def test_phases_are_read_however_they_are_listed():
    for given in ("[WT+ET, ST+NT]", "wt+et;st+nt", ["WT ET", ["ST", "NT"]]):
        np.testing.assert_array_equal(read_phases(given), read_phases("4a")[:2])


def test_fraps_default_phases_give_way_to_a_roadnet_given_later():
    stored = resolve(Choices(algo="frap")).env_args
    assert [len(task.layout) for task in Traffic(**stored).tasks] == [8]
    assert [len(task.layout) for task in Traffic(**stored, roadnet=saved("net.json", roadnet())).tasks] == [4]
