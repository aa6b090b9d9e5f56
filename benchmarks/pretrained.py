"""Trains the weights that `tfrl adapt` begins with, and puts them into the package. The replay is left out."""

import shutil
import tempfile

import tfrl
from tfrl.experiments.folder import CONFIG, RECORD, write_result
from tfrl.traffic.adaptation import PRETRAINED
from tfrl.training.checkpoints import Checkpoints

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run = tfrl.fit(config=PRETRAINED / CONFIG, out=scratch)
        shutil.rmtree(PRETRAINED)
        PRETRAINED.mkdir()
        for name in (CONFIG, RECORD):
            shutil.copy(run.path / name, PRETRAINED)
        write_result(PRETRAINED, {"env_steps": run.result["env_steps"]})
        Checkpoints(PRETRAINED, run.config.algo).save(run.result["env_steps"], run.agent.model_state(), b"")
