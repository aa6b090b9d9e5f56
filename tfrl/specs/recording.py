"""Keeps a sample of the inputs that a policy is given."""

from tfrl.specs.contract import Contract, PolicyFunction
from tfrl.specs.ranges import include, nothing_seen
from tfrl.specs.spaces import Arrays, copied, joined, row_count

_MOST_ROWS = 4096


class Recorder:
    """Wraps a policy function, and keeps the inputs of evenly spaced calls and the `ranges` of all."""

    def __init__(self, function: PolicyFunction, contract: Contract, most_rows: int = _MOST_ROWS) -> None:
        self._function, self._most_rows = function, most_rows
        self._spec, self.ranges = contract.spec, nothing_seen(contract.spec)
        self._calls: list[Arrays] = []
        self._count, self._stride = 0, 1

    def __call__(self, inputs: Arrays) -> Arrays:
        include(self._spec, self.ranges, inputs)
        if self._count % self._stride == 0:
            self._calls.append(copied(inputs))
            if len(self._calls) * row_count(inputs) > self._most_rows:
                self._calls, self._stride = self._calls[::2], self._stride * 2
        self._count += 1
        return self._function(inputs)

    def recording(self) -> Arrays:
        return joined(self._calls)
