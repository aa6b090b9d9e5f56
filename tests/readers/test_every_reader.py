"""What holds for every reader: encodings, limits on files, and mangled text."""

import contextlib
import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.readers.made_up import READERS, TASKS_FLOW
from tests.readers.samples import FOLDER, HEADER, SAMPLES, assert_reads_like_the_sample, changed, read
from tfrl import InputError
from tfrl.config import yamlfile
from tfrl.support import files, tables

TYPED = ("config", "map", "roadnet", "flow", "counts", "tasks")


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
