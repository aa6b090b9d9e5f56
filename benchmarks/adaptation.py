"""How well MetaLight's weights adapt: approach time after one episode on each test task, against other pretraining.

Needs TFRL_DATA, a folder with traffic/tasks.csv and its flows.
"""

import argparse
import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import tensorflow as tf
from scipy import stats

import tfrl
from tfrl.agents.building import build_agent
from tfrl.agents.metalight.lanes import FrapNetwork
from tfrl.agents.metalight.settings import MetaLightSettings
from tfrl.config import yamlfile
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import mask_scores
from tfrl.simulators.traffic.env import Traffic
from tfrl.support.tables import read_table
from tfrl.support.text import say, table
from tfrl.tensors import seeds
from tfrl.tensors.variables import named_variables
from tfrl.training.compiled import CompiledDriver
from tfrl.training.driver import EPISODES

TRAFFIC = Path(os.environ.get("TFRL_DATA", "."), "traffic")
TASKS, HOUR = TRAFFIC / "tasks.csv", 360
ONE_TASK = {"flow": TRAFFIC / "flows" / "hangzhou_baochu_tiyuchang_1h_10_11_2021.json", "phases": "4a"}
STARTS = {
    "metalight": {"algo": "metalight", "env_args": {"tasks": TASKS}},
    "multi-task": {"algo": "metalight", "env_args": {"tasks": TASKS}, "learning_rate": 0},
    "maml": {"algo": "metalight", "env_args": {"tasks": TASKS}, "preset": "maml"},
    "original": {"algo": "metalight", "env_args": {"tasks": TASKS}, "preset": "original"},
    "pretrained": {"algo": "frap", "env_args": ONE_TASK, "preset": "original"},
    "random": None,
}


class EveryTask(Traffic):
    def reset(self, seed, batch):
        return self.start(tf.range(batch), seed)


class Trial:
    """The product's agent with one learner for each test task, in a round that never reaches a global update."""

    def __init__(self, value_term: bool) -> None:
        self.env = EveryTask(tasks=str(TASKS), split="task")
        rows = [row for _, row in read_table(TASKS, ["split"]) if row["split"].startswith("task") and row["vehicles"]]
        self.groups = np.array([row["split"][:5] for row in rows])
        settings = MetaLightSettings(
            num_envs=len(rows), warmup_steps=0, round_steps=10**9, global_period=10_000, value_term=value_term
        )
        staged = build_agent("metalight", self.env.spec, settings, NetworkBuilder(seed=0))
        self.agent = staged.agent
        self.agent.start_training()
        self.driver = CompiledDriver(staged, settings, 0, self.env)
        self.variables = list(
            named_variables([self.agent.training_state(), self.driver.checkpointed[EPISODES]]).values()
        )
        self.blank = [variable.numpy() for variable in self.variables]
        self.sotl = self.player(lambda state, seed: self.env.baseline_step("sotl", state, seed))()
        self.greedy = self.player(self.greedy_step)

    def greedy_step(self, state, seed):
        inputs = self.env.observe(state)
        action = tf.argmax(mask_scores(self.agent.values(inputs), self.agent.codec.legal(inputs)), -1)
        return self.env.step(state, {"action": action}, seed)

    def player(self, step):
        seed = seeds.root(0, 0)

        def play():
            start = (self.env.reset(seed, len(self.groups)),)
            (state,) = tf.while_loop(lambda state: state.decisions[0] < HOUR, lambda now: step(now, seed)[:1], start)
            return self.env.metrics(state)["approach_time"]

        return tf.function(play, jit_compile=True, autograph=False)

    def ratios(self, start: np.ndarray, seed: int) -> np.ndarray:
        """Each task's approach time over SOTL's, before adapting and after."""
        for variable, value in zip(self.variables, self.blank, strict=True):
            variable.assign(value)
        self.agent.shared.assign(start)
        self.agent.prepare()
        before = self.greedy()
        self.driver.advance(seed * HOUR, HOUR, 10**9)  # where it begins picks the random numbers
        return np.array([before / self.sotl, self.greedy() / self.sotl])


def learned_start(name: str, seed: int, settings: dict) -> tuple[np.ndarray, bool]:
    """With whether its network has a value term."""
    if STARTS[name] is None:
        return FrapNetwork().initialize(np.random.default_rng(seed)).parameters.numpy(), False
    with tempfile.TemporaryDirectory() as folder:
        run = tfrl.fit(**STARTS[name] | settings, seed=seed, out=folder, eval_episodes=1)
        return run.agent.shared.numpy(), run.config.settings.value_term


def geometric_mean(ratios: np.ndarray) -> np.ndarray:
    return np.exp(np.log(ratios).mean(-1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", nargs="+", choices=list(STARTS), default=list(STARTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5, 6, 7])
    parser.add_argument("--settings", default="{}", help="as YAML, for every start that is trained")
    options, trial_of, rows, adapted = parser.parse_args(), cache(Trial), [], {}
    for name in options.starts:
        found = []
        for seed in options.seeds:
            weights, value_term = learned_start(name, seed, yamlfile.parse(options.settings, "--settings"))
            found.append((trial := trial_of(value_term)).ratios(weights, seed))
            say(f"{name}, seed {seed}, before and after: {geometric_mean(found[-1]).round(3)}")
        ratios = np.array(found)
        before, after = geometric_mean(ratios).T
        adapted[name] = after
        by_group = [geometric_mean(ratios[:, 1, trial.groups == group]) for group in np.unique(trial.groups)]
        medians = [f"{np.median(column):.3f}" for column in (before, after, after / before, *by_group)]
        rows.append([name, *medians, " ".join(f"{one:.2f}" for one in after)])
    print(table(["start", "unadapted", "adapted", "ratio", *np.unique(trial.groups), "every seed, adapted"], rows))
    if {"metalight", "multi-task"} <= adapted.keys() and len(options.seeds) > 1:
        interval = stats.ttest_rel(adapted["metalight"], adapted["multi-task"]).confidence_interval()
        print(
            "MetaLight less the multi-task control, paired by seed, with 95% confidence: {:+.3f} to {:+.3f}".format(
                *interval
            )
        )


if __name__ == "__main__":
    main()
