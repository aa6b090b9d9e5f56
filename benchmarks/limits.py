"""`limits`, against the best simple controllers: the ONNX file, on fresh episodes of a reactor and of a winch."""

import itertools
import math
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from scipy import optimize

import tfrl
from benchmarks.rivals import onnx_file, played, violations
from benchmarks.scoreboard import TRAINING
from benchmarks.scoreboard.cells import Ratios, Row, listed, markdown, over_rival, pick
from examples.reactor import LIMIT, MINUTES, Reactor, RobustCascade

EPISODES, RATE, HOTTEST, WINCH_STEPS = 200, 0.05, 100.0, 100
REACTOR = {"limits": {"kelvin": [None, LIMIT]}, "limit_rate": RATE}
WINCH = {"limits": {"celsius": [None, HOTTEST]}, "limit_rate": RATE}
# How the reactor's policy is trained. The simulator's spread has variations of its own, so it needs no `vary`.
TRAININGS = {
    "model": ("Trained on the model, with the limit", REACTOR),
    "spread": ("Trained on the spread, with the limit", REACTOR | {"env_args": {"spread": True}, "vary": None}),
    "unlimited": ("Trained on the model, without the limit", {}),
}
CASES = [{"task": "cascade"}, {"task": "derating"}]
CASES += [{"task": task, "seed": seed} for task in (*TRAININGS, "winch") for seed in (7, 8, 9)]
CODE = (*TRAINING, "tfrl/agents/ppo", "tfrl/envs", "examples/reactor.py")


class Winch(gymnasium.Env):
    """It earns by the load that it lifts, at a price that follows the hour. Its motor warms with the load's square."""

    observation_space, action_space = Box(np.float32([-50, 0, -1]), np.float32([300, 2, 1])), Box(0, 1, (1,))
    observation_names = ("reading", "price", "trend")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.celsius, self.cooling, self.hour = self.np_random.uniform([40, 0.04, 0], [80, 0.06, 2 * math.pi]).tolist()
        self.noise, self.now = self.np_random.normal(size=(WINCH_STEPS + 1, 2)).tolist(), 0
        return self.readings(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        load, (heat, _) = float(action[0]), self.noise[self.now]
        reward = load * self.price()
        self.celsius += 12 * load**2 * (1 + 0.15 * heat) - self.cooling * (self.celsius - 25)
        self.hour, self.now = self.hour + 2 * math.pi / 24, self.now + 1
        return self.readings(), reward, False, self.now == WINCH_STEPS, {"celsius": self.celsius}

    def price(self) -> float:
        return 1 + 0.55 * math.sin(self.hour)

    def readings(self) -> np.ndarray:
        return np.array([self.celsius + 0.5 * self.noise[self.now][1], self.price(), math.cos(self.hour)], np.float32)


class Derating(NamedTuple):
    """The usual rule: full load, and less as the motor nears a temperature, which is lower while the price is."""

    celsius: float
    band: float
    per_price: float

    def act(self, observation: np.ndarray) -> list[float]:
        reading, price, _ = observation.tolist()
        return [min(max((self.celsius + self.per_price * (price - 1) - reading) / self.band, 0), 1)]


def derating_score(rule: Derating) -> tuple[float, float]:
    """Its mean return and rate of violations, on episodes of the search's own."""
    env, total, passed = Winch(), 0.0, 0
    for seed in range(200):
        observation, peak = env.reset(seed=seed)[0], 0.0
        for _ in range(WINCH_STEPS):
            observation, reward, *_ = env.step(rule.act(observation))
            total, peak = total + reward, max(peak, env.celsius)
        passed += peak > HOTTEST
    return total / 200, passed / 200


def best_derating() -> Derating:
    """On a grid of bands and slopes, each with the highest temperature that keeps to the rate."""

    def boldest(band: float, per_price: float) -> Derating:
        def excess(celsius: float) -> float:
            return derating_score(Derating(celsius, band, per_price))[1] - RATE - 1e-9

        return Derating(optimize.bisect(excess, 60, 160, xtol=0.1) - 0.1, band, per_price)

    rules = itertools.starmap(boldest, itertools.product((12, 20, 35, 60), (0, 6, 12, 24)))
    return max(rules, key=derating_score)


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


def measure(folder: Path, task: str, seed: int = 0) -> dict[str, float]:
    if task in ("derating", "winch"):
        player = onnx_file(folder, "ppo", Winch, seed=seed, **WINCH) if seed else best_derating()
        found = played(player, Winch, EPISODES, **WINCH)
        return {"over": violations(found), "return": round(found.returns.mean(), 2)}
    player, figures = RobustCascade, {}
    if seed:
        player = onnx_file(folder, "ppo", Reactor, seed=seed, preset="control", track=[0, 2], **TRAININGS[task][1])
        figures["offset"] = round(offset_after_load(player), 5)
    spread, model = (played(player, Reactor, EPISODES, {"spread": one}, **REACTOR) for one in (True, False))
    errors = {"error": spread.metrics["integral_error"], "model_error": model.metrics["integral_error"]}
    figures |= {name: round(error, 4) for name, error in errors.items()}
    return figures | {"over": violations(spread), "trips": spread.terminated}


def ratios(rows: list[Row]) -> Ratios:
    cascade = pick(rows, task="cascade")
    return {
        f"Reactor, trained on the {task}": over_rival(cascade + pick(rows, task=task), "error")
        for task in ("model", "spread")
    }


def table(rows: list[Row]) -> str:
    labels = {"cascade": "`RobustCascade`, tuned on the spread"} | {task: one[0] for task, one in TRAININGS.items()}
    styles = {"over": "d", "trips": "d", "error": ".3f", "model_error": ".3f"}
    reactor = markdown(
        ["Reactor", f"Over the limit, of {EPISODES}", "Trips", "Integral error", "The same on the model"],
        ([label, *(listed(rows, *one, task=task) for one in styles.items())] for task, label in labels.items()),
    )
    offset = max((row.get("offset", 0) for row in rows), default=0)
    lines = [
        [label, listed(rows, "over", "d", task=task), listed(rows, "return", task=task)]
        for task, label in (("derating", "A derating rule, tuned by search"), ("winch", "PPO, with its defaults"))
    ]
    return (
        f"{reactor}\n\nTwo hours after the feed warms by 5 K, no policy's offset exceeds {offset:.4f} mol/L.\n\n"
        + markdown(["Winch", f"Over the limit, of {EPISODES}", "Return"], lines)
    )
