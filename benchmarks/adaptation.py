"""How well MetaLight's weights adapt: approach time after one episode on each test task, against other pretraining.

Needs TFRL_DATA, a folder with traffic/tasks.csv and its flows.
"""

import os
from pathlib import Path

import numpy as np
import tensorflow as tf
from scipy import stats

import tfrl
from benchmarks.scoreboard import NO_LIMITS, TRAINING
from benchmarks.scoreboard.cells import Row, listed, markdown, pick
from tfrl.agents.building import build_agent
from tfrl.agents.metalight.settings import MetaLightSettings
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import mask_scores
from tfrl.simulators.traffic.env import Traffic
from tfrl.support.tables import read_table
from tfrl.tensors import seeds
from tfrl.training.compiled import CompiledDriver

TRAFFIC = Path(os.environ.get("TFRL_DATA", "."), "traffic")
TASKS, HOUR = TRAFFIC / "tasks.csv", 360
# With no inner learning, every update is a global one, which is plain training on many tasks.
STARTS = {"metalight": {}, "multi-task": {"learning_rate": 0}}
CASES = [{"start": start, "seed": seed} for seed in range(1, 11) for start in STARTS]
CODE = (*TRAINING, *NO_LIMITS, "tfrl/agents/metalight", "tfrl/simulators/traffic")


class EveryTask(Traffic):
    def reset(self, seed, batch):
        return self.start(tf.range(batch), seed)


class Trial:
    """The product's agent with one learner for each test task, in a round that never reaches a global update."""

    def __init__(self) -> None:
        self.env = EveryTask(tasks=str(TASKS), split="task")
        rows = [row for _, row in read_table(TASKS, ["split"]) if row["split"].startswith("task") and row["vehicles"]]
        self.tasks = len(rows)
        settings = MetaLightSettings(num_envs=len(rows), warmup_steps=0, round_steps=10**9, global_period=10_000)
        staged = build_agent("metalight", self.env.spec, settings, NetworkBuilder(seed=0))
        self.agent = staged.agent
        self.agent.start_training()
        self.driver = CompiledDriver(staged, settings, 0, self.env)
        self.sotl = self.player(lambda state, seed: self.env.baseline_step("sotl", state, seed))()
        self.greedy = self.player(self.greedy_step)

    def greedy_step(self, state, seed):
        inputs = self.env.observe(state)
        action = tf.argmax(mask_scores(self.agent.values(inputs), self.agent.codec.legal(inputs)), -1)
        return self.env.step(state, {"action": action}, seed)

    def player(self, step):
        seed = seeds.root(0, 0)

        def play():
            start = (self.env.reset(seed, self.tasks),)
            (state,) = tf.while_loop(lambda state: state.decisions[0] < HOUR, lambda now: step(now, seed)[:1], start)
            return self.env.metrics(state)["approach_time"]

        return tf.function(play, jit_compile=True, autograph=False)

    def ratios(self, start: np.ndarray, seed: int) -> np.ndarray:
        """Each task's approach time over SOTL's, before adapting and after."""
        self.agent.shared.assign(start)
        self.agent.prepare()
        before = self.greedy()
        self.driver.advance(seed * HOUR, HOUR, 10**9)  # where it begins picks the random numbers
        return np.array([before / self.sotl, self.greedy() / self.sotl])


def measure(folder: Path, start: str, seed: int) -> dict[str, float]:
    run = tfrl.fit("metalight", env_args={"tasks": TASKS}, seed=seed, out=folder, eval_episodes=1, **STARTS[start])
    before, after = stats.gmean(Trial().ratios(run.agent.shared.numpy(), seed), axis=1).tolist()
    return {"before": round(before, 4), "after": round(after, 4)}


def table(rows: list[Row]) -> str:
    lines = []
    for start, label in zip(STARTS, ("MetaLight", "Multi-task training, with no inner learning"), strict=True):
        own = pick(rows, start=start)
        medians = [f"{np.median([row[when] for row in own]):.2f}" for when in ("before", "after")]
        lines.append([label, *medians, listed(own, "after", ".2f")])
    paired = [[row["after"] for row in pick(rows, seed=seed)] for seed in {row["seed"] for row in rows}]
    low, high = stats.ttest_rel(*zip(*(pair for pair in paired if len(pair) == 2), strict=True)).confidence_interval()
    headings = ["Start", "Unadapted, median", "Adapted, median", "Adapted, each seed"]
    difference = f"{low:+.2f} to {high:+.2f}".replace("-", "\N{MINUS SIGN}")
    verdict = f"MetaLight less the control, paired by seed, is {difference} with 95% confidence."
    return f"{markdown(headings, lines)}\n\n{verdict}"
