"""Gymnasium's own tasks, with the defaults: the ONNX file under bare ONNX Runtime, and a searched linear policy.

No preset or default was tuned on the seeds used here, and no part of tfrl takes part in the scoring.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import onnxruntime

from benchmarks.rivals import onnx_file
from benchmarks.scoreboard import NO_LIMITS, TRAINING
from benchmarks.scoreboard.cells import Row, listed, markdown, pick
from benchmarks.scoreboard.one_case import cpu_seconds
from tfrl.config.resolution import Config
from tfrl.experiments.folder import CONFIG

FIRST_EPISODE_SEED, EPISODES = 5_000_000, 100
SEARCH_STEPS, POPULATION, ELITE, TRIES = 1_000_000, 40, 8, 2
# For each task, its agents and what they are given beyond their defaults.
LEARNERS: dict[str, dict[str, dict[str, Any]]] = {
    "CartPole-v1": {"ppo": {}, "dqn": {}},
    "Acrobot-v1": {"ppo": {}, "dqn": {}},
    "Pendulum-v1": {"ppo": {}, "sac": {"steps": 20_000}, "ddpg": {}, "td3": {}},
    "MountainCarContinuous-v0": {"ppo": {"preset": "default"}},
    "Hopper-v5": {"ppo": {}},
}
CASES = [
    {"env": env} | player
    for env, algos in LEARNERS.items()
    for player in [{"algo": "linear"}, *({"algo": algo, "seed": seed} for algo in algos for seed in (1, 2, 3))]
]
CODE = (*TRAINING, *NO_LIMITS, "tfrl/agents", "tfrl/envs")
Act = Callable[[np.ndarray, Any], tuple[Any, Any]]  # from an observation and a state to an action and the next state


def bare_session(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def play_one_step(session: onnxruntime.InferenceSession, observation: np.ndarray, state: np.ndarray | None):
    """The action and the next state. None starts an episode, and is all the state of a policy without memory."""
    inputs = {"observation": np.float32(observation)[None]}
    if not (shapes := [tensor.shape[1:] for tensor in session.get_inputs() if tensor.name == "state"]):
        return session.run(["action"], inputs)[0][0], None
    state = np.zeros((1, *shapes[0]), np.float32) if state is None else state
    action, state = session.run(["action", "next_state"], inputs | {"state": state})
    return action[0], state


def play(env: gym.Env, act: Act, seed: int) -> tuple[float, int]:
    """An episode's return and length."""
    (observation, _), state, is_over, rewards = env.reset(seed=seed), None, False, []
    while not is_over:
        action, state = act(observation, state)
        observation, reward, terminated, truncated, _ = env.step(action)
        rewards.append(float(reward))
        is_over = terminated or truncated
    return sum(rewards), len(rewards)


def searched_linear_policy(env: gym.Env) -> Act:
    """By the cross-entropy method, on observations that are standardised as random actions leave them."""
    actions, seen, rng = env.action_space, [], np.random.default_rng(0)
    actions.seed(0)
    for seed in range(20):
        play(env, lambda observation, _: (actions.sample(), seen.append(observation)), seed)
    centre, scale, is_discrete = np.mean(seen, 0), np.std(seen, 0), isinstance(actions, gym.spaces.Discrete)

    def act(weights: np.ndarray, observation: np.ndarray, _: None) -> tuple[Any, None]:
        scores = (observation - centre) / scale @ weights[1:] + weights[0]
        return scores.argmax() if is_discrete else actions.high * scores.clip(-1, 1), None

    mean, spread, steps = np.zeros((len(centre) + 1, actions.n if is_discrete else len(actions.high))), 1.0, 0
    while steps < SEARCH_STEPS:
        tried, seeds = rng.normal(mean, spread, (POPULATION, *mean.shape)), rng.integers(10**6, size=TRIES).tolist()
        returns, lengths = np.array([[play(env, partial(act, one), seed) for seed in seeds] for one in tried]).T
        best, steps = tried[np.argsort(returns.sum(0))[-ELITE:]], steps + lengths.sum()
        # The added spread keeps the search from settling early (Szita and Lőrincz 2006).
        mean, spread = best.mean(0), best.std(0) + 0.1 * (1 - steps / SEARCH_STEPS)
    return partial(act, mean)


def measure(folder: Path, env: str, algo: str, seed: int = 0) -> dict[str, float]:
    task, figures = gym.make(env), {}
    if algo == "linear":
        act = searched_linear_policy(task)
    else:
        file = Path(onnx_file(folder, algo, env, seed=seed, **LEARNERS[env][algo]), "model.onnx")
        act, figures = partial(play_one_step, bare_session(file)), {"seconds": round(cpu_seconds())}
        figures["steps"] = Config.load(folder / "run" / CONFIG).steps
    returns = [play(task, act, FIRST_EPISODE_SEED + episode)[0] for episode in range(EPISODES)]
    return figures | {"return": round(np.mean(returns), 2)}


def table(rows: list[Row]) -> str:
    lines = []
    for env, algos in LEARNERS.items():
        for algo in algos:
            if own := pick(rows, env=env, algo=algo):
                scores = listed(own, "return", ",.0f"), listed(rows, "return", ",.0f", env=env, algo="linear")
                cost = f"{own[0]['steps']:,}", f"{np.median([row['seconds'] for row in own]):.0f}"
                lines.append([env, f"`{algo}`", *scores, *cost])
    return markdown(["Task", "Agent", "Return", "The linear policy's", "Steps", "CPU seconds, median"], lines)
