"""A run's policy, as its newest checkpoint holds it."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from tfrl.config.groups import Controls
from tfrl.config.resolution import Config
from tfrl.envs.source import Factory
from tfrl.experiments import folder, stored_inputs
from tfrl.experiments.stored import StoredRun
from tfrl.specs import ranges
from tfrl.specs.env import EnvSpec
from tfrl.specs.safeguards import Safeguards
from tfrl.specs.tracked import tracked_names
from tfrl.support.startup import load_tensorflow

if TYPE_CHECKING:
    from tfrl.agents.base import Agent
    from tfrl.agents.building import StagedAgent
    from tfrl.policy.model import Policy
    from tfrl.policy.tracing import TracedPolicy
    from tfrl.training.sampling import SampledPolicy


class Loaded:
    """All that comes from one checkpoint."""

    def __init__(self, run: "TrainedRun") -> None:
        load_tensorflow()
        from tfrl.learning.extremes import EXTREMES, InputExtremes
        from tfrl.training.checkpoints import weights_digest
        from tfrl.training.loop import LoopState
        from tfrl.training.statistics import Statistics

        self.staged, settings = run.new_agent(), run.config.settings
        policy, spec = self.staged.policy, self.staged.policy.contract.spec
        extremes, untrained = InputExtremes(spec), weights_digest(policy)
        self.step, loop_state = run.load_weights_into(self.staged, {EXTREMES: extremes})
        # Pretrained weights come without one.
        state = msgspec.json.decode(loop_state, type=LoopState) if loop_state else LoopState(Statistics([]))
        self.statistics, self.extremes = state.statistics, extremes.arrays()
        self.digest = weights_digest(policy)
        self.is_untrained = self.digest in (untrained, state.untrained)
        self.sample = stored_inputs.read(run.path, policy.contract)
        scored_on = self.sample.ranges if self.sample else None
        self.seen = ranges.union(spec, extremes.ranges(), scored_on, pooled=settings.has_one_policy_for_all)
        self.model = policy
        if run.spec.about:  # a run of the first release acts as it did, and gains these when it is exported
            policy.encoder.ignore_constants()
            asked = settings.fallback, settings.check_bounds, settings.hold_steps
            self.model = policy.guarded(
                Safeguards.of(spec, *asked, policy.pipeline.safeguards.max_action_change, self.seen)
            )

    @cached_property
    def policy(self) -> "TracedPolicy":
        from tfrl.policy.tracing import TracedPolicy

        return TracedPolicy(self.model)


class TrainedRun(StoredRun):
    """It follows its folder: once the run has trained on, here or in another process, it has the new policy."""

    def __init__(self, path: Path, env: str | Factory | None = None, env_args: Mapping[str, Any] | None = None) -> None:
        super().__init__(path, env, env_args)
        self._loaded: Loaded | None = None
        self._stamp = self._read_stamp()

    @property
    def loaded(self) -> Loaded:
        self.refresh()
        self._loaded = self._loaded or Loaded(self)
        return self._loaded

    def refresh(self) -> None:
        if (stamp := self._read_stamp()) and stamp != self._stamp:  # a folder that is gone has nothing newer
            self.config, self._loaded, self._stamp = Config.load(self.path / folder.CONFIG), None, stamp

    @property
    def agent(self) -> "Agent":
        return self.loaded.staged.agent

    @property
    def model(self) -> "Policy":
        """The whole policy as a `keras.Model`: a dict of the exported inputs in, and of the exported outputs out."""
        return self.loaded.model

    @property
    def policy(self) -> "TracedPolicy":
        return self.loaded.policy

    def loops(self, spec: EnvSpec) -> list[list[str]]:
        """The elements of each reading that `track` pairs with a set point, and of that."""
        return tracked_names(spec, self.config.settings.group(Controls).track)

    def sampled_policy(self, seed: int) -> "SampledPolicy":
        """It explores as much as training did at the newest checkpoint."""
        from tfrl.learning.replay import without_replay
        from tfrl.training.sampling import SampledPolicy

        staged = self.new_agent()
        agent = staged.agent
        with without_replay():
            agent.start_training()
        counters = {group: state for group, state in agent.training_state().items() if group not in agent.episodic}
        self.load_weights_into(staged, counters)
        policy = SampledPolicy(staged)
        policy.reseed(seed, 0)
        return policy

    def new_agent(self) -> "StagedAgent":
        from tfrl.agents.building import build_agent
        from tfrl.networks.builder import NetworkBuilder

        builder = NetworkBuilder(self.config.seed, self.networks())
        return build_agent(self.config.algo, self.spec, self.config.settings, builder)

    def _read_stamp(self) -> list[tuple[str, int]]:
        stamp = []
        for path in (*self.path.glob("checkpoints/*.npz"), self.path / folder.RESULT):
            with suppress(OSError):  # a process that trains the run replaces these at any moment
                stamp.append((path.name, path.stat().st_mtime_ns))
        return sorted(stamp)
