"""Train reinforcement-learning agents in TensorFlow and ship them. Importing this loads no TensorFlow."""

import os
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.support.errors import InputError, ServerError, TfrlError, TrainingError, VerificationError

if TYPE_CHECKING:
    from tfrl.agents.base import Agent as Agent
    from tfrl.config.groups import NetworkSettings
    from tfrl.config.registry import Algorithm
    from tfrl.config.settings import Preset, Settings
    from tfrl.envs.compiled import CompiledEnv as CompiledEnv
    from tfrl.envs.plant import Plant as Plant
    from tfrl.experiments.run import Run, fit, load_run
    from tfrl.plants.identification.identify import identify
    from tfrl.runtime.loading import load_policy
    from tfrl.tensors import seeds as seeds
    from tfrl.traffic.adaptation import adapt
    from tfrl.traffic.signals import load_signals
    from tfrl.training.callbacks import Callback

__version__ = "0.2.0"
# `from tfrl import *` leaves out the names that load TensorFlow: Agent, CompiledEnv, Plant and seeds.
__all__ = [
    "Algorithm",
    "Callback",
    "InputError",
    "NetworkSettings",
    "Preset",
    "Run",
    "ServerError",
    "Settings",
    "TfrlError",
    "TrainingError",
    "VerificationError",
    "adapt",
    "fit",
    "identify",
    "load_policy",
    "load_run",
    "load_signals",
]
_LAZY = {
    "Agent": "tfrl.agents.base:Agent",
    "Algorithm": "tfrl.config.registry:Algorithm",
    "Callback": "tfrl.training.callbacks:Callback",
    "CompiledEnv": "tfrl.envs.compiled:CompiledEnv",
    "NetworkSettings": "tfrl.config.groups:NetworkSettings",
    "Plant": "tfrl.envs.plant:Plant",
    "Preset": "tfrl.config.settings:Preset",
    "Run": "tfrl.experiments.run:Run",
    "Settings": "tfrl.config.settings:Settings",
    "adapt": "tfrl.traffic.adaptation:adapt",
    "fit": "tfrl.experiments.run:fit",
    "identify": "tfrl.plants.identification.identify:identify",
    "load_policy": "tfrl.runtime.loading:load_policy",
    "load_run": "tfrl.experiments.run:load_run",
    "load_signals": "tfrl.traffic.signals:load_signals",
    "seeds": "tfrl.tensors.seeds",
}

# TensorFlow and Keras read these once, on import. The first two silence TensorFlow's start-up messages.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")

# In a checkout, `tfrl.export` lies beside this package and not inside it.
_root = Path(__file__).resolve().parent.parent
if (_root / "setup.cfg").is_file() and (_root / "export" / "__init__.py").is_file():
    __path__.append(str(_root))


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return pkgutil.resolve_name(_LAZY[name])
    raise AttributeError(f"module 'tfrl' has no attribute {name!r}")
