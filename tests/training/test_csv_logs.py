"""CSV logs as plant historians write them."""

from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.plants import Lag
from tfrl.envs.source import EnvSource
from tfrl.training.imitation.csv_logs import read_csv

SPEC = EnvSource(Lag, {}).spec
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


def read(text, splits=False, encoding="utf-8", headings=TAGS):
    Path("log.csv").write_bytes(text.encode(encoding))
    episodes = read_csv(Path("log.csv"), SPEC, headings, splits)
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
        (long().replace("140,Good", "140,Bad"), r"line 5: LT1.PV is '140 of Bad quality'", [[0, 1], [3]]),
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
    ],
)
def test_what_is_missing_or_ambiguous_is_refused(text, complaint):
    with pytest.raises(tfrl.InputError, match=complaint):
        read(text)


def test_readings_outside_their_box_are_named(capfd):
    read(wide().replace("120.25", "-7"))
    assert "line 3: observation_0 is -7, outside 0 to 500" in capfd.readouterr().err


def test_a_time_column_that_is_not_known_is_asked_for_and_can_be_named(capfd):
    text = wide([time.replace("T", ",") for time in ISO[::-1]], values=VALUES[::-1], heading="Datum,Zeit")
    assert read(text) == [VALUES[::-1]] and "log_columns={time: Zeit}" in capfd.readouterr().err
    assert read(text, headings=TAGS | {"date": "Datum", "time": "Zeit"}) == [VALUES]
