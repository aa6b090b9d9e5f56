import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tfrl.agents.building import StagedAgent, build_agent
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.pipeline import Pipeline
from tfrl.training.checkpoints import Checkpoints
from tfrl.training.loop import RunLoop

ROOT = Path(__file__).parent.parent
ALL_FORMATS = ("onnx", "savedmodel", "litert")
WITH_C = (*ALL_FORMATS, "c") if shutil.which("cc") else ALL_FORMATS
DATA = Path(os.environ.get("TFRL_DATA", "/nonexistent"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="TFRL_DATA does not name the folder of third-party data")
SMALL = {"num_envs": 4, "rollout_steps": 32, "hidden": [16], "epochs": 4, "minibatches": 2, "eval_episodes": 16}


def ready_agent(algo, spec, settings):
    agent = build_agent(algo, spec, settings, NetworkBuilder(seed=0)).agent
    agent.start_training()
    return agent


def without_stages(agent):
    return StagedAgent(Pipeline(agent.spec), agent)


def checkpoint_paths(run_path):
    """Newest first."""
    return Checkpoints(Path(run_path), algo="").paths()


def interrupted(train, at_step):
    """Calls `train`, pressing Ctrl-C once `at_step` is reached."""
    advance = RunLoop._advance

    def advance_then_press(loop, *arguments):
        advance(loop, *arguments)
        if loop.env_steps >= at_step:
            signal.raise_signal(signal.SIGINT)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt, match="--resume"):
        patch.setattr(RunLoop, "_advance", advance_then_press)
        train()


def start_python(*arguments, **variables):
    """A new process that finds this checkout, and inherits none of the variables that importing tfrl sets."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "KERAS_"))}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=environment | {"PYTHONPATH": str(ROOT)} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_python(*arguments):
    process = start_python(*arguments)
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    return out, err


def task_of(spec, step_limit=None):
    """Stands for an environment whose reward is informative."""
    return SimpleNamespace(
        spec=spec, step_limit=step_limit, has_silent_reward=False, pays_only_for_survival=lambda window: False
    )
