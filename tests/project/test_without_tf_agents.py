from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.skipif(find_spec("tf_agents") is not None, reason="tf-agents is installed")
CURE = 'pip install ".[tf-agents]"'


def test_an_environment_names_the_missing_extra(cli):
    Path("theirs.py").write_text("from tf_agents.environments import suite_gym")
    finished = cli("check", "theirs.py:make")
    assert finished.status == 2 and CURE in finished.err


def test_the_format_names_the_missing_extra(cli):
    finished = cli("export", ROOT / "tests/fixtures/run", "--format", "tf-agents")
    assert finished.status == 2 and CURE in finished.err
