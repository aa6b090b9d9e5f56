"""Steps copies of an environment in this process."""

from collections.abc import Sequence

from tfrl.envs.batch import NO_SEED, Buffers, EnvBatch, EpisodeMetrics
from tfrl.envs.host import HostEnv


class LocalBatch(EnvBatch):
    """Steps its environments one after another."""

    def __init__(self, envs: Sequence[HostEnv], buffers: Buffers | None = None) -> None:
        self._envs = envs
        self.buffers = buffers = buffers or Buffers.allocate(envs[0].spec, len(envs))
        self._actions = [
            {name: values[row, ...] for name, values in buffers.action.items()} for row in range(len(envs))
        ]

    def reset(self) -> None:
        for row in range(len(self._envs)):
            self._reset(row)

    def step(self, cut: bool) -> EpisodeMetrics:
        buffers, ended = self.buffers, []
        successors = list(buffers.next_inputs.items())
        rewards, endings, lasts = buffers.reward, buffers.terminated, buffers.last
        for row, (env, action) in enumerate(zip(self._envs, self._actions, strict=True)):
            shown, rewards[row], endings[row], lasts[row], metrics, _, _ = env.step(action)
            if lasts[row]:
                ended.append(metrics)
            for name, values in successors:
                values[row] = shown[name]
        for name, values in successors:
            buffers.inputs[name][...] = values
        lasts |= cut
        for row in lasts.nonzero()[0].tolist():
            self._reset(row)
        return ended

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _reset(self, row: int) -> None:
        seed = int(self.buffers.seed[row])
        shown = self._envs[row].reset(None if seed == NO_SEED else seed)
        for name, values in self.buffers.inputs.items():
            values[row] = shown[name]
