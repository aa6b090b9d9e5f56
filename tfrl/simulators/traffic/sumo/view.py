"""What both SUMO environments share: they play `Streets`, and differ in what a policy sees of them."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from tfrl.envs.host import HostEnv, Outcome
from tfrl.simulators.traffic.sumo.report import TrafficExaminer
from tfrl.simulators.traffic.sumo.streets import BASELINES, OWN_PLAN, Streets
from tfrl.specs.spaces import Arrays


class StreetView(HostEnv):
    baselines = BASELINES
    cost_metric = "charged_delay"

    def __init__(self, streets: Streets) -> None:
        self._streets, self.step_limit = streets, streets.decisions
        if not streets.project.changes_lights:  # generated junctions differ in each episode, so no light has figures
            self.examiner = TrafficExaminer(streets.project, streets.lights, streets.rules)
            rules = {light.name: own for light, own in zip(streets.lights, streets.rules, strict=True)}
            self.for_manifest: Mapping[str, Any] = {"signals": msgspec.to_builtins(rules)}

    @abstractmethod
    def _inputs(self) -> Arrays: ...

    @abstractmethod
    def _after(self, lost_seconds: np.ndarray) -> tuple[Any, Any]:
        """The reward and `terminated` of a step."""

    def reset(self, seed: int | None) -> Arrays:
        self._streets.reset(seed)
        return self._inputs()

    def step(self, action: Arrays) -> Outcome:
        return self._outcome(self._streets.step(np.ravel(action["action"]).tolist()))

    def baseline_step(self, name: str) -> Outcome:
        return self._outcome(self._streets.step_baseline(name))

    def baseline_action(self, name: str) -> Arrays | None:
        return None if name == OWN_PLAN else {"action": np.reshape(self._streets.advise(name), self.spec.team_shape)}

    def close(self) -> None:
        self._streets.sumo.close()

    def _outcome(self, lost_seconds: np.ndarray) -> Outcome:
        inputs, (reward, terminated) = self._inputs(), self._after(lost_seconds)
        if not self._streets.is_over:
            return Outcome(inputs, reward, terminated, False, {})
        metrics, record = self._streets.finish()
        return Outcome(inputs, reward, terminated, True, metrics, record if self.examiner else ())
