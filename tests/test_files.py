"""Files as people save them, the limits on them, and mangled text in every parser."""

import contextlib
import csv
import json
import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmarks.reading import READERS, TASKS_FLOW, flow
from tfrl import InputError
from tfrl.config import yamlfile
from tfrl.export import serving_config
from tfrl.support import files, tables

SAMPLES = {kind: reader.make(2) for kind, reader in READERS.items()}
TYPED = ("config", "map", "roadnet", "flow", "counts", "tasks")
HEADER = "period,approach,movement,vehicles\n"
FOLDER = Path("mes données")
ALIAS_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.fixture(autouse=True)
def _folder_with_a_flow(_in_scratch_folder):
    FOLDER.mkdir()
    (FOLDER / TASKS_FLOW).write_text(flow(8))


def read(kind, content):
    (path := FOLDER / "à lire").write_bytes(content if isinstance(content, bytes) else content.encode())
    return READERS[kind].read(path)


def changed(kind, old, new):
    assert old in SAMPLES[kind]
    return SAMPLES[kind].replace(old, new, 1)


def assert_reads_like_the_sample(kind, content):
    np.testing.assert_equal(read(kind, content), read(kind, SAMPLES[kind]))


@pytest.mark.parametrize("kind", TYPED)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_encoding_line_ends_and_blank_rows_change_nothing(kind, encoding):
    assert_reads_like_the_sample(kind, SAMPLES[kind].replace("\n", "\r\n\r\n").encode(encoding))


@pytest.mark.parametrize("kind", TYPED[1:])
def test_letter_case_and_a_title_change_nothing(kind):
    text = SAMPLES[kind].upper().replace("FALSE", "false")
    assert_reads_like_the_sample(kind, "Main Street 2\n\n" + text)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("map", SAMPLES["map"].replace(".", ",").replace(" ", ";")),
        ("map", SAMPLES["map"].replace(" ", "|")),
        ("flow", SAMPLES["flow"].replace("startTime", "start_time")),
        ("counts", SAMPLES["counts"].replace(",", ";").replace(";40", ";4,0E+01")),
        ("counts", SAMPLES["counts"] + "0:00,W,Total,80\n0:15,All,,328\nGrand total,,,648\n"),
        ("counts", changed("counts", "0:15", "\ufeff" + HEADER + "0:15")),
        ("tasks", changed("tasks", f",8,{TASKS_FLOW}", f",8.0,..\\{FOLDER}\\{TASKS_FLOW}")),
        ("tasks", changed("tasks", "train", "\uff54rain")),
    ],
    ids=lambda value: value if value in READERS else "",
)
def test_other_spellings_change_nothing(kind, text):
    assert_reads_like_the_sample(kind, text)


@pytest.mark.parametrize("cell", ["1.300E+03", "1\xa0300", "1'300", "1,300.0", "1.300,00", "1300,000", "\uff11300"])
def test_a_count_is_read_wherever_it_has_one_meaning(cell):
    assert read("counts", f'{HEADER}7:00,N,T,"{cell}"')[0].sum() == 1300


def test_flows_and_counts_are_told_apart_below_their_titles():
    (FOLDER / "a").write_text("Monday\n" + flow(8))
    (FOLDER / "b").write_text(f"[Main Street]\n{HEADER}7:00,N,T,5")
    assert [task.departures[0].sum() for task in read("tasks", "setting,flow\n8,a\n8,b")] == [8, 5]


def test_a_task_that_is_left_out_is_named(capfd):
    assert len(read("tasks", SAMPLES["tasks"] + f",8,{TASKS_FLOW}\ntrain,8,{'x' * 5000}\ntrain,8,a\0/b")) == 2
    assert re.findall(r"line (\d) is skipped", capfd.readouterr().err) == ["4", "5", "6"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("010", 10), ("-089", -89), ("0x1b", 27), ("1_000", 1000), ("-.5", -0.5), ("1e-3", 0.001)],
        *[("1:30", "1:30"), ("1:30.5", "1:30.5"), ("2024-13-01", "2024-13-01"), ("=", "=")],
        *[("\u201cppo\u201d", "ppo"), ("\u2018010\u2019", "010")],
        ("[&a {x: 1, y: 2}, &b {<<: *a, y: 3}, {<<: *b}]", [{"x": 1, "y": 2}, {"x": 1, "y": 3}, {"x": 1, "y": 3}]),
    ],
)
def test_yaml_means_what_it_seems_to_and_text_stays_text(text, value):
    assert repr(yamlfile.parse(text, "text")) == repr(value)
    assert yamlfile.parse(yamlfile.dump({text: text}), "text") == {text: text}


REFUSALS = {
    "config": {
        "line 6: .*more than 100,000 values": ALIAS_BOMB,
        "values or 4 MiB": f"a: &a {'x' * 5000}\nb: [{'*a,' * 1000}]",
        r"\*a is inside its own anchor": "a: &a [1, *a]",
        "1: this is nested more than 100": "[" * 200,
        "written out, this is nested": f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}",
        "over 400 digits": "a: 0x" + "f" * 5000,
        "no valid bool": "a: !!bool 7",
        "curly quote is not closed": "a: [\u201cx, y\u201d]",
        "'a' is given twice": "a: 1\n\u201ca\u201d: 2",
        "numbers like 0.99": "a: {gamma: 0,99}",
        "Windows path in single quotes": r'a: "C:\Users\me"',
        "title, start it with #": "My run\nalgo: ppo",
        "workbook": b"PK\x03\x04\x14\0",
        "larger than 4 MiB": "#" * 5 * files.MIB,
    },
    "map": {
        "more than 10,000 edges": SAMPLES["map"] + "polygon" + " 0 1" * 10_000,
        "Did you mean 'ball'": changed("map", "ball", "bal"),
    },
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
        "thousands or decimals. Write 1300 or 1,": HEADER + "7:00,N,T,1.300",
        "whole number": HEADER + "7:00,N,T,2.5",
        "from 0 to 100000": HEADER + "7:00,N,T,1e99",
        "line 3 is a total of rows that the table lacks": HEADER + "7:00,N,T,5\n7:00,S,Total,9",
        "line 2 opens a quote": "period,approach,movement,vehicles,note\n" + '7:00,N,T,5,"rain\n7:00,S,T,6,',
        "The nearest lacks vehicles": changed("counts", "vehicles", "cars"),
    },
    "manifest": {
        "a space has the size": changed("manifest", '"shape": []', '"shape": [100000, 100000]'),
        "the action has the size": changed("manifest", '"shape": []', '"shape": [5000, 5000]'),
        "action_mask has the size": changed("manifest", '"high": 2.0', '"high": 1e12'),
        "state memory has the size": changed("manifest", '"stop": 4', '"stop": -4'),
        "batch_size has the size": changed("manifest", '"batch_size": null', '"batch_size": 1000000000'),
    },
}


@pytest.mark.parametrize(("kind", "words"), [(kind, words) for kind, cases in REFUSALS.items() for words in cases])
def test_what_is_ambiguous_or_past_a_limit_is_refused_with_its_cause(kind, words):
    with pytest.raises(InputError, match=words):
        read(kind, REFUSALS[kind][words])


def test_limits_on_rows_and_saved_configs(monkeypatch):
    monkeypatch.setattr(tables, "MOST_ROWS", 15)
    monkeypatch.setattr(yamlfile, "MOST_VALUES", 50)
    with pytest.raises(InputError, match="more than 15 rows"):
        read("counts", SAMPLES["counts"])
    with pytest.raises(InputError, match="more than 50 values"):
        yamlfile.dump(list(range(50)))


@pytest.mark.parametrize("kind", READERS)
def test_what_is_no_file_of_a_sane_size_is_refused_without_waiting(kind):
    os.mkfifo("pipe")
    with Path("huge").open("wb") as file:
        file.truncate(2**30)
    causes = {"pipe": "is a pipe", ".": "is a folder", os.devnull: "is a device", "a\0b": "NUL", "huge": "larger than"}
    for name, words in causes.items():
        with pytest.raises(InputError, match=words):
            READERS[kind].read(Path(name))


def test_a_pipe_is_read_to_its_end_unless_it_falls_silent(monkeypatch):
    monkeypatch.setattr(files, "_PIPE_SECONDS", 0.01)
    source, sink = os.pipe()
    with os.fdopen(source), os.fdopen(sink, "w") as writer:
        with pytest.raises(InputError, match="silent"):
            files.read_text(Path(f"/dev/fd/{source}"))
        writer.write("algo: ppo")
        writer.close()
        assert files.read_text(Path(f"/dev/fd/{source}")) == "algo: ppo"


def test_a_folders_name_stays_text_in_the_docker_line():
    version = FOLDER / "a,\"b\" $(c) 'd'" / "1"
    version.mkdir(parents=True)
    (version / "manifest.json").write_text(SAMPLES["manifest"])
    (version / "saved_model.pb").touch()
    words = shlex.split(serving_config.docker_command([serving_config.Model("m", version.parent)], FOLDER))
    assert next(csv.reader([words[words.index("--mount") + 1]]))[1] == f"source={version.parent.resolve()}"
    with pytest.raises(InputError, match="cannot be a model's name"):
        serving_config.Model('m" }', version.parent)


_TOKEN = r'("[^"\n]*"|[\w.+-]+|\s+|.)'
_VALUES = ["NaN", "1e999", "-1", "0", "1e11", "0.5", "9" * 30, "9" * 5000, "null", "true", "[]", "{}", "[[1]]", "total"]
_SYNTAX = ["", "!!int ", "!!set ", "&a ", "*a", "<<: ", "1:30", '"\\ud800"', *'"[]{}<>&,;:#\n\r\t\0\xa0\u201c\u0663²']
_PIECES = st.sampled_from([*_VALUES, *(f'"{value}"' for value in _VALUES), *_SYNTAX]) | st.text(max_size=3)


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_mangled_text_gives_a_result_or_our_own_error(kind, data):
    tokens = re.findall(_TOKEN, SAMPLES[kind])
    places = st.sampled_from([index for index, token in enumerate(tokens) if token.strip(" ")])
    # Changing only numbers tends to keep the syntax whole, and so reaches the code behind the parser.
    numbers = st.sampled_from([index for index, token in enumerate(tokens) if re.match(r'"?-?\d', token)])
    for index, piece in data.draw(st.lists(st.tuples(numbers | places, _PIECES), min_size=1, max_size=3)):
        tokens[index] = piece
    with contextlib.suppress(InputError):
        read(kind, "".join(tokens))
