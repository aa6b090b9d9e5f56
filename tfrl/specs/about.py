"""What an environment says about itself beside its spaces. In a team, it describes one member."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any


def is_same_unit(first: str, second: str) -> bool:
    """As people spell them: °C, degC and C are one, and so are mol/L and mol/l. But mW is not MW."""

    def plain(unit: str) -> str:
        bare = re.sub(r"(?i)deg(rees?)?(?=.)|[\s°^.*·]", "", unicodedata.normalize("NFKC", unit.replace("º", "°")))
        return bare[:1] + bare[1:].lower() if bare[:1] in "mM" and len(bare) > 1 else bare.lower()

    return plain(first) == plain(second)


@dataclass(frozen=True)
class About:
    """`names` and `units` are by element, such as observation_0."""

    safe_action: list[float | None] | None = None  # for each element of the action; None where it has none
    step_seconds: float | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)

    def name(self, element: str) -> str:
        return self.names.get(element, element)

    def label(self, element: str) -> str:
        """Its name, and its unit in brackets."""
        return f"{self.name(element)} ({self.units[element]})" if element in self.units else self.name(element)

    def element(self, name: str) -> str | None:
        """The element that the user gave this name."""
        return next((element for element, own in self.names.items() if own == name), None)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "About":
        seconds = stored.get("step_seconds")
        names, units = ({key: str(text) for key, text in stored.get(part, {}).items()} for part in ("names", "units"))
        return About(stored.get("safe_action"), seconds and float(seconds), names, units)
