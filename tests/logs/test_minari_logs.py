"""Minari datasets whose masks or entries differ from what the policy reads."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from tfrl import InputError
from tfrl.envs.gymnasium_spaces import agent_spec
from tfrl.logs.episodes import LogOptions
from tfrl.logs.minari_logs import dataset_spaces
from tfrl.logs.reading import read_logs

minari = pytest.importorskip("minari")

BOX, ACTIONS = Box(-1, 1, (2,)), Discrete(3)
SEEN = np.float32([[0, 0.25], [0.5, 0.75], [1, 1]])
MASKS = np.int8([[1, 1, 0], [0, 1, 1], [0, 0, 0]])


def recorded(monkeypatch, space, observations, infos=None):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    ends = {"terminations": [False, True], "truncations": [False, False]}
    episode = minari.data_collector.EpisodeBuffer(
        0, observations=observations, actions=np.int64([0, 2]), rewards=[1.0, 1.0], infos=infos, **ends
    )
    with pytest.warns(UserWarning):  # of the author and other facts that it lacks
        minari.create_dataset_from_buffers("lab-v0", [episode], observation_space=space, action_space=ACTIONS)
    return "lab-v0"


def test_a_mask_is_found_in_the_infos(monkeypatch):
    name = recorded(monkeypatch, BOX, SEEN, {"action_mask": MASKS})
    spec, own = agent_spec(BOX, ACTIONS, mask_elsewhere=True), dataset_spaces(name)
    assert agent_spec(own.observation_space, own.action_space, mask_elsewhere=False) == spec
    [(inputs, actions)] = read_logs([name], spec, LogOptions()).episodes
    np.testing.assert_equal(inputs, {"observation": SEEN[:2], "action_mask": MASKS[:2]})
    assert actions["action"].tolist() == [0, 2]


def test_entries_that_the_spec_lacks_are_not_read_and_those_that_the_dataset_lacks_are_refused(monkeypatch):
    name = recorded(monkeypatch, Dict(level=BOX, hidden=BOX), {"level": SEEN, "hidden": -SEEN})
    [(inputs, _)] = read_logs([name], agent_spec(Dict(level=BOX), ACTIONS, False), LogOptions()).episodes
    np.testing.assert_equal(inputs, {"observation_level": SEEN[:2]})
    with pytest.raises(InputError, match="observation_flow"):
        read_logs([name], agent_spec(Dict(level=BOX, flow=BOX), ACTIONS, False), LogOptions())
