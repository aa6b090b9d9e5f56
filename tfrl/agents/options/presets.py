"""The options agent's presets. A task's preset has its better mode, and the hierarchy keeps settings of its own."""

from collections.abc import Mapping
from typing import Any

from tfrl.agents.options.settings import OptionsSettings
from tfrl.config.registry import Algorithm
from tfrl.config.settings import Preset

_ATARI = {
    "mode": "hierarchy",
    "buffer_size": 4000,
    "term_dist": 0.04,
    "low_method": "dqn",
    "high_method": "dqn",
    "hidden": [32],
    "convolutions": [],
    "updates_per_step": 0.125,
    "high_updates_per_step": 0.0625,
    "pretrain_updates": 500,
    "f_steps": 500,
    "f_batch_size": 32,
    "eval_episodes": 1,
}
_MAZE = {
    "f_key": "achieved_goal",
    "f_func": "nn",
    "num_envs": 4,
    "option_min_steps": 10_000,
    "option_freq": 10_000,
    "updates_per_step": 0.25,
    "high_updates_per_step": 0.125,
    "batch_size": 64,
    "pretrain_updates": 5000,
    "eval_episodes": 20,
}

HIERARCHY_PRESETS = {
    "default": Preset(100_000, {}),
    "tfrl/FourRooms-v0": Preset(
        60_000,
        {
            "num_options": 5,
            "option_min_steps": 5000,
            "option_freq": 5000,
            "f_order": 7,
            "term_dist": 0.02,
            "option_gamma": 0.99,
            "order": 7,
            "eval_episodes": 1,  # neither the task nor the final policy is random
        },
    ),
    "tfrl/Pinball-v0": Preset(
        200_000,
        {
            "num_envs": 8,
            "rollout_steps": 4,
            "high_method": "dqn",
            "low_method": "dqn",
            "batch_size": 64,
            "updates_per_step": 0.125,
            "high_updates_per_step": 0.125,
            "term_dist": 0.3,
            "option_min_steps": 20_000,
            "option_freq": 20_000,
            "eval_episodes": 1,
        },
    ),
    "MountainCar-v0": Preset(
        80_000,
        {
            "batch_size": 1,
            "recent_steps": 16,
            "high_updates_per_step": 0.25,
            "option_learning_rate": 0.01,
            "pretrain_updates": 50_000,
        },
    ),
    "PointMaze_UMaze-v3": Preset(100_000, _MAZE),
    "ALE/MontezumaRevenge-v5": Preset(10_000, _ATARI | {"f_func": "nnc"}),
    "ALE/Freeway-v5": Preset(10_000, _ATARI | {"f_func": "agent"}),
    "ALE/MsPacman-v5": Preset(10_000, _ATARI | {"f_func": "agent", "f_color": [210, 164, 74]}),
    "original": Preset(
        100_000,
        {
            "mode": "hierarchy",
            "rollout_steps": 10,
            "num_options": 5,
            "option_min_steps": 512,
            "option_freq": 256,
            "f_transitions": "option",
            "f_steps": 100,
            "f_batch_size": 32,
            "hidden": [400],
            "tau": 0.001,
            "option_gamma": 0.99,
            "ou_dt": 0.01,
            "learning_rate": 1e-3,
            "primitive_learning_rate": 1e-3,
            "option_learning_rate": 1e-3,
            "learning_rate_schedule": "constant",
            "normalize_rewards": False,
            "high_updates_per_step": 0.1,
        },
    ),
}

_ROOMS = {
    **{"num_options": 7, "f_order": 7, "option_freq": 4000, "option_updates_per_step": 1 / 16, "eval_episodes": 1},
    **{"rollout_steps": 16, "buffer_size": 100_000, "n_step": 1, "pretrain_updates": 10_000},
    **{"f_steps": 10_000, "f_batch_size": 1024},
}
FLAT_PRESETS = {
    "default": Preset(300_000, {}),
    "tfrl/FourRooms-v0": Preset(100_000, _ROOMS),
    "tfrl/Pinball-v0": Preset(200_000, {"eval_episodes": 1}),
    "MountainCar-v0": Preset(150_000, {}),
    "PointMaze_UMaze-v3": Preset(300_000, {"f_key": "achieved_goal", "eval_episodes": 20}),
}


def _preset_of_mode(name: str, asked: Mapping[str, Any]) -> Preset | None:
    return HIERARCHY_PRESETS.get(name) if asked.get("mode") == "hierarchy" else None


OPTIONS = Algorithm(
    "tfrl.agents.options.agent:Options",
    OptionsSettings,
    HIERARCHY_PRESETS | FLAT_PRESETS,
    "tfrl/FourRooms-v0",
    report="tfrl.experiments.options_report:report",
    vary_preset=_preset_of_mode,
)
