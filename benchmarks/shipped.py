"""Rebuilds models in saved_models/ from the configs there, and scores each ONNX file on fresh episodes."""

import argparse
import shutil
import tempfile
from pathlib import Path

import tfrl
from tfrl.experiments.scoring import score
from tfrl.support.files import write_json

MODELS = Path(__file__).parent.parent / "saved_models"
EPISODE_SEED = 1  # training ends on seed 0's episodes


def rebuild(name: str) -> None:
    folder = MODELS / name
    with tempfile.TemporaryDirectory() as scratch:
        run = tfrl.fit(config=folder / "config.yaml", out=Path(scratch, "run"))
        version = run.export(Path(scratch, name))
        shutil.rmtree(folder / "1", ignore_errors=True)
        shutil.move(version, folder / "1")
    summary = score(str(folder / "1" / "model.onnx"), None, {}, 100, EPISODE_SEED)
    write_json(folder / "score.json", summary)
    print(name, summary, {key: one["mean_return"] for key, one in run.result.get("baselines", {}).items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[path.parent.name for path in MODELS.glob("*/config.yaml")])
    for name in parser.parse_args().names:
        rebuild(name)
