"""Exports a policy that TF-Agents trained, as a version like any other."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.envs.source import EnvSource
from tfrl.experiments.folder import is_run
from tfrl.experiments.origin import describe_env, note_wrappers
from tfrl.export.options import ExportOptions
from tfrl.runtime.manifest import FILES, MANIFEST
from tfrl.specs.about import About
from tfrl.specs.contract import Contract, PolicyFunction
from tfrl.support.errors import InputError
from tfrl.training.evaluation import Evaluation, evaluate


def is_foreign_saved_model(path: Path) -> bool:
    return (path / FILES["savedmodel"]).is_file() and not (path / MANIFEST).exists() and not is_run(path)


def convert(path: Path, env: str | None, env_args: Mapping[str, Any], out: Path | None, options: ExportOptions) -> Path:
    """Returns the new version of the `PolicySaver` folder `path`."""
    if options.offline:
        raise InputError(f"{path} is a SavedModel, which stores no inputs. Drop --offline, and give --env.")
    if env is None:
        raise InputError(f"{path} is a SavedModel, which names no environment. Give the one to verify on, with --env.")
    source = EnvSource(env, env_args, with_global_state=False)
    if source.spec.members:
        raise InputError(f"{source.name} is a team, and a TF-Agents policy is one agent. Name another with --env.")
    from tfrl.export.importers.saver_folder import SaverFolder
    from tfrl.export.importers.saver_policy import ConvertedPolicy
    from tfrl.export.pipeline import Subject, export_policy

    def play(function: PolicyFunction, contract: Contract, episodes: int) -> Evaluation:
        # Nothing says how many copies its training had.
        return evaluate(function, contract, source.make, episodes, 0, source.copies_for_evaluation(1))

    folder = SaverFolder(path)
    policy = ConvertedPolicy(folder, source.spec)
    origin = {"algo": "tf-agents", **describe_env(source.name, source.args), **note_wrappers(source.wrappers)}
    origin |= {"agent": None, "seed": None, "env_steps": None}
    origin["conversion"] = {"train_step": folder.train_step, **policy.check_acts_as_original(play, options.episodes)}
    subject = Subject(policy, source.spec.about or About(), origin)
    return export_policy(subject, play, out or Path("saved_models", path.resolve().name), options)
