"""Runs the manual's `bash` and `python` examples, page after page, in one folder. `sh` blocks are not run."""

import re
import shlex
from pathlib import Path

import msgspec
import pytest

from tests.support import ROOT
from tfrl.config import registry
from tfrl.runtime.manifest import versions

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These train or export too much for CI.
SLOW = ("environments", "export", "off-policy", "options", "power", "qmix", "scaling", "traffic", "training", "tuning")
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


def test_every_setting_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    shipped = [entry.settings for entry in map(registry.find, registry.names()) if entry.agent.startswith("tfrl.")]
    assert [
        field.name for kind in shipped for field in msgspec.structs.fields(kind) if f"`{field.name}`" not in manual
    ] == []
