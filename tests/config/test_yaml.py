"""The reader of YAML."""

import math

import pytest

from tests.readers.samples import read
from tfrl import InputError
from tfrl.config import yamlfile
from tfrl.support import files

ALIAS_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("010", 10), ("-089", -89), ("0x1b", 27), ("1_000", 1000), ("-.5", -0.5), ("1e-3", 0.001)],
        *[("1:30", "1:30"), ("1:30.5", "1:30.5"), ("2024-13-01", "2024-13-01"), ("=", "=")],
        *[
            ("yes", True),
            ("Off", False),
            ("n", "n"),
            ("0o17", "0o17"),
            (".5e3", 500.0),
            ("-.inf", -math.inf),
            ("", None),
        ],
        *[("\u201cppo\u201d", "ppo"), ("\u2018010\u2019", "010")],
        ("[&a {x: 1, y: 2}, &b {<<: *a, y: 3}, {<<: *b}]", [{"x": 1, "y": 2}, {"x": 1, "y": 3}, {"x": 1, "y": 3}]),
    ],
)
def test_yaml_means_what_it_seems_to_and_text_stays_text(text, value):
    assert repr(yamlfile.parse(text, "text")) == repr(value)
    assert yamlfile.parse(yamlfile.dump({text: text}), "text") == {text: text}


CONFIG_REFUSALS = {
    "line 6: .*more than 100,000 values": ALIAS_BOMB,
    "values or 4 MiB": f"a: &a {'x' * 5000}\nb: [{'*a,' * 1000}]",
    "no alias inside its own anchor": "a: &a [1, *a]",
    "line 1: .*nested more than 100": "[" * 200,
    "line 2: .*written out, this is nested": f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}",
    "over 400 digits": "a: 0x" + "f" * 5000,
    "no valid bool": "a: !!bool 7",
    "curly quote is not closed": "a: [\u201cx, y\u201d]",
    "'a' is given twice": "a: 1\n\u201ca\u201d: 2",
    "'x' is given twice": "a: &a {x: 1}\nb: {<<: *a, x: 2, x: 3}",
    "numbers like 0.99": "a: {gamma: 0,99}",
    "Windows path in single quotes": r'a: "C:\Users\me"',
    "title, start it with #": "My run\nalgo: ppo",
    "workbook": b"PK\x03\x04\x14\0",
    "larger than 4 MiB": "#" * 5 * files.MIB,
}


@pytest.mark.parametrize("words", CONFIG_REFUSALS)
def test_a_config_that_is_ambiguous_or_past_a_limit_is_refused_with_its_cause(words):
    with pytest.raises(InputError, match=words):
        read("config", CONFIG_REFUSALS[words])
