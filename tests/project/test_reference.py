"""The reference covers the public surface, and its examples run."""

import doctest
import inspect
import pkgutil
import re

import gymnasium
import pytest

import tfrl
import tfrl.envs
from tests.support import ROOT
from tfrl.envs.catalog import OWN

API = (ROOT / "docs" / "api.md").read_text()
FUNCTIONS = [name for name in re.findall(r"autofunction:: (\S+)", API) if "tf_agents" not in name]
FUNCTIONS += [f"tfrl.Run.{name}" for name in ("evaluate", "resume", "export", "adapt")]
FUNCTIONS += [f"tfrl.runtime.policy.DeployedPolicy.{name}" for name in ("act", "reset")]


def test_every_exported_name_and_simulator_is_listed():
    names = {*tfrl.__all__, *tfrl._LAZY} - {"seeds"}
    assert [name for name in names if not re.search(rf":: tfrl\.{name}\b", API)] == []
    assert set(re.findall("^## `(.*)`", (ROOT / "docs" / "simulators.md").read_text(), re.MULTILINE)) >= set(OWN)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_explains_each_argument_its_errors_and_an_example(name):
    function = pkgutil.resolve_name(name)
    text = inspect.getdoc(function)
    explained = re.findall(r"^    \**(\w+): ", text.partition("Args:")[2].partition("\n\n")[0], re.MULTILINE)
    assert explained == [name for name in inspect.signature(function).parameters if name != "self"]
    assert "Raises:" in text and "Example:" in text


def test_the_examples_run_in_the_pages_order():
    names, runner = {"tfrl": tfrl, "gymnasium": gymnasium}, doctest.DebugRunner(verbose=False)
    for name, members in re.findall(r"auto(?:function|class):: ([\w.]+).*(?:\n +:members: (.*))?", API):
        if "tf_agents" in name:  # which is not installed here
            continue
        for path in [name, *(f"{name}.{member}" for member in members.split(", ") if member)]:
            examples = doctest.DocTestParser().get_doctest(pkgutil.resolve_name(path).__doc__ or "", names, path, "", 0)
            try:
                runner.run(examples, clear_globs=False)
            except doctest.UnexpectedException as error:  # which may be the quick check's skip
                raise error.exc_info[1] from None
            names = examples.globs
    assert runner.tries > 15
    for env in (names["Room"], names["Drift"]):
        assert tfrl.fit("ppo", env, steps=256, eval_episodes=1).mean_return < 0
