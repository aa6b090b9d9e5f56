"""What `tfrl adapt` says without training. Adapting itself is tested with SUMO, in simulators/traffic."""

import shlex

import pytest

from tests.support import ROOT
from tfrl.traffic.verdict import verdict

RUNS = ROOT / "tests" / "fixtures" / "runs"


@pytest.mark.parametrize("delay", [19, 21])
def test_the_verdict_names_a_baseline_that_has_less_delay(delay):
    unclear = {"verdict": "not clearly different", "decided_by": "charged_delay", "difference": None, "interval": None}
    rivals = {name: unclear | {"metrics": {"charged_delay": own}} for name, own in (("own_plan", 40), ("nearby", 20))}
    tables = [{"title": "", "header": ["controller"], "rows": [["policy"]]}] * 2
    said = verdict({"metrics": {"charged_delay": delay}, "baselines": rivals, "tables": tables})
    assert ("nearby has less delay, 20.0 s" in said) == (delay > 20)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Describe the junction's traffic"),
        ([RUNS / "qmix", "--flow", "a.csv"], "takes a metalight or frap run"),
        (["--flow", "a.json"], "--init runs/pretrained --env tfrl/Traffic-v0 --env-arg flow=a.json"),
        (["--flow", "a.csv", "--phases", "4a"], "--env-arg flow=a.csv --env-arg phases=4a"),
        ([RUNS / "frap", "--sumocfg", "a.sumocfg"], "Name no run"),
        ([RUNS / "frap", "--net", "a b.xml"], f"--env tfrl/Sumo-v0 --env-arg {shlex.quote('net=a b.xml')}"),
        (["--flow", "a.csv", "--set", "steps=5"], "frap setting"),
    ],
)
def test_what_adapt_cannot_do_is_refused_with_a_cure(arguments, words, cli):
    finished = cli("adapt", *arguments)
    assert finished.status == 2
    assert words in finished.err
