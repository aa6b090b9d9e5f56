"""Algorithms that another package adds."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, start_python


@pytest.mark.xdist_group("plugin")
def test_another_package_adds_an_algorithm_and_passes_the_contract():
    def python(*arguments):
        process = start_python(*arguments, PYTHONPATH=f"{ROOT}:{Path('site').absolute()}")
        out, err = process.communicate(timeout=900)
        assert process.returncode == 0, out + err
        return out

    shutil.copytree(ROOT / "examples/reinforce", "package")
    python("-m", "pip", "install", "--target", "site", "./package")
    assert "The discount." in python("-m", "tfrl.train", "--algo", "reinforce", "--help")
    report = python("-m", "pytest", "package/test_reinforce.py")
    assert "12 passed" in report and "skipped" not in report


@pytest.mark.parametrize(
    ("target", "message"), [("nowhere:ALGORITHM", "cannot be loaded"), ("tfrl:fit", "is not a tfrl.Algorithm")]
)
def test_a_broken_package_is_named_and_harms_no_other_algorithm(target, message, monkeypatch, cli):
    Path("broken-1.dist-info").mkdir()
    Path("broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    Path("broken-1.dist-info/entry_points.txt").write_text(f"[tfrl.algorithms]\nbroken = {target}\nppo = {target}\n")
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])
    refused = cli("train", "--algo", "broken")
    assert refused.status == 2 and message in refused.err
    report = cli("check", "CartPole-v1", "--steps", 20, "--json").json
    assert "ppo" in report["algorithms"] and message in report["refusals"]["broken"]
