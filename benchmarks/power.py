"""Radio power control: one PPO file that every transmitter shares, and a DDPG learner for each.

The recipes were chosen on other seeds and layouts than these.
"""

from pathlib import Path

import tfrl
from benchmarks.rivals import FRESH_SEED
from benchmarks.scoreboard import NO_LIMITS, TRAINING
from benchmarks.scoreboard.cells import Row, listed, markdown
from benchmarks.scoreboard.store import ROOT
from tfrl.config.resolution import read_choices
from tfrl.experiments.comparing import Asked
from tfrl.experiments.scoring import score, score_baseline

ENV, EPISODES, RECIPE = "tfrl/Power-v0", 200, ROOT / "examples" / "power_shared.yaml"
RULES = {
    "quietest": "`quietest`, the best rule that a pair can run alone",
    "fp": "`fp`, which is central",
    "greedy": "`greedy`, which is central and knows the true gains",
    "off": "`off`: no pair transmits",
}
LAYOUTS = (11, 12, 13)
CASES = [{"player": rule} for rule in RULES] + [{"player": "ppo", "seed": seed} for seed in (1, 2, 3)]
CASES += [{"player": "ddpg", "seed": layout} for layout in LAYOUTS]
CODE = (
    *TRAINING,
    *NO_LIMITS,
    "tfrl/agents/ppo",
    "tfrl/agents/ddpg",
    "tfrl/simulators/power",
    "examples/power_shared.yaml",
)


def measure(folder: Path, player: str, seed: int = 0) -> dict[str, float]:
    if player == "ddpg":
        run = tfrl.fit("ddpg", ENV, env_args={"layout_seed": seed}, seed=seed, out=folder / "run")
        file = run.export(folder / "file", formats=["onnx"])
        found = score(str(file), None, {}, Asked(EPISODES, FRESH_SEED, ["fp", "greedy"]))
        return {name: round(one["metrics"]["rate"], 3) for name, one in ({"rate": found} | found["baselines"]).items()}
    if player == "ppo":
        run = tfrl.fit(config=RECIPE, seed=seed, out=folder / "run")
        file = run.export(folder / "file", agent="pair_0", formats=["onnx"])

    def metrics(pairs: int) -> dict[str, float]:
        if player == "ppo":
            return score(str(file), None, {"pairs": pairs}, Asked(EPISODES, FRESH_SEED))["metrics"]
        cell = read_choices(RECIPE).env_args | {"pairs": pairs}
        return score_baseline(ENV, cell, Asked(EPISODES, FRESH_SEED, [player]))["metrics"]

    usual, crowded = metrics(10), metrics(20)
    return {"rate": round(usual["rate"], 3), "crowded": round(crowded["rate"], 3), "uplinks": round(usual["cue"], 2)}


def table(rows: list[Row]) -> str:
    styles = {"rate": ".2f", "crowded": ".2f", "uplinks": ".1f"}
    shared = [
        [label, *(listed(rows, *one, player=player) for one in styles.items())]
        for player, label in ({"ppo": "Shared PPO"} | RULES).items()
    ]
    own = [
        [str(layout), *(listed(rows, name, ".2f", player="ddpg", seed=layout) for name in ("rate", "fp", "greedy"))]
        for layout in LAYOUTS
    ]
    first = markdown(["On fresh layouts", "Mean rate", "With 20 pairs", "The uplinks' sum"], shared)
    return f"{first}\n\n{markdown(['One layout', 'A DDPG learner for each pair', '`fp`', '`greedy`'], own)}"
