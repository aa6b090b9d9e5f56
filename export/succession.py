"""How a new version would break, mislead or worsen what its folder serves now."""

from collections.abc import Collection
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tfrl.export.checks.returns import Player, ReturnJudge
from tfrl.export.formats.table import open_format
from tfrl.runtime.integrity import check_version
from tfrl.runtime.local import in_batches_of
from tfrl.runtime.manifest import FILES, RUNTIMES, Manifest, contract_of, find_version
from tfrl.specs import meaning, ranges
from tfrl.specs.contract import Contract
from tfrl.specs.entries import without_entries
from tfrl.specs.env import check_same_interface
from tfrl.specs.safeguards import TRAINED, Safeguards
from tfrl.specs.spaces import bounds_text
from tfrl.support.errors import InputError
from tfrl.support.text import say

_FLAG_HINT = "If you left out a flag of that export, such as --fallback or --prefix, give it again."
_HINT = "Export to another model folder, unless the clients are ready."


def change_of_signature(newest: Path, description: dict[str, Any], prefix: str | None) -> str | None:
    """TF Serving switches to a new number within seconds, under clients that were written for `newest`.

    `prefix` is that of the new version's C, if it has any.
    """
    if (newest / FILES["savedmodel"]).exists() and "savedmodel" not in description["formats"]:
        return f"{newest} has a SavedModel and this version would not, so a server could not load it. {_HINT}"
    try:
        earlier = Manifest.of_version(newest)
    except InputError as error:
        return f"Cannot compare signatures with {newest}: {error} {_HINT}"
    before, after = _signature(earlier.content), _signature(description)
    if prefix and (earlier_c := earlier.content.get("verification", {}).get("c")):
        before["prefix"], after["prefix"] = earlier_c["prefix"], prefix
    if changes := _changes(before, after):
        return f"This version would change the signature of {newest}: {changes}. {_FLAG_HINT} {_HINT}"
    return None


def change_of_safeguards(newest: Path, description: dict[str, Any]) -> str | None:
    """A version may gain a safeguard that `newest` lacks, but neither drop nor change one."""
    if not (earlier := _manifest_of(newest)):
        return None
    before, after = Safeguards.from_json(earlier.content), Safeguards.from_json(description)
    is_kept = {
        "safe_action": any(value is not None for value in before.safe_action or ()),
        "max_action_change": before.max_action_change,
        "check_bounds": before.check_bounds and after.check_bounds != TRAINED,
        # Format 2 could only hold without end, or not at all.
        "hold_steps": before.hold_steps is not None
        and (after.hold_steps is None or earlier.content["format_version"] > 2),
    }
    if changes := _changes(
        *({name: getattr(one, name) for name in is_kept if is_kept[name]} for one in (before, after))
    ):
        return f"This version would change the safeguards of {newest}: {changes}. {_FLAG_HINT} {_HINT}"
    return None


def change_of_meaning(newest: Path, description: dict[str, Any]) -> str | None:
    if not (earlier := _manifest_of(newest)):
        return None
    before, after = earlier.contract.spec, contract_of(description).spec
    changes = meaning.changes_of_description(before, after) + meaning.changes_of_bounds(before, after)
    old, new = earlier.content.get("wrappers", []), description.get("wrappers", [])
    if old != new and earlier.content["format_version"] > 1:
        changes.append(f"the wrappers from {', '.join(old) or 'none'} to {', '.join(new) or 'none'}")
    old_range, new_range = (one.get("trained_range") or {} for one in (earlier.content, description))
    changes += meaning.changes_of_range(after, ranges.from_json(before, old_range), ranges.from_json(after, new_range))
    if not changes:
        return None
    return f"This version may mean something else by the inputs of {newest}. It changes {'; '.join(changes)}. {_HINT}"


def _manifest_of(version: Path) -> Manifest | None:
    with suppress(InputError):  # `change_of_signature` says so
        return Manifest.of_version(version)
    return None


def _changes(before: dict[str, Any], after: dict[str, Any]) -> str:
    names = (name for name in sorted(before.keys() | after.keys()) if before.get(name) != after.get(name))
    return "; ".join(f"{name} from {before.get(name, 'absent')} to {after.get(name, 'absent')}" for name in names)


def _signature(manifest: dict[str, Any]) -> dict[str, str]:
    tensors = manifest["tensors"]["inputs"] | manifest["tensors"]["outputs"]
    signature = {name: f"{info['dtype']}{info['shape']}".replace("None", "batch") for name, info in tensors.items()}
    spec = Contract.from_json(manifest).spec
    signature |= {f"the bounds of {name}": bounds_text(leaf) for name, leaf in spec.action_leaves.items()}
    signature |= {"the target": manifest["target"]} if manifest.get("target") else {}
    return signature | {"the agents": manifest["agent"] or ", ".join(spec.members) or "none"}


class PreviousVersion:
    """The version that a new one must be as good as. Raises `InputError` if the two cannot play the same episodes."""

    def __init__(self, path: Path, contract: Contract, critic_only: Collection[str]) -> None:
        """Either policy may read entries that the other left to its critic."""
        self._version = find_version(path)
        manifest = Manifest.of_version(self._version)
        hidden = {*critic_only, *manifest.content.get("critic_only", ())}
        theirs, ours = (without_entries(one.spec, hidden) for one in (manifest.contract, contract))
        check_same_interface(theirs, ours, str(self._version), "Name a version for this task.")
        check_version(self._version, manifest)
        name = next((name for name in manifest.formats if find_spec(RUNTIMES[name])), manifest.formats[0])
        self.player = in_batches_of(manifest.batch_size, open_format(self._version, name)), manifest.contract

    def compare(self, judge: ReturnJudge, player: Player, tolerance: float) -> tuple[dict[str, Any], str | None]:
        """The finding for the manifest, and a refusal if `player` loses more than the tolerance."""
        say(f"Comparing with {self._version}")
        theirs, ours, is_worse = judge.against(self.player)(player, tolerance)
        means = {"mean_return": float(ours.mean()), "its_mean_return": float(theirs.mean())}
        refusal = (
            f"This policy scores {ours.mean():.6g} where {self._version} scores {theirs.mean():.6g} on the same "
            f"{len(ours)} episodes. Train it further, export it to another folder, or raise --tolerance."
        )
        return {"version": self._version.name, "episodes": len(ours), **means}, refusal if is_worse else None
