"""A policy in a `.keras` file. Format 1 had a layer `Controls` and two arguments in place of a pipeline of stages.

Keras finds a weight by the attributes that lead to it, so the classes here keep those of format 1.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from tfrl.networks.base import Layer
from tfrl.policy.encoding import Encoder
from tfrl.policy.model import Head, Policy
from tfrl.policy.pipeline import Pipeline
from tfrl.policy.stages.base import Stage
from tfrl.policy.stages.preprocess import Preprocess
from tfrl.policy.stages.rate_limit import RateLimit, ShowLastAction
from tfrl.policy.stages.safeguards import Safeguard
from tfrl.policy.stages.stacking import FrameStack
from tfrl.policy.stages.tracking import Tracking
from tfrl.specs.env import EnvSpec
from tfrl.specs.frames import unstacked_spec


def upgrade(config: Mapping[str, Any]) -> Policy:
    return PolicyOfFormat1.from_config(config)


class Controls(Layer):
    def __init__(
        self,
        spec: EnvSpec,
        loops: Sequence[Sequence[int]] = (),
        preprocess: keras.Model | None = None,
        max_action_change: Sequence[float] = (),
    ) -> None:
        super().__init__("controls")
        self.spec, self.preprocess, self.max_action_change = spec, preprocess, tuple(max_action_change)
        seen = Preprocess(spec, preprocess).output_spec if preprocess else spec
        self.tracking = Tracking(seen, spec, loops) if loops else None

    def stages(self) -> list[Stage]:
        stages: list[Stage] = [RateLimit(self.spec, self.max_action_change)] if self.max_action_change else []
        if self.preprocess:
            stages.append(Preprocess(self.spec, self.preprocess))
        if self.tracking:
            stages.append(self.tracking)
        elif self.max_action_change:
            stages.append(ShowLastAction(stages[-1].output_spec))
        return stages


class PolicyOfFormat1(Policy):
    def __init__(
        self,
        spec: EnvSpec,
        encoder: Encoder,
        head: Head,
        controls: Controls | None = None,
        fallback: None = None,
        check_bounds: bool = False,
    ) -> None:
        """Only an export ever gave the last two a value, and it saved no such file."""
        plant = controls.spec if controls else unstacked_spec(spec)
        stages = controls.stages() if controls else []
        if spec.frames > 1:
            stages.append(FrameStack(unstacked_spec(spec), spec.frames))
        if controls and controls.max_action_change:
            stages.insert(0, Safeguard(plant, hold_steps=None))
        super().__init__(spec, encoder, head, Pipeline(plant, stages))
        self.controls = controls
