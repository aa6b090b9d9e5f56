"""Trains the models in saved_models/ from the configs there, and scores them beside simple baselines."""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tfrl
from tfrl.config.resolution import read_choices
from tfrl.experiments.comparing import Asked
from tfrl.experiments.folder import CONFIG, RECORD, write_result
from tfrl.experiments.scoring import score
from tfrl.runtime.manifest import versions
from tfrl.support.files import write_json
from tfrl.traffic.adaptation import PRETRAINED
from tfrl.training.checkpoints import Checkpoints

MODELS = Path(__file__).parent.parent / "saved_models"
EPISODES, EPISODE_SEED = 100, 1  # training ends on seed 0's episodes
# A team's own file fits only that team, while one member's serves for any.
ONE_MEMBER = {"metalight-network": "J00", "ppo-power": "pair_0"}
# By environment. A central controller is no fair baseline for a policy that each agent runs alone.
RULES = {
    "CartPole-v1": ["benchmarks.rules:balance"],
    "examples.heater:Heater": ["examples.heater:PID"],
    "tfrl/FourRooms-v0": ["benchmarks.rules:walk_at_random"],
    "tfrl/Power-v0": ["quietest"],
    "tfrl/Spread-v0": ["nearest_free", "own_landmark"],
    "tfrl/SumoNetwork-v0": ["nearby"],
    "tfrl/Traffic-v0": ["max_pressure", "sotl"],
}


def replace_version(name: str) -> None:
    folder = MODELS / name
    with tempfile.TemporaryDirectory() as scratch:
        run = tfrl.fit(env=read_choices(folder / CONFIG).env, config=folder / CONFIG, out=Path(scratch, "run"))
        superseded = versions(folder).values()
        run.export(folder, agent=ONE_MEMBER.get(name))
        for version in superseded:
            shutil.rmtree(version)
        shutil.copy(run.path / CONFIG, folder)  # with every setting written out, it does not depend on the presets


def keep_in_package(run: tfrl.Run) -> None:
    """As the weights that `tfrl adapt` begins with. The replay is left out."""
    shutil.rmtree(PRETRAINED, ignore_errors=True)
    PRETRAINED.mkdir()
    for name in (CONFIG, RECORD):
        shutil.copy(run.path / name, PRETRAINED)
    write_result(PRETRAINED, {"env_steps": run.result["env_steps"]})
    Checkpoints(PRETRAINED, run.config.algo).save(run.result["env_steps"], run.agent.model_state(), b"")


def score_version(version: Path, env: str) -> dict[str, Any]:
    summary = score(str(version / "model.onnx"), env, {}, Asked(EPISODES, EPISODE_SEED, RULES[env]))
    name, theirs = max(summary["baselines"].items(), key=lambda pair: pair[1]["mean_return"])
    ours = {key: summary[key] for key in ("mean_return", "std_return", "episodes", "metrics")}
    return ours | {"baseline": {"name": name} | {key: theirs[key] for key in ("mean_return", "metrics", "interval")}}


def write_score(name: str) -> None:
    folder = MODELS / name
    env = read_choices(folder / CONFIG).env
    scores = {str(number): score_version(version, env) for number, version in sorted(versions(folder).items())}
    write_json(folder / "score.json", scores)
    print(name, scores, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    names = [PRETRAINED.name, *(path.parent.name for path in MODELS.glob(f"*/{CONFIG}"))]
    parser.add_argument("names", nargs="+", choices=names)
    parser.add_argument("--score-only", action="store_true", help="train nothing")
    options = parser.parse_args()
    for name in options.names:
        if name == PRETRAINED.name:
            with tempfile.TemporaryDirectory() as scratch:
                keep_in_package(tfrl.fit(config=PRETRAINED / CONFIG, out=scratch))
            continue
        if not options.score_only:
            replace_version(name)
        write_score(name)
