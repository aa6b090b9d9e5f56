"""The times that a light's own program keeps between conflicting greens, and the changes of phase that keep them too.

A link has two aspects: its green, and its protection. Two aspects conflict if the program never shows both at once.
"""

import math
from collections.abc import Collection, Sequence
from itertools import groupby, pairwise

import numpy as np

from tfrl.simulators.traffic.sumo.session import Phase, Stage

USUAL_YELLOW = 3
_BRIEF = 5  # seconds. A shorter green only staggers the start or the end of another


def right_of_way(letter: str) -> int:
    """0 for a link that must wait, 1 for one that gives way, and 2 for a protected one."""
    return {"g": 1, "G": 2}.get(letter, 0)


class Intergreens:
    """`seconds[a, b]` must pass from the end of aspect a to the start of b.

    That is the program's own time, where it leads from one to the other with no green phase between. For any other
    conflict it is the longest such time at the light, after a vehicle's green or after a crossing's.
    """

    def __init__(
        self, phases: Sequence[Phase], greens: Collection[str], used: Collection[int], crossings: Collection[int]
    ) -> None:
        self._size = len(phases[0].state)
        self._is_used, self._is_crossing = (np.isin(np.arange(self._size), list(one)) for one in (used, crossings))
        shown = np.array([self.aspects(phase.state) for phase in phases])
        together = shown.T.astype(int) @ shown
        self.conflicts = (together == 0) & (np.outer(together.diagonal(), together.diagonal()) > 0)
        yellow, self._red_and_yellow = (self._longest_runs(phases, letters) for letters in ("yY", "u"))
        self._yellow = np.where(yellow > 0, yellow, yellow.max() or USUAL_YELLOW) * ~self._is_crossing
        is_break = [phase.state in greens and phase.duration >= _BRIEF for phase in phases]
        direct, shortest = self._gaps(shown, [phase.duration for phase in phases], is_break)

        is_timed, after_crossing = self.conflicts & (direct < np.inf), np.tile(self._is_crossing, 2)
        of_vehicles = max(direct[is_timed & ~after_crossing[:, None]].max(initial=0), self._yellow.max())
        of_crossings = direct[is_timed & after_crossing[:, None]].max(initial=0) or of_vehicles
        untimed = np.minimum(np.where(after_crossing, of_crossings, of_vehicles)[:, None], shortest)
        self.seconds = np.ceil(np.where(is_timed, direct, untimed) * self.conflicts - 1e-6).astype(int)

    def aspects(self, state: str) -> np.ndarray:
        """Bool [2 * links]: which have green, and then which have protection."""
        rights = np.array([right_of_way(letter) for letter in state]) * self._is_used
        return np.concatenate([rights > 0, rights > 1])

    def transition(self, old: str, new: str, least_green: int) -> list[Stage]:
        """The stages up to `new`, which then lasts at least `least_green`. Crossings end first, if they need to."""
        before, after = self.aspects(old), self.aspects(new)
        # An aspect that a later phase starts may follow as soon as this green is over.
        needs = np.where(after, self.seconds * ~before, self.seconds - least_green).max(1).clip(0)
        ends, need = (before & ~after).reshape(2, -1), (needs * (before & ~after)).reshape(2, -1).max(0)
        stops, is_crossing = ends.any(0), self._is_crossing
        warning = self._red_and_yellow * (after & ~before)[: self._size]
        of_vehicles = int(np.maximum(need, self._yellow)[stops & ~is_crossing].max(initial=0))
        length = int(max(of_vehicles, need.max(), warning.max()))
        red_from = np.where(is_crossing, 0, length - of_vehicles + self._yellow)

        def state_at(second: int, warns: bool = True) -> str:
            letters = np.array([*old])
            letters[stops & (second >= length - of_vehicles)] = "y"
            letters[stops & (second >= red_from)] = "r"
            letters[(warning >= length - second) & (warning > 0) & warns] = "u"
            return "".join(letters)

        # Stranded vehicles are awaited once every yellow has ended, and if that allows, before red and yellow.
        waits_at = max(length - int(warning.max()), int(red_from[stops].max(initial=0)))
        waits_at = waits_at if (after & ~before)[: self._size].any() else -1
        starts = [
            second for second in range(length) if second in (0, waits_at) or state_at(second) != state_at(second - 1)
        ]
        timed = [(state_at(start), start, stop - start) for start, stop in pairwise([*starts, length])]
        held = state_at(waits_at, warns=waits_at > length - warning.max())
        return [
            Stage(state, seconds, held if start == waits_at else "")
            for state, start, seconds in (*timed, (new, length, 0))
        ]

    def _longest_runs(self, phases: Sequence[Phase], letters: str) -> np.ndarray:
        """For each link, in whole seconds, however many phases a run spans."""
        longest = np.zeros(self._size, int)
        for link in np.flatnonzero(self._is_used):
            shown = [(phase.state[link] in letters, phase.duration) for phase in phases]
            if not all(is_on for is_on, _ in shown):  # a blinking yellow is no clearance
                runs = (sum(one[1] for one in run) for is_on, run in groupby(shown * 2, lambda one: one[0]) if is_on)
                longest[link] = math.ceil(max(runs, default=0) - 1e-6)
        return longest

    @staticmethod
    def _gaps(shown: np.ndarray, durations: Sequence[float], is_break: Sequence[bool]) -> tuple[np.ndarray, np.ndarray]:
        """The shortest time from each aspect's end to each one's start: with no break between, and at all."""
        count = len(shown)
        direct, shortest = np.full((2, shown.shape[1], shown.shape[1]), 1e9)
        ends, starts = np.roll(shown, 1, 0) & ~shown, shown & ~np.roll(shown, 1, 0)
        for first in np.flatnonzero(ends.any(1)):
            gap, is_direct = 0.0, True
            for later in (np.arange(first, first + count) % count).tolist():
                pairs = np.ix_(ends[first], starts[later])
                shortest[pairs] = np.minimum(shortest[pairs], gap)
                direct[pairs] = np.minimum(direct[pairs], gap if is_direct else 1e9)
                gap, is_direct = gap + durations[later], is_direct and not is_break[later]
        return np.where(direct < 1e9, direct, np.inf), shortest


class Monitor:
    """Watches the states that SUMO shows at one light, as a street's conflict monitor does."""

    def __init__(self, intergreens: Intergreens) -> None:
        self._intergreens, self._aspects = intergreens, dict[str, np.ndarray]()
        self._shown = np.zeros(len(intergreens.seconds), bool)
        self._ended = np.full(len(self._shown), -np.inf)
        self.cuts, self.shortest = 0, math.inf  # of the times between two conflicting greens

    def see(self, second: float, state: str) -> None:
        if state not in self._aspects:
            self._aspects[state] = self._intergreens.aspects(state)
        shown = self._aspects[state]
        self._ended[self._shown] = second
        if (starts := shown & ~self._shown).any():
            gaps, conflicts = np.where(shown, -1, second - self._ended)[:, None], self._intergreens.conflicts[:, starts]
            self.cuts += bool((conflicts & (gaps < self._intergreens.seconds[:, starts])).any())
            self.shortest = min(self.shortest, np.where(conflicts, gaps, np.inf).min())
        self._shown = shown
