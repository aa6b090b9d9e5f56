"""Opens whatever policy a user names: a run, a version, a model folder, a lone file or a server's address."""

import os
from collections.abc import Collection
from pathlib import Path

from tfrl.experiments.folder import is_run
from tfrl.experiments.trained import TrainedRun
from tfrl.export.formats.table import open_format
from tfrl.runtime.integrity import check_version
from tfrl.runtime.loading import is_address, load_policy
from tfrl.runtime.manifest import MANIFEST, Manifest, find_version, versions
from tfrl.runtime.policy import DeployedPolicy
from tfrl.specs.contract import Contract, PolicyFunction
from tfrl.specs.entries import without_entries
from tfrl.specs.env import EnvSpec, check_same_interface


def is_policy(name: object) -> bool:
    if not isinstance(name, str | os.PathLike):
        return False
    path = Path(name)
    if not os.path.isdir(path):  # noqa: PTH112 - this one is false for a name that no file could have
        return is_address(name) or path.suffix.lower() in (".onnx", ".tflite")
    return is_run(path) or any((one / MANIFEST).is_file() for one in (path, *versions(path).values()))


def load_exported(source: str) -> DeployedPolicy:
    if not is_address(source) and Path(source).is_dir():
        version = find_version(Path(source))
        manifest = Manifest.of_version(version)
        if manifest.formats == ["savedmodel"]:  # the runtime cannot run this, but the exporter's loader can
            check_version(version, manifest)
            return DeployedPolicy(open_format(version, "savedmodel"), manifest)
    return load_policy(source)


def open_for(name: str, spec: EnvSpec, rescaled: bool = False) -> tuple[PolicyFunction, Contract]:
    """To play in an environment with these spaces. With `rescaled`, the caller clips its actions."""
    function: PolicyFunction
    hidden: Collection[str]
    if not is_address(name) and is_run(Path(name)):
        run = TrainedRun(Path(name))
        function, contract, hidden = run.policy, run.model.contract, run.critic_only
    else:
        file = load_exported(name)
        function, contract, hidden = file.function, file.contract, file.manifest.get("critic_only", ())
    check_same_interface(
        contract.spec, without_entries(spec, hidden), name, "Name a policy for this environment.", rescaled
    )
    return function, contract
