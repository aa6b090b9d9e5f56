"""Exports a policy that TF-Agents trained, as a version like any other."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.envs.source import EnvSource, public_name
from tfrl.experiments.folder import is_run
from tfrl.experiments.run import note_wrappers
from tfrl.export.options import ExportOptions
from tfrl.runtime.manifest import FILES, MANIFEST, describe_env
from tfrl.specs.contract import Contract, PolicyFunction
from tfrl.support.errors import InputError
from tfrl.training.evaluation import evaluate


def is_foreign_saved_model(path: Path) -> bool:
    return (path / FILES["savedmodel"]).is_file() and not (path / MANIFEST).exists() and not is_run(path)


def convert(path: Path, env: str | None, env_args: Mapping[str, Any], out: Path | None, options: ExportOptions) -> Path:
    """Returns the new version of the `PolicySaver` folder `path`."""
    if env is None:
        raise InputError(f"{path} is a SavedModel, which names no environment. Give the one to verify on, with --env.")
    source = EnvSource(env, env_args)
    if source.spec.members:
        raise InputError(f"{source.name} is a team, and a TF-Agents policy is one agent. Name another with --env.")
    from tfrl.export.importers.saver_folder import SaverFolder
    from tfrl.export.importers.saver_policy import ConvertedPolicy
    from tfrl.export.pipeline import export_policy

    def play(function: PolicyFunction, contract: Contract, episodes: int) -> np.ndarray:
        return evaluate(function, contract, source.make, episodes, seed=0).returns

    folder = SaverFolder(path)
    policy = ConvertedPolicy(folder, source.spec)
    origin = {"algo": "tf-agents", **describe_env(public_name(source.name), source.args), **note_wrappers(source)}
    origin |= {"agent": None, "seed": None, "env_steps": None}
    origin["conversion"] = {"train_step": folder.train_step, **policy.check_acts_as_original(play)}
    return export_policy(policy, play, out or Path("saved_models", path.resolve().name), origin, options)
