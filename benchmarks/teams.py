"""QMIX and PPO on teams, with the defaults: the ONNX file, beside the best rule. None was tuned on these seeds."""

from pathlib import Path

import numpy as np

from benchmarks.learning import FIRST_EPISODE_SEED
from benchmarks.rivals import FRESH_SEED, onnx_file, played
from benchmarks.scoreboard import NO_LIMITS, TRAINING
from benchmarks.scoreboard.cells import Ratios, Row, listed, markdown, over_rival
from tfrl.envs import parallel_env
from tfrl.experiments.comparing import Asked
from tfrl.experiments.scoring import score

EPISODES, SPREAD, BATTLE = 500, "tfrl/Spread-v0", "tfrl/SMAX-v0"
_EAST, _STOP = 1, 4  # SMAX's actions; those after _STOP are shots
FOCUS_FIRE = {"advance": _EAST, "wait": _STOP}  # what a unit does while it has no enemy in range
CASES = [
    *({"env": BATTLE, "player": rule} for rule in FOCUS_FIRE),
    *({"env": BATTLE, "player": "qmix", "seed": seed} for seed in (1, 2, 3)),
    *({"env": SPREAD, "player": rule} for rule in ("nearest_free", "own_landmark")),
    *({"env": SPREAD, "player": "ppo", "seed": seed} for seed in (4, 5, 6)),
]
CODE = (*TRAINING, *NO_LIMITS, "tfrl/agents/qmix", "tfrl/agents/ppo", "tfrl/envs")


def focus_fire_wins(otherwise: int) -> float:
    """Each unit shoots the first enemy in range."""
    env, wins = parallel_env(BATTLE, map="3m"), []
    for episode in range(EPISODES):
        _, infos = env.reset(seed=FIRST_EPISODE_SEED + episode)
        while env.agents:
            masks = {agent: infos[agent]["action_mask"] for agent in env.agents}
            preferred = [*range(_STOP + 1, len(masks[env.agents[0]])), otherwise, _STOP]
            *_, infos = env.step({agent: next(one for one in preferred if mask[one]) for agent, mask in masks.items()})
        wins.append(next(iter(infos.values()))["metrics"]["win_rate"])
    return float(np.mean(wins))


def measure(folder: Path, env: str, player: str, seed: int = 0) -> dict[str, float]:
    if player in FOCUS_FIRE:
        return {"wins": focus_fire_wins(FOCUS_FIRE[player])}
    if not seed:
        return {"return": round(played(player, env, EPISODES).returns.mean(), 2)}
    file = onnx_file(folder, player, env, seed=seed, env_args={"map": "3m"} if env == BATTLE else {})
    found = score(file, None, {}, Asked(EPISODES, FRESH_SEED))
    return {"wins": found["metrics"]["win_rate"]} if env == BATTLE else {"return": round(found["mean_return"], 2)}


def ratios(rows: list[Row]) -> Ratios:
    return {"Spread, a team under PPO": over_rival(rows, "return")}


def table(rows: list[Row]) -> str:
    lines = []
    for task, algo, figure, style in (("SMAX 3m", "qmix", "wins", ".0%"), ("Spread", "ppo", "return", ".1f")):
        rules = sorted((row for row in rows if figure in row and "seed" not in row), key=lambda row: row[figure])
        scores = listed(rows, figure, style, player=algo), listed(rules[-1:], figure, style)
        lines.append([f"{task}, {figure}", f"`{algo}`", *scores])
    return markdown(["Task", "Agent", "Its score", "The best rule's"], lines)
