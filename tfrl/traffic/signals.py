"""The signal controllers of an exported version, from its manifest alone."""

import os
from pathlib import Path

import msgspec

from tfrl.runtime.manifest import Manifest, find_version
from tfrl.simulators.traffic.sumo.timing import Rules, Signal
from tfrl.support.errors import InputError


def load_signals(version: str | os.PathLike[str]) -> dict[str, Signal]:
    """Builds each light's controller from an exported version's manifest. It needs neither SUMO nor TensorFlow.

    Args:
        version: A version of an adapted run, or its model folder.

    Returns:
        By the light's name, what gives the policy its mask, and turns its choices into signal states.

    Raises:
        InputError: The version has no signal rules, or damaged ones.

    Example:
        >>> tfrl.load_signals("saved_models/city")["junction"].legal  # doctest: +SKIP
    """
    found = find_version(Path(version))
    if not (stored := Manifest.of_version(found).content.get("signals")):
        raise InputError(f"{found} has no signal rules. Export a run that was adapted to a SUMO project, or to counts.")
    try:
        return {name: Signal(rules) for name, rules in msgspec.convert(stored, dict[str, Rules]).items()}
    except (msgspec.ValidationError, LookupError, ValueError) as error:
        raise InputError(f"The signal rules in {found} are damaged ({error}). Copy or export it again.") from error
