"""The built-in junction's eight movements, named by origin and turn, and the lists of phases that serve them."""

import re
from collections.abc import Sequence

import numpy as np

from tfrl.simulators.traffic.interface import USE_SUMO
from tfrl.support.errors import InputError, unknown

MOVEMENTS = ("WT", "WL", "ST", "SL", "ET", "EL", "NT", "NL")
IS_LEFT = np.array([name[1] == "L" for name in MOVEMENTS])
HEADING = (np.arange(8) // 2 + IS_LEFT) % 4  # the way out, in quarter turns from the east

_PAIRS = ("WT+ET", "ST+NT", "WL+EL", "SL+NL", "WT+WL", "ET+EL", "ST+SL", "NT+NL")  # all that do not conflict
SETTINGS = {
    **{"4a": "1234", "4b": "5678", "4c": "1378", "4d": "2456", "6a": "123456", "6b": "123478"},
    **{"6c": "245678", "6d": "135678", "6e": "123568", "6f": "134578", "8": "12345678"},
}

Phases = int | str | list[str | list[str]]


def read_phases(given: Phases) -> np.ndarray:
    """Bool [phases, movements], from a setting's name or a list such as [WT+ET, ST+NT]."""
    if isinstance(given, list):
        named = (phase if isinstance(phase, str) else "+".join(phase) for phase in given)
        return layout_of([re.findall(r"[^\s+,]+", phase.upper()) for phase in named], "phases")
    name = re.sub(r"^8[.,]0+$", "8", str(given).strip(" []").lower())  # as a spreadsheet may show it
    if re.search("[+,;]", name):
        return read_phases(list(re.split("[,;]", name)))
    if name not in SETTINGS:
        raise InputError(f"{unknown('setting of phases', given, SETTINGS)} Or give a list, such as [WT+ET, ST+NT].")
    return read_phases([_PAIRS[int(digit) - 1] for digit in SETTINGS[name]])


def layout_of(phases: Sequence[Sequence[str]], origin: object) -> np.ndarray:
    for phase in phases:
        for name in phase:
            if name not in MOVEMENTS:
                raise InputError(f"{origin}: {unknown('movement', name, MOVEMENTS)}")
        if not any(set(phase) <= set(pair.split("+")) for pair in _PAIRS):
            raise InputError(f"{origin}: the phase {'+'.join(phase)} has movements that must give way. {USE_SUMO}")
    if not 2 <= len(phases) <= 64 or not all(phases):
        raise InputError(f"{origin}: give from 2 to 64 phases, each with a movement.")
    return np.array([[name in phase for name in MOVEMENTS] for phase in phases])
