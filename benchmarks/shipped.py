"""Rebuilds models in saved_models/ from the configs there, and scores each ONNX file on fresh episodes."""

import argparse
import shutil
import tempfile
from pathlib import Path

import tfrl
from tfrl.experiments.adaptation import SHIPPED_START
from tfrl.experiments.folder import CONFIG, RECORD, write_result
from tfrl.experiments.scoring import score
from tfrl.support.files import write_json
from tfrl.training.checkpoints import Checkpoints

MODELS = Path(__file__).parent.parent / "saved_models"
EPISODE_SEED = 1  # training ends on seed 0's episodes


# The team's own file fits only the generated junctions, while one light's serves for any.
TRAFFIC_START, ANY_LIGHT = "metalight-network", "J00"


def rebuild(name: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        publish(name, tfrl.fit(config=MODELS / name / "config.yaml", out=Path(scratch, "run")))


def keep_as_start(run: tfrl.Run) -> None:
    """Without its replay, as the package's own."""
    shutil.rmtree(SHIPPED_START, ignore_errors=True)
    SHIPPED_START.mkdir()
    for name in (CONFIG, RECORD):
        shutil.copy(run.path / name, SHIPPED_START)
    write_result(SHIPPED_START, {"env_steps": run.result["env_steps"]})
    Checkpoints(SHIPPED_START, run.config.algo).save(run.result["env_steps"], run.agent.policy_state(), b"")


def publish(name: str, run: tfrl.Run) -> None:
    folder = MODELS / name
    with tempfile.TemporaryDirectory() as scratch:
        version = run.export(Path(scratch, name), agent=ANY_LIGHT if name == TRAFFIC_START else None)
        shutil.rmtree(folder / "1", ignore_errors=True)
        shutil.move(version, folder / "1")
    if name == TRAFFIC_START:
        keep_as_start(run)
    summary = score(str(folder / "1" / "model.onnx"), None, {}, 100, EPISODE_SEED)
    write_json(folder / "score.json", summary)
    print(name, summary, {key: one["mean_return"] for key, one in run.result.get("baselines", {}).items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[path.parent.name for path in MODELS.glob("*/config.yaml")])
    for name in parser.parse_args().names:
        rebuild(name)
