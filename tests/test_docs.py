"""Runs the manual's `bash` and `python` examples, page after page, in one folder. `sh` blocks are not run."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support import ROOT
from tfrl.cli.main import main
from tfrl.config import registry
from tfrl.config.meanings import meanings
from tfrl.runtime.manifest import versions

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These train or export too much for CI.
SLOW = (
    "control",
    "imitation",
    "export",
    "off-policy",
    "metalight",
    "microcontrollers",
    "options",
    "power",
    "ppo",
    "qmix",
    "scaling",
    "traffic",
    "tuning",
)
BLOCK = re.compile(r"^```(bash|python|yaml|csv)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem in SLOW))
        for page in PAGES
        if BLOCK.search(page.read_text()) and page.stem != "tf-agents"  # which tests/with_tf_agents runs
    ],
)
def test_examples_run(page, workspace, monkeypatch, cli, server):
    monkeypatch.chdir(workspace)
    shutil.copytree(ROOT / "examples", "examples", dirs_exist_ok=True)
    if page != PAGES[0] and not Path("runs/cartpole").exists():  # the other pages build on the README's run
        assert cli("train", "--out", "runs/cartpole", "--export", "saved_models/cartpole").status == 0
    run_examples(page, cli, server)


def run_examples(page, cli, server=None):
    names = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text()):
        if "localhost:850" in code:
            for number, version in versions(Path("saved_models/cartpole")).items():
                server.load("cartpole", number, version)
            code = code.replace("localhost:8501", server.hosts["http"]).replace("localhost:8500", server.hosts["grpc"])
        if file_name := re.match(r"# (\S+\.(py|yaml|csv))\n", code):
            Path(file_name[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                command = re.sub(r"^(python -m tfrl\.|tfrl )", "", line)
                finished = cli(*shlex.split(command, comments=True))
                assert finished.status == 0, f"{line}\n{finished.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("algo", [name for name in registry.ALGORITHMS if name != "latch"])
@pytest.mark.parametrize("order", ["--algo {} --help", "--help --algo={}"])
def test_help_explains_every_setting(algo, order, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", *order.format(algo).split()])
    shown, settings = " ".join(capsys.readouterr().out.split()), registry.find(algo).settings
    texts = meanings(settings)
    assert set(texts) == set(settings.__struct_fields__)
    assert all(f" {name}=" in shown and text[:25] in shown for name, text in texts.items())
