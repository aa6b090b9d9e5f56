"""`tfrl plot` and `--video`."""

import json
import shutil
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from tests.support import ROOT
from tfrl.experiments import plotting

FIXTURES = ROOT / "tests" / "fixtures"


def test_seeds_make_one_curve_with_an_interval_and_baselines_are_drawn(cli, monkeypatch):
    for seed in range(3):
        run = Path(shutil.copytree(FIXTURES / "run", f"_$cost$-{seed}"))
        (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("seed: 1", f"seed: {seed}"))
        (run / "metrics.csv").write_text(f"step,rew\n10,{seed}\n20,\n30,{10 * seed}\n40,9")
    result = json.loads((run / "result.json").read_text()) | {"baselines": {"greedy": {"mean_return": 7}}}
    (run / "result.json").write_text(json.dumps(result))
    figures, save = [], plotting.pictures.save
    monkeypatch.setattr(plotting.pictures, "save", lambda figure, path: figures.append(figure) or save(figure, path))
    drawn = cli("plot", *sorted(Path().iterdir()), "--json").json
    (axes,) = figures[0].axes
    assert [text.get_text() for text in axes.get_legend().texts] == ["_$cost$ (ppo, 3 seeds)", "final policy", "greedy"]
    assert axes.lines[0].get_xydata()[[0, -1]].tolist() == [[10, 1], [30, 10]] and axes.lines[1].get_ydata() == [7, 7]
    assert np.ptp(axes.collections[0].get_paths()[0].vertices[:, 1]) == pytest.approx(
        2 * 4.3027 * 10 / 3**0.5, 1e-4
    )  # Student's
    assert imageio.imread(drawn["plot"]).std() > 10
    assert "Did you mean 'rew'" in cli("plot", run, "--metric", "reward").err


@pytest.mark.parametrize(
    ("player", "name"),
    [
        ([FIXTURES / "version/model.onnx", "--env-arg", "max_episode_steps=9"], "a.gif"),
        ([FIXTURES / "run", "--env-arg", "max_episode_steps=9"], "new folder/a.mp4"),
        (["--baseline", "sotl", "--env", "tfrl/Traffic-v0", "--env-arg", "seconds=90"], "a.mp4"),
    ],
)
def test_a_video_holds_the_first_episode(cli, player, name):
    finished = cli("evaluate", *player, "--episodes", 1, "--video", name)
    assert "10 frames" in finished.err, finished.err
    frames = imageio.imread(name, index=None)
    assert len(frames) <= 10 and (frames[0] != frames[-1]).any()


def test_what_cannot_be_recorded_is_refused(cli):
    assert ".gif or .mp4" in cli("evaluate", FIXTURES / "version", "--video", "a.avi").err
    blind = ["--env", f"{__name__}:Blind"]
    assert "has no picture" in cli("evaluate", FIXTURES / "version", *blind, "--video", "a.gif").err


class Blind(CartPoleEnv):
    def render(self):
        print("a cart")
