"""A user's environment code that raises, hangs, prints, changes folder or trains as it is imported."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

from tests.support import ROOT
from tfrl.envs.source import EnvSource

ACTION = {"action": np.int64(0)}


def write_env(step="pass", top=""):
    Path("my sim").mkdir(exist_ok=True)
    source = """
        import argparse, atexit, ctypes, os, sys, threading, time
        from tests.python_envs import Counter
        {top}
        class Env(Counter):
            def step(self, action):
                {step}
                return super().step(action)
    """
    Path("my sim/é.py").write_text(dedent(source).format(step=step, top=top), encoding="utf-8")
    return "my sim/é.py:Env"


@pytest.mark.parametrize(
    ("step", "shown"),
    [("{}['speed']", "KeyError: 'speed'"), ("sys.exit(0)", "SystemExit"), ("os.mkdir(__file__ + '/x')", "NotADir")],
)
def test_the_users_own_exception_shows_their_traceback(cli, step, shown):
    failed = cli("check", write_env(step), "--json")
    assert (failed.status, failed.out) == (1, "")
    assert shown in failed.err and 'é.py", line 7, in step' in failed.err and "tfrl/cli" not in failed.err


def test_a_stuck_environment_is_an_error_that_says_where(cli, monkeypatch):
    monkeypatch.setenv("TFRL_ENV_TIMEOUT", "0.4")
    started, failed = time.monotonic(), cli("check", write_env("time.sleep(60)"))
    assert failed.status == 1 and "é.py, line 7" in failed.err and time.monotonic() - started < 10


def test_an_environment_keeps_its_own_folder_and_the_command_its_own(tmp_path):
    env = EnvSource(write_env("assert os.path.exists('é.py')", "os.chdir(os.path.dirname(__file__))"), {}).make()
    env.reset(0)
    assert env.step(ACTION).reward == 1 and Path.cwd() == tmp_path


def test_no_habit_spoils_json_or_holds_the_process():
    habits = [
        "argparse.ArgumentParser().parse_args()",
        "atexit.register(print, 'bye')",
        "ctypes.CDLL(None).printf(b'buffered in C')",
        "threading.Thread(target=time.sleep, args=[600]).start()",
        "assert sys.stdin.read() == ''",
    ]
    command = [sys.executable, "-m", "tfrl", "check", write_env("return None", "; ".join(habits)), "--json"]
    silent_pipe, _ = os.pipe()
    done = subprocess.run(command, stdin=silent_pipe, capture_output=True, timeout=60, env={"PYTHONPATH": str(ROOT)})
    assert done.returncode == 2 and json.loads(done.stdout)["usable"] is False


def test_a_config_imports_code_only_when_asked(cli):
    name = write_env(top="open('imported', 'w').close(); sys.exit()")
    Path("theirs.yaml").write_text(f"env: {name}", encoding="utf-8")
    refused = cli("train", "--config", "theirs.yaml")
    assert refused.status == 2 and f"--env '{name}'" in refused.err and not Path("imported").exists()
    cli("train", "--config", "theirs.yaml", "--env", name)
    assert Path("imported").exists()


@pytest.mark.parametrize("name", ["script.py:Plant", "script:Plant"])
def test_a_script_that_trains_as_it_is_imported_is_refused_with_a_cure_that_works(name, cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    plant = "import tfrl\nfrom tests.python_envs import Masked\nclass Plant(Masked): pass\n"
    Path("script.py").write_text(f"{plant}tfrl.fit('ppo', Plant, steps=1)")
    refused = cli("check", name)
    assert refused.status == 2 and '__name__ == "__main__"' in refused.err and not Path("runs").exists()
    Path("script.py").write_text(f"{plant}if __name__ == '__main__': tfrl.fit('ppo', Plant, steps=1)")
    assert cli("check", name, "--steps", 20).status == 0
