"""Runs the manual's `bash` and `python` examples, page after page, in one folder. `sh` blocks are not run.

`make docs` checks the links.
"""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import tfrl
from benchmarks.scoreboard import pages
from docs import settings_page
from tests.support import ROOT
from tfrl.cli.main import main
from tfrl.config import registry
from tfrl.config.meanings import meanings
from tfrl.runtime.manifest import versions

FIRST = ROOT / "docs" / "first-policy.md"  # the other pages build on its run
PAGES = [FIRST, ROOT / "README.md", *sorted(set((ROOT / "docs").glob("*.md")) - {FIRST})]
# These train or export too much for CI.
SLOW = ("agents", "control", "export", "logs", "microcontrollers", "plants", "settings", "traffic")
BLOCK = re.compile(r"^```(bash|python|yaml|csv|c)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A page shows the real command. A comment before its block has the flags that shorten it here.
SHORTENING = re.compile(r"^<!-- in tests: (.*) -->\n```bash\n((?s:.*?))^```", re.MULTILINE)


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
    if "--format c" in (text := page.read_text()) or "```c\n" in text:
        shutil.which("cc") or pytest.skip("the C format needs a compiler: install gcc")
    monkeypatch.chdir(workspace)
    shutil.copytree(ROOT / "examples", "examples", dirs_exist_ok=True)
    if page != FIRST and not Path("runs/cartpole").exists():
        assert cli("train", "--out", "runs/cartpole", "--export", "saved_models/cartpole").status == 0
    run_examples(page, cli, server)


def shortened(block):
    flags, code = block.groups()
    return "```bash\n" + re.sub("(?m)^tfrl (train|adapt) .*", rf"\g<0> {flags}", code) + "```"


def run_examples(page, cli, server=None):
    names = {"__name__": "__main__"}
    for language, code in BLOCK.findall(SHORTENING.sub(shortened, page.read_text())):
        if "localhost:850" in code:
            for number, version in versions(Path("saved_models/cartpole")).items():
                server.load("cartpole", number, version)
            code = code.replace("localhost:8501", server.hosts["http"]).replace("localhost:8500", server.hosts["grpc"])
        if file_name := re.match(r"(?:#|//) (\S+\.(py|yaml|csv|c))\n", code):
            Path(file_name[1]).write_text(code)
        elif code.startswith("cc "):
            subprocess.run(code, shell=True, check=True)
        elif language == "python":
            exec(code, names)
        elif language == "bash":
            for line in code.splitlines():
                command = re.sub(r"^(python -m tfrl\.|tfrl )", "", line)
                finished = cli(*shlex.split(command, comments=True))
                assert finished.status == 0, f"{line}\n{finished.err}"


def test_the_page_of_settings_is_what_the_code_gives(monkeypatch):
    monkeypatch.delitem(registry.ALGORITHMS, "latch")
    assert settings_page.PAGE.read_text("utf-8") == settings_page.page(), "run: python -m docs.settings_page"


@pytest.mark.parametrize("algo", [name for name in registry.ALGORITHMS if name != "latch"])
@pytest.mark.parametrize("order", ["--algo {} --help", "--help --algo={}"])
def test_help_explains_every_setting(algo, order, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", *order.format(algo).split()])
    shown, settings = " ".join(capsys.readouterr().out.split()), registry.find(algo).settings
    texts = meanings(settings)
    assert set(texts) == set(settings.__struct_fields__)
    assert all(f" {name}=" in shown and text[:25] in shown for name, text in texts.items())


def test_the_tables_of_results_are_what_the_scoreboard_holds():
    for page in pages.PAGES:
        assert page.read_text("utf-8") == pages.filled(page), "run: python -m benchmarks"


def test_the_wrapper_for_smacs_interface_trains():
    assert tfrl.fit("vdn", "examples.smac_style:make", steps=64, episode_steps=1, eval_episodes=1).mean_return in (0, 1)
