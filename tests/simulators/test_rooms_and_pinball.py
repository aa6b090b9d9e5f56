import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import tfrl.envs  # noqa: F401 - registers the ids
from tests.support import DATA, needs_data
from tfrl import InputError
from tfrl.simulators.four_rooms import floor_plan
from tfrl.simulators.pinball.maps import read_map

HEAD = "ball 0.02\ntarget 0.9 0.5 0.04\nstart 0.5 0.5\n"


def pinball(tmp_path, text, **arguments):
    (tmp_path / "map.cfg").write_text(text)
    env = gym.make("tfrl/Pinball-v0", map=str(tmp_path / "map.cfg"), **arguments)
    env.reset(seed=0)
    return env


@pytest.mark.parametrize("env_id", ["tfrl/FourRooms-v0", "tfrl/Pinball-v0"])
def test_gymnasium_accepts_it_and_the_picture_follows_the_state(env_id):
    env = gym.make(env_id, render_mode="rgb_array").unwrapped
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    before = env.render()
    for _ in range(4):
        env.step(0)
    assert before.shape == (400, 400, 3) and (before != env.render()).any()


@pytest.mark.parametrize(
    ("layout", "pushes", "wall", "route"),
    [
        ("large", 12, [9, 0], [1] * 4 + [0] * 7 + [1] * 16 + [0] * 4),
        ("nine", 9, [6, 0], [1] * 3 + [0] * 13 + [1] * 19 + [0] * 3),
    ],
)
def test_walls_block_and_doors_lead_to_the_goal(layout, pushes, wall, route):
    env = gym.make("tfrl/FourRooms-v0", layout=layout)
    env.reset()
    assert [env.step(0)[0] for _ in range(pushes)][-1].tolist() == wall
    steps = [env.step(action) for action in route]
    assert [step[1:3] for step in steps[-2:]] == [(0, False), (1, True)]
    assert steps[-1][4]["metrics"] == {"success_rate": 1, "opposite_room": 1}


def test_each_layout_has_its_cells_and_a_wall_is_no_goal():
    assert [floor_plan(layout).sum() for layout in ("classic", "large", "nine")] == [104, 404, 9 * 49 + 12]
    with pytest.raises(InputError, match="a wall"):
        gym.make("tfrl/FourRooms-v0", goal=[5, 0])


@needs_data
def test_pinball_follows_rlpys_trajectory():
    env = gym.make("tfrl/Pinball-v0", map=str(DATA / "pinball" / "pinball_simple_single.cfg"))
    env.reset(seed=0)
    seen = [env.step(action)[0] for action in [0] * 5 + [3] * 5 + [4] * 20]
    np.testing.assert_allclose(seen[-1], [0.096430, 0.740343, -0.099954, 1.240732], atol=1e-6)
    assert all(read_map(path).radius > 0 for path in (DATA / "pinball").glob("*.cfg"))


def test_a_slanted_wall_mirrors_the_ball_and_the_hole_ends_the_episode(tmp_path):
    env = pinball(tmp_path, HEAD.replace("0.9 0.5", "0.57 0.9") + "polygon 0.5 0.4 0.7 0.6 0.7 0.4")
    steps = [env.step(0) for _ in range(3)]
    while not any(steps[-1][2:4]):
        steps.append(env.step(4))
    assert [steps[0][1], steps[3][1], steps[-1][1], steps[-1][2]] == [-5, -1, 10_000, True]
    assert abs(steps[-1][0][2]) < 1e-6 < steps[-1][0][3]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEAD + "\npolygon 0 0 1 1 0", "line 5: expected 'polygon X1"),
        (HEAD + "polygone 0 0 1 1 0 1", "line 4: Unknown entry 'polygone'. Did you mean 'polygon'"),
        (HEAD + "ball 0.1", "line 4: ball is given twice"),
        (HEAD.replace("0.02", "nan"), "line 1: expected"),
        (HEAD.replace("0.02", "-1"), "line 1: the radius"),
        (HEAD.replace("start 0.5", "start 50"), "line 3: the start is off the table"),
        ("ball 0.02", "has no target"),
    ],
)
def test_a_malformed_map_names_its_line(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        pinball(tmp_path, text)
