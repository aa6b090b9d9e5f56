"""CSV logs as plant historians write them."""

import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tfrl.logs.episodes import LogOptions
from tfrl.logs.reading import read_logs
from tfrl.specs import spaces, teams
from tfrl.specs.about import About
from tfrl.specs.env import EnvSpec
from tfrl.support.text import Reminder

SPEC = EnvSpec(spaces.box(0, 500, (2,)), spaces.box(0, 400, (1,)))
OVEN = EnvSpec(spaces.box(0, 900, (2,)), spaces.box(0, 12000, (1,)))
TAGS = {"observation_0": "LT1.PV", "observation_1": "LIC1.SP", "action_0": "LIC1.OUT"}
VALUES = [[100.5, 200, 250.25], [120.25, 200, 240], [140, 210.5, 230], [160, 210.5, 220.5]]
ISO = [f"2026-03-01T{time}" for time in ("08:00:00", "08:00:02", "08:00:04", "08:00:06")]
MIDNIGHT = ["{0} 23:59:56", "{0} 23:59:58", "{1} 00:00:00", "{1} 00:00:02"]


def wide(times=ISO, separator=",", values=VALUES, heading="Timestamp"):
    lines = [[heading, *TAGS.values()], *([time, *map(str, row)] for time, row in zip(times, values, strict=True))]
    return "".join(separator.join(line) + "\n" for line in lines)


def long():
    rows = [
        f"{tag},{time},{row[at]},Good\n"
        for at, tag in enumerate(TAGS.values())
        for time, row in zip(ISO, VALUES, strict=True)
    ]
    return "TagName,DateTime,Value,Quality\nOTHER,2026-03-01T08:00:01,1,Bad\n" + "".join(rows)


def german():
    header, body = wide([time.format("04:03:2026", "05:03:2026") for time in MIDNIGHT], ";").split("\n", 1)
    return f"{header}\n" + body.replace(".", ",").replace(":03:", ".03.")


def logs(text, splits=False, encoding="utf-8", headings=TAGS, spec=SPEC):
    Path("log.csv").write_bytes(text.encode(encoding))
    return read_logs(["log.csv"], spec, LogOptions(headings, "split" if splits else "refuse"))


def read(*arguments, **options):
    episodes = logs(*arguments, **options).episodes
    return [np.column_stack([inputs["observation"], actions["action"]]).tolist() for inputs, actions in episodes]


SAVED = {
    "plain": wide(),
    "decimal commas, day first, over midnight": german(),
    "month first, over midnight": wide([time.format("3/4/2026", "3/5/2026") for time in MIDNIGHT]),
    "named months": wide([f"01-Mar-26 8:00:0{second} AM" for second in (0, 2, 4, 6)]),
    "summer time begins": wide(
        [f"2026-03-29 {one}" for one in ("01:59:56+01", "01:59:58+01", "03:00:00+02", "03:00:02+02")]
    ),
    "date and time apart": wide([time.replace("T", ",") for time in ISO], heading="Date,Time"),
    "seconds with jitter": wide(["0.0", "2.1", "3.9", "6.0"], "\t", heading="time"),
    "newest first": wide(ISO[::-1], values=VALUES[::-1]),
    "titles and units": "Export of line 3\n\n" + wide().replace("OUT\n", "OUT\n,m3,m3,%\n").replace("\n", "\r\n"),
    "another case and more columns": wide([f"{time},auto" for time in ISO], heading="TIMESTAMP,Mode").lower(),
    "a time of day, over midnight": wide([time.format("", "").strip() for time in MIDNIGHT]),
    "digits alone": wide(["20260301080056", "20260301080058", "20260301080100", "20260301080102"], heading="t_stamp"),
    "a time with its unit, newest first": wide(["6", "4", "2", "0"], values=VALUES[::-1], heading="Time (s)"),
    "a date beside the timestamp": wide([f"2026-03-01,{time}" for time in ISO], heading="Date,Timestamp"),
    "units and no time": wide(["a"] * 4, heading="site").replace("OUT\n", "OUT\n,m3,m3,%\n"),
    "a row for each tag": long(),
    "a row for each tag, by time": "TagName,DateTime,Value,Quality\n"
    + "".join(sorted(long().splitlines(True)[1:], key=lambda line: line.split(",")[1])),
    "summer time ends, in American": wide(
        [f"11/03/2024 01:{one}" for one in ("59:56 AM -0400", "59:58 AM -0400", "00:00 AM -0500", "00:02 AM -0500")]
    ),
    "offsets after UTC": wide(
        [f"2026-10-25 02:{one}" for one in ("59:56 UTC+2", "59:58 UTC+2", "00:00 UTC+1", "00:02 UTC+1")]
    ),
    "EnergyPlus": wide(
        [" 02/28  23:30:00", " 02/28  23:45:00", " 02/28  24:00:00", " 03/01  00:15:00"], heading="Date/Time"
    ),
    "a leap day without a year": wide(["02/28 23:30", "02/28 23:45", "02/28 24:00", "02/29 00:15"]),
    "a repeated start": wide(["0.0", "0.0", "1.0", "2.0", "3.0"], values=[[100, 200, 0], *VALUES], heading="Time"),
    "a counter beside the times, newest first": wide(
        [f"{step},{time}" for step, time in enumerate(ISO[::-1])], values=VALUES[::-1], heading="Step,Timestamp (UTC)"
    ),
    "a time and a quality beside each tag": "Timestamp,LT1.PV,Quality,Timestamp,LIC1.SP,Quality,X,Quality,LIC1.OUT\n"
    + "".join(f"{t},{pv},Good,{t}.2,{sp},192,0,Bad,{out}\n" for t, (pv, sp, out) in zip(ISO, VALUES, strict=True)),
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_it_reads_like_a_clean_file(text, encoding):
    assert read(text, encoding=encoding) == [VALUES]


def test_an_episode_column_or_a_clock_that_starts_again_parts_episodes():
    assert read(wide(["a", "", "b", ""], heading="Episode")) == [VALUES[:2], VALUES[2:]]
    assert read(wide(["7", "8", "9", "0"], heading="step")) == [VALUES[:3], VALUES[3:]]


@pytest.mark.parametrize(
    ("text", "complaint", "when_split"),
    [
        (wide().replace("08:00:06", "08:05:06"), r"line 5: there is a gap.*08:00:04 to.*08:05:06", [[0, 1, 2], [3]]),
        (wide().replace("120.25", "NaN"), r"line 3: LT1.PV is 'NaN', which is no number", [[0], [2, 3]]),
        (wide().replace("100.5", "I/O Timeout"), r"line 2: LT1.PV is 'I/O Timeout'", [[1, 2, 3]]),
        (wide().replace(",230", ","), r"line 4: LIC1.OUT is empty", [[0, 1], [3]]),
        (wide().replace(",230", ",23000"), r"line 4: LIC1.OUT is 23000, and action_0 takes 0 to 400", [[0, 1], [3]]),
        (long().replace("140,Good", "140,Bad"), r"line 5: LT1.PV is '140', with the quality 'Bad'", [[0, 1], [3]]),
        (long().replace("140,Good", "140,Uncertain"), r"line 5: .* the quality 'Uncertain'", [[0, 1], [3]]),
        (long().replace("140,Good", "140,0"), r"line 5: .* the quality '0'", [[0, 1], [3]]),
        (wide().replace("120.25", "OFF"), r"line 3: LT1.PV is 'OFF', which is no number", [[0], [2, 3]]),
        (wide().replace("120.25", "-70"), r"line 3: LT1.PV is -70, and observation_0 takes 0 to 500", [[0], [2, 3]]),
        (wide().replace("120.25", '"1,5"'), r"line 3: LT1.PV is '1,5', which is no number", [[0], [2, 3]]),
        (wide(["0", "2", "4", "4.5"], heading="time"), r"line 5: the time goes from 4 to 4.5", [[0, 1, 2], [3]]),
    ],
)
def test_a_fault_is_named_with_its_row_and_the_cure_works(text, complaint, when_split):
    with pytest.raises(tfrl.InputError, match=f"{complaint}.*log_gaps=split"):
        read(text)
    assert read(text, splits=True) == [[VALUES[row] for row in rows] for rows in when_split]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("title\n" + wide().replace("LIC1.SP", "SP"), r"lacks lic1.sp \(line 2\).*log_columns"),
        (long().replace("LIC1.SP", "LIC1.SV"), "Did you mean 'LIC1.SV'"),
        (wide(separator=";", values=[["1,200", 2, 3]] * 4), "may mark thousands or decimals"),
        (wide([ISO[0]] * 4), "the time of the row before"),
        (wide().replace(ISO[3], "total"), "line 5: 'total' is no time"),
        (wide(["pid", "pid", "policy", "policy"], heading="controller"), "mixes the controllers"),
        (wide(values=[[170, 180, state] for state in ("ON", "OFF") * 2]), "line 2: LIC1.OUT is 'ON'"),
        (wide(values=[["OFF", 180, 5]] * 4), "line 2: LT1.PV is 'OFF'"),
        (wide([f"{time},{time.replace('T08', 'T09')}" for time in ISO], heading="Time,Time"), "line 2 has the times"),
        (long().replace("TagName,DateTime,Value", "TagName,DateTime,State"), "value: state"),
    ],
)
def test_what_is_missing_or_ambiguous_is_refused(text, complaint):
    with pytest.raises(tfrl.InputError, match=complaint):
        read(text)


def test_a_reading_a_little_outside_its_box_is_kept():
    assert read(wide().replace("120.25", "-7"))[0][1][0] == -7


def test_a_time_column_that_is_not_known_is_asked_for_and_can_be_named():
    stamps = [f"{step},{time.replace('T', ',')}" for step, time in enumerate(ISO[::-1])]
    text = wide(stamps, values=VALUES[::-1], heading="Step,Datum,Zeit")
    with pytest.raises(tfrl.InputError, match=r"log_columns=\{time: zeit\}"):
        read(text)
    assert read(text, headings=TAGS | {"date": "Datum", "time": "Zeit"}) == [VALUES]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("LT1.PV,Quality,LIC1.SP,Quality,LIC1.OUT,Quality", "0,Bad,1,Good,2,Good"),
        ("Quality,LIC1.SP,Quality,LT1.PV,Quality,LIC1.OUT", "Good,1,Bad,0,Good,2"),
        ("LT1.PV,LIC1.SP,LIC1.OUT,LT1.PV Quality", "0,1,2,Bad"),
    ],
)
def test_a_quality_belongs_to_its_own_tag(header, row):
    with pytest.raises(tfrl.InputError, match=r"line 2: LT1\.PV is '0', with the quality 'Bad'"):
        read(f"{header}\n{row}\n")


def test_on_and_off_are_read_in_a_switch():
    spec = EnvSpec(SPEC.observation, spaces.box(0, 1, (1,)))
    text = wide(values=[[170, "true", "ON"], [171, "false", "OFF"]] * 2)
    assert read(text, spec=spec) == [[[170, 1, 1], [171, 0, 0]] * 2]


def test_a_point_between_thousands_is_read_only_where_it_has_one_meaning():
    def oven(level, separator):
        rows = [[level, 180, power] for power in ("11.800", "5.200", "1.050", "950")]
        return [row[2] for row in read(wide(separator=separator, values=rows), spec=OVEN)[0]]

    with pytest.raises(tfrl.InputError, match=r"the point in 11\.800 may mark thousands or decimals"):
        oven("170", ";")
    assert oven("170,5", ";") == [11800, 5200, 1050, 950]
    for level, separator in (("170.5", ";"), ("170.125", ";"), ("170", ",")):  # 170125 lies outside the Box
        assert oven(level, separator) == pytest.approx([11.8, 5.2, 1.05, 950])


def test_tags_that_are_logged_on_change_are_held_between_their_samples(capfd):
    samples = {
        "LT1.PV": {0: 9, 10: 1, 20: 2, 30: 3, 40: 4},
        "LIC1.SP": {7: 100, 24: 200},
        "LIC1.OUT": {10.2: 50, 30.2: 60},  # stamped just after the readings that they answer
    }
    rows = [f"{tag},{value},{time}\n" for tag, own in samples.items() for time, value in own.items()]
    headings = TAGS | {"tag": "entity_id", "value": "state", "time": "last_changed"}
    found = read("entity_id,state,last_changed\n" + "".join(rows), headings=headings)
    assert found == [[[1, 100, 50], [2, 100, 50], [3, 200, 60], [4, 200, 60]]]
    said = capfd.readouterr().err
    assert "lic1.sp, lic1.out is held" in said and "1 steps of log.csv come before" in said


def every(seconds, count=40, start=0):
    return [f"08:{time // 60:02}:{time % 60:02}" for time in range(start, start + count * seconds, seconds)]


def steady(times, heading="Timestamp"):
    return wide(times, values=[VALUES[0]] * len(times), heading=heading)


def test_the_interval_is_told_where_its_unit_is_known(capfd):
    assert logs(wide()).step_seconds == 2 and "a step every 2 s" in capfd.readouterr().err
    assert logs(steady(["0", "250", "500"], "Time [ms]")).step_seconds == 0.25
    assert logs(steady(["0", "1", "2"], "step")).step_seconds is None


def test_two_intervals_are_refused_in_a_folder_and_in_one_file(capfd):
    Path("logs").mkdir()
    Path("logs/April.xlsx").write_bytes(b"PK\x03\x04")
    Path("logs/March.csv").write_text(steady(every(2)))
    Path("logs/May.csv").write_text(steady(every(2)))
    assert len(read_logs(["logs"], SPEC, LogOptions(TAGS)).episodes) == 2
    assert "April.xlsx" in capfd.readouterr().err
    Path("logs/February.csv").write_text(steady(every(60)))
    with pytest.raises(tfrl.InputError, match=r"February.csv has a step every 60 s, and .*March.csv one every 2 s"):
        read_logs(["logs"], SPEC, LogOptions(TAGS))
    for slower in (4, 60):
        with pytest.raises(tfrl.InputError, match=f"a step every {slower} s, and most rows one every 3 s"):
            read(steady(every(3) + every(slower, 25, start=120)), splits=True)


def test_the_time_to_read_follows_the_cells_and_not_the_columns():
    seconds = {}
    for width in (50, 5000):
        header = ",".join(["step", *(f"observation_{n}" for n in range(width)), "action_0"])
        text = "\n".join([header, *(f"{n}" + ",0.5" * (width + 1) for n in range(100_000 // width))])
        began = time.process_time()
        logs(text, headings={}, spec=EnvSpec(spaces.box(0, 1, (width,)), spaces.box(0, 1, (1,))))
        seconds[width] = time.process_time() - began
    assert seconds[5000] < 3 * seconds[50] + 0.5


def test_a_long_read_shows_its_progress(monkeypatch, capfd):
    monkeypatch.setattr(Reminder, "seconds", -1)
    read(wide())
    assert "Reading log.csv: 3 rows so far" in capfd.readouterr().err


TEAM = teams.team_spec(
    {
        "small": EnvSpec(spaces.box(10, 20, (1,)), spaces.discrete(2, start=1), masked=True),
        "large": EnvSpec(spaces.box(10, 20, (2,)), spaces.discrete(3), masked=True),
    }
)
TEAM_HEADER = "observation_0_0,observation_1_0,observation_1_1,action_0,action_1"


def test_a_teams_log_needs_no_padding_masks_or_alive():
    [(inputs, actions)] = logs(f"{TEAM_HEADER}\n11,12,13,2,0\n", headings={}, spec=TEAM).episodes
    assert {name: (one.shape[1:], one.dtype) for name, one in inputs.items()} == TEAM.training_inputs
    assert inputs["observation"].tolist() == [[[11, 0], [12, 13]]]
    assert inputs["action_mask"].tolist() == [[[1, 1, 0], [1, 1, 1]]]
    assert inputs["alive"].tolist() == [[1, 1]] and actions["action"].tolist() == [[2, 0]]


def test_the_cells_of_a_member_that_is_not_alive_are_not_read():
    text = f"{TEAM_HEADER},alive_0\n11,12,13,2,0,1\n,14,15,,2,0\n"
    [(inputs, actions)] = logs(text, headings={}, spec=TEAM).episodes
    assert inputs["alive"].tolist() == [[1, 1], [0, 1]]
    assert inputs["observation"][1].tolist() == [[0, 0], [14, 15]] and actions["action"][1].tolist() == [1, 2]
    with pytest.raises(tfrl.InputError, match="line 3: observation_0_0 is empty"):
        logs(text.replace("2,0\n", "2,1\n"), headings={}, spec=TEAM)


NAMED = OVEN.described(
    About(None, 2.0, {"observation_0": "oven", "observation_1": "target", "action_0": "power"}, {"observation_0": "°C"})
)


def named(header, times=range(0, 8, 2)):
    return header + "\n" + "".join(f"{time},170,180,5000\n" for time in times)


@pytest.mark.parametrize(
    "header",
    ["time (s),oven,target,power", "time,Oven [degC],target (°C),power(W)", "time,oven,target,power\ns,deg C,C,W"],
)
def test_declared_names_are_headings_with_or_without_their_units(header):
    assert read(named(header), headings={}, spec=NAMED) == [[[170, 180, 5000]] * 4]


@pytest.mark.parametrize("header", ["time,oven (°F),target,power", "time,oven,target,power\ns,[F],F,W"])
def test_another_unit_is_refused(header):
    with pytest.raises(tfrl.InputError, match=r"has oven in °?F, but its declared unit is °C"):
        logs(named(header), headings={}, spec=NAMED)


@pytest.mark.parametrize("given", ["TT101", "TT101 [°F]"])
def test_a_heading_that_log_columns_gives_has_its_unit_checked_too(given):
    assert read(named("time,TT101 [°C],target,power"), headings={"oven": given.replace("F", "C")}, spec=NAMED)
    with pytest.raises(tfrl.InputError, match="has oven in °F"):
        logs(named("time,TT101 [°F],target,power"), headings={"oven": given}, spec=NAMED)


@pytest.mark.parametrize(
    ("heading", "step", "fits"), [("time (s)", 60, False), ("time", 1, False), ("time", 2000, True), ("step", 1, True)]
)
def test_the_interval_is_held_against_the_declared_step(heading, step, fits):
    text = named(f"{heading},oven,target,power", range(0, 4 * step, step))
    with nullcontext() if fits else pytest.raises(tfrl.InputError, match=f"every {step}.* but step_seconds is 2"):
        assert len(logs(text, headings={}, spec=NAMED).episodes) == 1
