"""What an environment says about itself beside its spaces. In a team, it describes one member."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any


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
