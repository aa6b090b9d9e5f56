"""`keep_best`, with its defaults: what it keeps, what it costs, and which copies it plays in."""

import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.support import SMALL, interrupted
from tfrl.testing.contract import differing, final_arrays
from tfrl.training import evaluation, periodic
from tfrl.training.logs import read_metric

BRIEF = SMALL | {"steps": 1280, "eval_episodes": 4, "learning_rate": 0.01}
INPUTS = {"observation": np.float32([[0.1, 0.2, -0.1, 0.3]])}


@pytest.fixture
def rig_scores(monkeypatch):
    """Makes the periodic evaluation at a step score what a function says, and keeps the policy's outputs there."""

    def rig(score_at):
        def evaluate(evaluator, account, statistics, seed, done, total):
            outputs[done] = evaluator._policy(INPUTS)["scores"]
            return evaluation.Evaluation(np.array([float(score_at(done))]), [], 0)

        monkeypatch.setattr(periodic.PeriodicEvaluator, "evaluate", evaluate)
        monkeypatch.setattr(periodic.PeriodicEvaluator, "is_possible", lambda *_: True)
        return outputs

    outputs = {}
    return rig


def test_the_best_is_the_runs_policy_everywhere_and_survives_an_interruption(rig_scores):
    outputs = rig_scores(lambda step: -abs(step - 512))
    run = tfrl.fit(out="whole", **BRIEF)
    assert (run.result["best_step"], run.result["env_steps"]) == (512, 1280)
    np.testing.assert_array_equal(run.policy(INPUTS)["scores"], outputs[512])
    assert run.mean_return == run.evaluate(4)["mean_return"] > 0  # of real episodes, and not the rigged ones
    version = run.export("model", formats=["onnx"], force="exploration")
    assert json.loads((version / "manifest.json").read_text())["env_steps"] == 512
    interrupted(lambda: tfrl.fit(out="broken", **BRIEF), at_step=768)
    assert differing(final_arrays(tfrl.load_run("broken").resume().path), final_arrays("whole")) == []


def test_the_last_step_is_a_candidate_when_a_signal_or_a_callback_ends_the_run(rig_scores):
    class Stop(tfrl.Callback):
        def on_log(self, row):
            return row["step"] >= 640

    outputs = rig_scores(lambda step: step)
    interrupted(lambda: tfrl.fit(out="run", eval_every=256, **BRIEF), at_step=384)
    np.testing.assert_array_equal(tfrl.load_run("run").policy(INPUTS)["scores"], outputs[384])
    assert tfrl.load_run("run").resume(callbacks=[Stop()]).result["best_step"] == 640


def test_a_finished_policy_and_a_start_are_candidates_even_across_a_kill(rig_scores, monkeypatch):
    first = tfrl.fit(out="first", **BRIEF | {"steps": 256})
    finished = first.policy(INPUTS)["scores"]
    rig_scores(lambda step: -step)
    assert first.resume(512).result["best_step"] == 256
    np.testing.assert_array_equal(first.policy(INPUTS)["scores"], finished)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("tfrl.training.loop.RunLoop.offer_start", lambda _: sys.exit())
        tfrl.fit(init="first", steps=256, out="tuned")
    assert tfrl.load_run("tuned").resume().result["best_step"] == 0


def test_a_candidate_whose_own_episodes_were_lucky_loses_to_the_measurements_before_it(rig_scores, monkeypatch):
    def measure(evaluator, account, statistics, done, total):
        account.rates.append((done, 0.5 * (done < 2000)))
        return []

    rig_scores(lambda step: -step)
    monkeypatch.setattr(periodic.PeriodicEvaluator, "steer_penalty", measure)
    run = tfrl.fit("ppo", "CartPole-v1", limits={0: [None, 2]}, eval_every=256, **BRIEF | {"steps": 5120})
    assert run.result["best_step"] == 2560  # the first with no such measurement in the 512 steps before it


class Rig(gym.Env):
    """It has `licences` for so many copies, and notes every step and every seed."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,))
    licences, steps, seeds = 0, 0, []

    def __init__(self):
        if not Rig.licences:
            raise OSError("no licence is free")
        Rig.licences -= 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        Rig.seeds.append(seed)
        return self.np_random.uniform(-1, 1, 2), {}

    def step(self, action):
        self.time, Rig.steps = self.time + 1, Rig.steps + 1
        return self.np_random.uniform(-1, 1, 2), -abs(action[0] - 0.5), False, self.time == 5, {}

    def close(self):
        Rig.licences += 1


@pytest.mark.parametrize(("copies", "more"), [(4, {}), (1, {"track": [0, 1], "eval_every": 1024})])
def test_it_opens_no_copy_beyond_num_envs_and_takes_a_tenth_of_the_steps_in_other_episodes(copies, more, monkeypatch):
    class Counting(tfrl.Callback):
        def on_checkpoint(self, path):
            seen.update(steps=Rig.steps, seeds=set(Rig.seeds))

    seen = {}
    monkeypatch.setattr(Rig, "licences", copies)
    Rig.steps, Rig.seeds = 0, []
    run = tfrl.fit("ppo", Rig, callbacks=[Counting()], **BRIEF | {"steps": 4096, "num_envs": copies} | more)
    assert len(read_metric(run.path, "eval_return")[0]) >= 4 and Rig.licences == copies
    assert more or 4096 < seen["steps"] <= 1.1 * 4096 + 64  # the probes take a few steps too
    assert seen["seeds"].isdisjoint(evaluation.episode_seeds(evaluation.FINAL_SEED, 4))


def test_a_second_copy_that_cannot_start_is_refused_with_the_cure(monkeypatch):
    monkeypatch.setattr(Rig, "licences", 1)
    with pytest.raises(tfrl.InputError, match="no licence is free.*num_envs=1"):  # noqa: RUF043
        tfrl.fit("ppo", Rig)
    assert not list(Path().iterdir())
