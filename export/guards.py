"""Refuses a version that would break or worsen what is being served."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from tfrl.export.checks.returns import ReturnJudge
from tfrl.export.formats.table import open_format
from tfrl.runtime.integrity import check_version
from tfrl.runtime.local import in_batches_of
from tfrl.runtime.manifest import FILES, Manifest, find_version
from tfrl.specs.contract import Contract, PolicyFunction
from tfrl.specs.entries import without_entries
from tfrl.specs.env import check_same_interface
from tfrl.specs.safeguards import Safeguards
from tfrl.specs.spaces import bounds_text
from tfrl.support.errors import InputError, VerificationError
from tfrl.support.text import say

_HINT = "Export to another model folder, or pass --force if the clients are ready."


def check_successor(newest: Path, description: dict[str, Any], prefix: str | None) -> None:
    """TF Serving switches to a new number within seconds, under clients that were written for `newest`.

    `prefix` is that of the new version's C, if it has any.
    """
    if (newest / FILES["savedmodel"]).exists() and "savedmodel" not in description["formats"]:
        raise VerificationError(
            f"{newest} has a SavedModel and this version would not, so a server could not load it. {_HINT}"
        )
    try:
        earlier = Manifest.of_version(newest)
    except InputError as error:
        raise VerificationError(f"Cannot compare signatures with {newest}: {error} {_HINT}") from error
    before, after = _signature(earlier.content), _signature(description)
    if prefix and (earlier_c := earlier.content.get("verification", {}).get("c")):
        before["prefix"], after["prefix"] = earlier_c["prefix"], prefix
    if changes := [
        f"{name} from {before.get(name, 'absent')} to {after.get(name, 'absent')}"
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    ]:
        raise VerificationError(
            f"This version would change the signature of {newest}: {'; '.join(changes)}. If you left out a flag of "
            f"that export, such as --fallback or --prefix, give it again. Otherwise, {_HINT.lower()}"
        )


def _signature(manifest: dict[str, Any]) -> dict[str, str]:
    tensors = manifest["tensors"]["inputs"] | manifest["tensors"]["outputs"]
    signature = {name: f"{info['dtype']}{info['shape']}".replace("None", "batch") for name, info in tensors.items()}
    spec = Contract.from_json(manifest).spec
    signature |= {f"the bounds of {name}": bounds_text(leaf) for name, leaf in spec.action_leaves.items()}
    signature |= {name: str(manifest[name]) for name in Safeguards._fields if manifest.get(name)}
    signature |= {"the target": manifest["target"]} if manifest.get("target") else {}
    return signature | {"the agents": manifest["agent"] or ", ".join(spec.members) or "none"}


class PreviousVersion:
    """The version that `--against` names."""

    def __init__(self, path: Path, contract: Contract, critic_only: Collection[str]) -> None:
        """Either policy may read entries that the other left to its critic."""
        self._version = find_version(path)
        manifest = Manifest.of_version(self._version)
        hidden = {*critic_only, *manifest.content.get("critic_only", ())}
        theirs, ours = (without_entries(one.spec, hidden) for one in (manifest.contract, contract))
        check_same_interface(theirs, ours, str(self._version), "Name a version for this task.")
        check_version(self._version, manifest)
        self._contract = manifest.contract
        self._function = in_batches_of(manifest.batch_size, open_format(self._version, manifest.formats[0]))

    def check_no_regression(
        self, judge: ReturnJudge, file: PolicyFunction, contract: Contract, tolerance: float
    ) -> dict[str, Any]:
        """Raises if `file` is worse by more than the tolerance, and by more than chance explains."""
        compare = judge.against((self._function, self._contract))
        theirs, ours, exceeds_tolerance, is_certain = compare((file, contract), tolerance)
        scores = (
            f"policy scores {ours.mean():.6g} where {self._version} scores {theirs.mean():.6g} on the same "
            f"{len(ours)} episodes"
        )
        if is_certain:
            raise VerificationError(f"This {scores}. Train it further, raise --tolerance, or drop --against.")
        if exceeds_tolerance:
            say(f"warning: this {scores}, which may be chance.")
        means = {"mean_return": float(ours.mean()), "its_mean_return": float(theirs.mean())}
        return {"version": self._version.name, "episodes": len(ours), **means}
