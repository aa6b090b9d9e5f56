"""`vary` for all of training's Python copies at once. Copy by copy, it takes longer than a light simulator does."""

import numpy as np

from tfrl.envs.batch import NO_SEED, Buffers, EnvBatch, EpisodeMetrics
from tfrl.envs.conditions.mismatch import Draw, Mismatch
from tfrl.envs.conditions.on_host import STREAM, clip
from tfrl.specs.spaces import Arrays, copied


class VariedBatch(EnvBatch):
    """As `on_host.Varied` around each copy, with the same draws for a seed. The `mismatch` changes no arguments."""

    def __init__(self, plain: EnvBatch, mismatch: Mismatch) -> None:
        self._plain, self._mismatch, inner = plain, mismatch, plain.buffers
        self.buffers: Buffers = inner._replace(action=copied(inner.action))
        if mismatch.changes_readings:
            self.buffers = self.buffers._replace(inputs=copied(inner.inputs), next_inputs=copied(inner.next_inputs))
        self._rows = np.arange(len(inner.last))
        self._rngs = [np.random.default_rng() for _ in self._rows]
        self._drawn: Draw = mismatch.draw(lambda shape, _: np.zeros((len(self._rows), *shape), np.float32))
        self._steps = np.zeros(len(self._rows), int)
        # A ring of the latest commands, in which each copy is at the place of its own step.
        self._pipe = {name: np.repeat(one[None], mismatch.longest_delay + 1, 0) for name, one in inner.action.items()}

    def reset(self) -> None:
        self._plain.reset()
        self._start(self._rows)

    def step(self, cut: bool) -> EpisodeMetrics:
        mismatch, inner, steps, length = (
            self._mismatch,
            self._plain.buffers,
            self._steps,
            self._mismatch.longest_delay + 1,
        )
        has_set_in = steps >= self._drawn.get("onset", 0)
        arriving = np.maximum(steps - self._drawn.get("delay", 0), 0).astype(int) % length
        for name, command in self.buffers.action.items():
            since_onset = has_set_in.reshape(-1, *[1] * (command.ndim - 1))
            self._pipe[name][steps % length, self._rows] = mismatch.actuated(
                name, command, self._drawn, since_onset, clip
            )
            inner.action[name][...] = self._pipe[name][arriving, self._rows]
        ended = self._plain.step(cut)
        steps += 1
        if mismatch.changes_readings:
            self._sense(inner.next_inputs, self.buffers.next_inputs, self._rows)
            for name, values in self.buffers.inputs.items():
                values[...] = self.buffers.next_inputs[name]
        if inner.last.any():
            self._start(inner.last.nonzero()[0])
        return ended

    def close(self) -> None:
        self._plain.close()

    def _start(self, rows: np.ndarray) -> None:
        for row in rows:
            if (seed := int(self.buffers.seed[row])) != NO_SEED:
                self._rngs[row] = np.random.default_rng([seed, STREAM])
            for key, value in self._mismatch.draw_from(self._rngs[row]).items():
                self._drawn[key][row] = value
        self._steps[rows] = 0
        if self._mismatch.changes_readings:
            self._sense(self._plain.buffers.inputs, self.buffers.inputs, rows)

    def _sense(self, true: Arrays, shown: Arrays, rows: np.ndarray) -> None:
        drawn = {key: values[rows] for key, values in self._drawn.items()}
        normal = {
            name: np.array([self._rngs[row].standard_normal(shape, np.float32) for row in rows])
            for name, shape in self._mismatch.noisy.items()
        }
        for name, values in true.items():
            shown[name][rows] = self._mismatch.sensed(name, values[rows], drawn, normal.get(name))
