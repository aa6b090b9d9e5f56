"""The readers of roadnets, flows, counts and tables of tasks."""

import json
import re
from pathlib import Path

import pytest

import tfrl
from tests.readers.made_up import TASKS_FLOW, flow
from tests.readers.samples import FOLDER, HEADER, SAMPLES, changed, read
from tfrl import InputError
from tfrl.simulators.traffic.counts import CountChoice, departures_of, read_turning_counts


def counted(*rows):
    lines = [f"{period},west,through,{rest}" for period, rest in rows]
    Path("c.csv").write_text("\n".join(["period,approach,movement,vehicles,notes", *lines]))
    counts = read_turning_counts(Path("c.csv"), None, CountChoice())
    return departures_of(counts, None, False)[0].sum(-1).reshape(-1, 1800).sum(-1).tolist()


@pytest.mark.parametrize(
    ("rows", "by_half_hour"),
    [
        ([("23:30-00:00", 1), ("00:00-00:30", 2)], [1, 2]),
        ([("23:30", 1), ("00:00", 2), ("00:30", 3)], [1, 2, 3]),
        ([("23:15-23:45", 1), ("23:45-00:15", 2)], [1, 2]),
        ([("08:30", 2), ("08:00", 1)], [1, 2]),
        ([("0-1800", 5), ("1800-3600", 6)], [5, 6]),
        ([("08:00", "1,300"), ("08:30", "250,7")], [1, 250]),  # the notes are plainly numbers of their own
    ],
)
def test_counts_keep_their_order_across_midnight(rows, by_half_hour):
    assert counted(*rows) == by_half_hour


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("08:00", 100), ("17:00", 100)], "Give each its end"),
        ([("1500-1800", 900)], "clock times or seconds"),
        ([("700", 1), ("1200", 1)], "clock times or seconds"),
        ([("08:00-12:00", "1,300")], "Write 1300"),
        ([("08:00", "900,rain"), ("09:00", "1,300")], "Write 1300"),
    ],
)
def test_counts_with_two_readings_are_refused(rows, message):
    with pytest.raises(tfrl.InputError, match=message):
        counted(*rows)


@pytest.mark.parametrize("cell", ["1.300E+03", "1\xa0300", "1'300", "1,300.0", "1.300,00", "1300,000", "\uff11300"])
def test_a_count_is_read_wherever_it_has_one_meaning(cell):
    assert read("counts", f'{HEADER}7:00,N,T,"{cell}"')[0].sum() == 1300


def table(text, **choice):
    Path("c.csv").write_text(text)
    return read_turning_counts(Path("c.csv"), None, CountChoice(**choice))


@pytest.mark.parametrize(
    ("rows", "flow"),
    [("07:00,07:15,100\n08:00,08:15,100", 400), ("07:00,09:00,100", 50), ("0700,0714,100\n0715,0729,100", 400)],
)
def test_a_column_of_end_times_says_how_long_each_period_is(rows, flow):
    assert table(f"Start Time,End Time,EBT\n{rows}").peak_flow("WT") == flow


@pytest.mark.parametrize("column", ["date", "site"])
def test_a_merged_cell_labels_the_rows_below_it(column):
    rows = [
        f"{label * (not minute)},07:{minute:02},{count}"
        for label, count in (("12", 1), ("13", 2))
        for minute in (0, 30)
    ]
    assert sum(table("\n".join([f"{column},TIME,EBT", *rows]), **{column: 13}).vehicles.values()) == 4


def test_every_number_is_used_or_known_to_be_no_movement():
    counts = table("Time,NB Lt,NB Ahead,NB Rt,NB U-Turn,NB Peds,Total,Other\n07:00,1,2,3,4,50,10,0")
    assert {name: count for (_, name), count in counts.vehicles.items()} == {"SL": 1, "ST": 2, "SR": 3, "SU": 4}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Time,NB Left,NB Thur\n07:00,20,100", "100 under 'nb thur', which is no movement"),
        ("period,approach,movement,vehicles,trucks\n07:00,N,T,500,40", "40 under 'trucks'"),
        ("Site,TIME,NBT\n12,07:00,5\n13,08:00,5", "2 sites. Choose one"),
        ("TIME,NBT,EBT,Notes\n07:00,400,950,\n08:00,1,300,910", "1,300 may be one number"),
    ],
)
def test_traffic_that_would_be_lost_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        table(text)


def test_flows_and_counts_are_told_apart_below_their_titles():
    FOLDER.mkdir()
    (FOLDER / "a").write_text("Monday\n" + flow(8))
    (FOLDER / "b").write_text(f"[Main Street]\n{HEADER}7:00,N,T,5")
    assert [task.departures[0].sum() for task in read("tasks", "setting,flow\n8,a\n8,b")] == [8, 5]


def test_a_task_that_is_left_out_is_named(capfd):
    assert len(read("tasks", SAMPLES["tasks"] + f",8,{TASKS_FLOW}\ntrain,8,{'x' * 5000}\ntrain,8,a\0/b")) == 2
    assert re.findall(r"line (\d) is skipped", capfd.readouterr().err) == ["4", "5", "6"]


REFUSALS = {
    "roadnet": {r"points\[0\].x": changed("roadnet", "-300.0", "NaN")},
    "flow": {
        "'startTime' is given twice": changed("flow", '"interval"', '"STARTTIME"'),
        r"line 18 .*decimals with a point": "Title\n" + changed("flow", '"interval": 5', '"interval": 5,5'),
        "cut short": SAMPLES["flow"][:-1],
        "Remove the comma": SAMPLES["flow"][:-1] + ",]",
        "straight double quotes": SAMPLES["flow"].replace('"', "'"),
        "endTime": changed("flow", '"endTime": 0', '"endTime": Infinity'),
        "nested more than 100 levels": "[" * 101 + "]" * 101,
        "nested more": "[" * 100_000,
        "over 10,000,000 vehicles": json.dumps([json.loads(flow(1))[0] | {"interval": 0.1, "endTime": -1}] * 300),
    },
    "counts": {
        "thousands or decimals. Write 1300 or 1.3": HEADER + "7:00,N,T,1.300",
        "whole number": HEADER + "7:00,N,T,2.5",
        "from 0 to 100000": HEADER + "7:00,N,T,1e99",
        "line 3 is a total of rows that the table lacks": HEADER + "7:00,N,T,5\n7:00,S,Total,9",
        "line 2 opens a quote": "period,approach,movement,vehicles,note\n" + '7:00,N,T,5,"rain\n7:00,S,T,6,',
        "The nearest lacks vehicles": changed("counts", "vehicles", "cars"),
    },
}


@pytest.mark.parametrize(("kind", "words"), [(kind, words) for kind, cases in REFUSALS.items() for words in cases])
def test_what_is_ambiguous_or_past_a_limit_is_refused_with_its_cause(kind, words):
    with pytest.raises(InputError, match=words):
        read(kind, REFUSALS[kind][words])
