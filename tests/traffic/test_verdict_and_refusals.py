"""What `tfrl adapt` says without training. Adapting itself is tested with SUMO, in simulators/traffic."""

import shlex

import pytest

from tests.support import ROOT
from tfrl.traffic.verdict import verdict

RUNS = ROOT / "tests" / "fixtures" / "runs"


@pytest.mark.parametrize(
    ("delay", "words"), [(19, "beats every baseline"), (20, "nearby does as well"), (21, "nearby is still better")]
)
def test_the_verdict_compares_with_the_best_baseline(delay, words):
    baselines = {"own_plan": {"metrics": {"time_loss": 40}}, "nearby": {"metrics": {"time_loss": 20}}}
    assert words in verdict({"metrics": {"time_loss": delay}, "baselines": baselines})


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
