"""`limits`, against the best simple controllers: the ONNX file, on 200 fresh episodes.

python -m benchmarks.limits nominal spread unlimited winch wandering --seeds 7 8 9

`nominal` trains on the reactor's model, and `spread` on its spread of plants. Both are scored on the spread.
`unlimited` is `nominal` without the limit. `winch` and `wandering` have no set point, and train with PPO's defaults.
"""

import argparse
import itertools
import math
import tempfile
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from scipy import optimize

import tfrl
from examples.reactor import LIMIT, MINUTES, Reactor, RobustCascade
from tfrl.cli.parsing import assignments
from tfrl.envs.conditions.limits import PASSED
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource
from tfrl.experiments.comparing import rival
from tfrl.training.evaluation import Evaluation

EPISODES, FRESH_SEED, RATE = 200, 7, 0.05
REACTOR = {"limits": {"kelvin": [None, LIMIT]}, "limit_rate": RATE}
HOTTEST, WINCH_STEPS = 100.0, 100
WINCH = {"limits": {"celsius": [None, HOTTEST]}, "limit_rate": RATE}
WINCHES = {"winch": {"wanders": False}, "wandering": {"wanders": True}}


class Winch(gymnasium.Env):
    """It earns by the load that it lifts, at a price that follows the hour, or else `wanders` at random.

    Its motor warms with the square of that load.
    """

    observation_space, action_space = Box(np.float32([-50, 0, -1]), np.float32([300, 2, 1])), Box(0, 1, (1,))
    observation_names = ("reading", "price", "trend")

    def __init__(self, wanders: bool = False) -> None:
        self.wanders = wanders

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.celsius, self.cooling, self.hour = self.np_random.uniform([40, 0.04, 0], [80, 0.06, 2 * math.pi]).tolist()
        self.noise, self.now, self.drift = self.np_random.normal(size=(WINCH_STEPS + 1, 3)).tolist(), 0, 0.0
        return self.readings(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        load, (heat, wander, _) = float(action[0]), self.noise[self.now]
        reward = load * self.price()
        self.celsius += 12 * load**2 * (1 + 0.15 * heat) - self.cooling * (self.celsius - 25)
        self.drift, self.now = 0.85 * self.drift + 0.25 * wander, self.now + 1
        self.hour += 2 * math.pi / 24
        return self.readings(), reward, False, self.now == WINCH_STEPS, {"celsius": self.celsius}

    def price(self) -> float:
        return 1 + (math.tanh(self.drift) if self.wanders else 0.55 * math.sin(self.hour))

    def readings(self) -> np.ndarray:
        trend = 0 if self.wanders else math.cos(self.hour)
        return np.array([self.celsius + 0.5 * self.noise[self.now][2], self.price(), trend], np.float32)


class Derating(NamedTuple):
    """The usual rule: full load, and less as the motor nears a temperature, which is lower while the price is."""

    celsius: float
    band: float
    per_price: float

    def act(self, observation: np.ndarray) -> list[float]:
        reading, price, _ = observation.tolist()
        return [min(max((self.celsius + self.per_price * (price - 1) - reading) / self.band, 0), 1)]


def derating_score(rule: Derating, wanders: bool) -> tuple[float, float]:
    """Its mean return and rate of violations, on episodes of the search's own."""
    env, total, passed = Winch(wanders), 0.0, 0
    for seed in range(200):
        observation, peak = env.reset(seed=seed)[0], 0.0
        for _ in range(WINCH_STEPS):
            observation, reward, *_ = env.step(rule.act(observation))
            total, peak = total + reward, max(peak, env.celsius)
        passed += peak > HOTTEST
    return total / 200, passed / 200


def best_derating(wanders: bool) -> Derating:
    """On a grid of bands and slopes, each with the highest temperature that keeps to the rate."""

    def boldest(band: float, per_price: float) -> Derating:
        def excess(celsius: float) -> float:
            return derating_score(Derating(celsius, band, per_price), wanders)[1] - RATE - 1e-9

        return Derating(optimize.bisect(excess, 60, 160, xtol=0.1) - 0.1, band, per_price)

    rules = itertools.starmap(boldest, itertools.product((12, 20, 35, 60), (0, 6, 12, 24)))
    return max(rules, key=lambda rule: derating_score(rule, wanders))


def played(player: Any, env: Any, env_args: dict[str, Any], conditions: dict[str, Any]) -> Evaluation:
    source = under_conditions(EnvSource(env, env_args), conditions)
    return rival(player, source.plain, FRESH_SEED).play(source.make, EPISODES)


def violations(found: Evaluation) -> int:
    return round(EPISODES * found.metrics[PASSED])


def on_winch(player: Any, task: str) -> str:
    found = played(player, Winch, WINCHES[task], WINCH)
    return f"{violations(found)} over, return {found.returns.mean():.2f}"


def on_reactor(player: Any, spread: bool) -> str:
    found = played(player, Reactor, {"spread": spread}, REACTOR)
    return f"{violations(found)} over, {found.terminated} trips, integral error {found.metrics['integral_error']:.3f}"


def offset_after_load(file: str) -> float:
    """The mean error over ten minutes, two hours after the feed warms by 5 K, in the worst of 20 episodes."""
    policy, offsets, steps = tfrl.load_policy(file, on_invalid="ignore"), [], round(120 / MINUTES)
    for seed in range(20):
        env = Reactor(steps=steps + 100, hold=10_000, load_t=5)
        observation, errors = env.reset(seed=seed)[0], []
        policy.reset()
        for _ in range(env.load_step + steps):
            observation, *_ = env.step(policy.act(observation))
            errors.append(env.concentration - env.targets[0])
        offsets.append(abs(np.mean(errors[-round(10 / MINUTES) :])))
    return max(offsets)


def measure(task: str, seed: int, settings: dict[str, Any]) -> str:
    asked: dict[str, Any] = {"env": Winch, "env_args": WINCHES.get(task), **WINCH}
    if task not in WINCHES:
        asked = {"env": Reactor, "env_args": {"spread": task == "spread"}, "preset": "control", "track": [[0, 2]]}
        asked |= {} if task == "unlimited" else REACTOR
        asked |= {"vary": None} if task == "spread" else {}  # this simulator has its own variations
    with tempfile.TemporaryDirectory() as folder:
        run = tfrl.fit("ppo", seed=seed, out=f"{folder}/run", **asked | settings)
        try:
            file, refusal = str(run.export(f"{folder}/model", formats=["onnx"])), ""
        except tfrl.VerificationError as error:
            file, refusal = str(run.export(f"{folder}/model", formats=["onnx"], force=["limits"])), f" Refused: {error}"
        if task in WINCHES:
            return f"{on_winch(file, task)}.{refusal}"
        found = f"on the spread {on_reactor(file, True)}; on the model {on_reactor(file, False)}"
        return f"{found}; offset {offset_after_load(file):.5f}.{refusal}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", choices=["nominal", "spread", "unlimited", *WINCHES])
    parser.add_argument("--seeds", type=int, nargs="*", default=[7, 8, 9])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    for task in WINCHES.keys() & options.tasks:
        rule = best_derating(**WINCHES[task])
        print(f"{task}, {rule}: {on_winch(rule, task)}", flush=True)
    if options.tasks - WINCHES.keys():
        found = on_reactor(RobustCascade, True), on_reactor(RobustCascade, False)
        print("RobustCascade: on the spread {}; on the model {}".format(*found), flush=True)
    for task in options.tasks:
        for seed in options.seeds:
            print(f"{task} seed {seed}: {measure(task, seed, assignments(options.set, '--set'))}", flush=True)
