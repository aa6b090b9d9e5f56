"""The public surface is what the reference lists."""

import importlib
import re

import pytest

import tfrl
from tests.support import ROOT
from tfrl.cli.main import COMMANDS
from tfrl.cli.parsing import Parser

REFERENCE = (ROOT / "docs" / "reference.md").read_text()


@pytest.mark.parametrize("command", COMMANDS)
def test_the_flags_are_those_listed(command):
    parser = Parser(add_help=False)
    importlib.import_module(f"tfrl.cli.{command.replace('-', '_')}").add_arguments(parser)
    (flags,) = re.findall(rf"^\| \[?`{command}[` ].*?\|(.*?)\|.*\|", REFERENCE, re.MULTILINE)
    assert set(re.findall("--[a-z-]+", flags)) == set(parser._option_string_actions)


def test_every_exported_name_is_listed():
    assert [name for name in tfrl.__all__ if f"`{name}" not in REFERENCE] == []
