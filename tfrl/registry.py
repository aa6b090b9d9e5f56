"""The algorithms by name. Looking one up loads no TensorFlow; building its agent does."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfrl.agents.ddpg import settings as ddpg
from tfrl.agents.dqn import settings as dqn
from tfrl.agents.metalight import settings as metalight
from tfrl.agents.options import settings as options
from tfrl.agents.ppo import settings as ppo
from tfrl.agents.qmix import settings as qmix
from tfrl.errors import unknown
from tfrl.settings import Preset, Settings
from tfrl.specs.env import EnvSpec

if TYPE_CHECKING:
    from tfrl.agents.base import Agent


class Algorithm(NamedTuple):
    agent: str  # module:Class
    settings: type[Settings]
    presets: Mapping[str, Preset]  # under an environment's id or another name; "default" serves the rest
    default_env: str
    report: str | None = None  # module:function, which adds the algorithm's own files and results to a finished run
    family: str | None = None  # algorithms of one family can start from each other's runs, whatever the spaces' sizes
    # From an environment and its arguments to a preset's name and the arguments to use, where the id is not enough.
    suit: Callable[[str, dict[str, Any]], tuple[str, dict[str, Any]]] | None = None
    replicable: bool = False  # its agent is a `ReplicableAgent`

    def build(self, spec: EnvSpec, settings: Settings, seed: int) -> "Agent":
        from tfrl.agents.stacked import StackingAgent
        from tfrl.stacking import FrameStack, stacked_spec

        make, rng, frames = pkgutil.resolve_name(self.agent), np.random.default_rng(seed), settings.frame_stack
        if frames == 1:
            return make(spec, settings, rng)
        return StackingAgent(make(stacked_spec(spec, frames), settings, rng), FrameStack(spec, frames))


_TRAFFIC = "tfrl/Traffic-v0"
ALGORITHMS = {
    "ppo": Algorithm("tfrl.agents.ppo.agent:PPO", ppo.PPOSettings, ppo.PRESETS, "CartPole-v1", replicable=True),
    "dqn": Algorithm("tfrl.agents.dqn.agent:DQN", dqn.DQNSettings, dqn.PRESETS, "CartPole-v1"),
    "ddpg": Algorithm("tfrl.agents.ddpg.agent:DDPG", ddpg.DDPGSettings, ddpg.PRESETS, "Pendulum-v1"),
    "td3": Algorithm("tfrl.agents.ddpg.agent:DDPG", ddpg.TD3Settings, ddpg.PRESETS, "Pendulum-v1"),
    "options": Algorithm(
        "tfrl.agents.options.agent:Options",
        options.OptionsSettings,
        options.PRESETS,
        "tfrl/FourRooms-v0",
        "tfrl.run.options_report:report",
    ),
    "qmix": Algorithm("tfrl.agents.qmix.agent:QMIX", qmix.QMIXSettings, qmix.PRESETS, "tfrl/Spread-v0"),
    "vdn": Algorithm("tfrl.agents.qmix.agent:QMIX", qmix.VDNSettings, qmix.PRESETS, "tfrl/Spread-v0"),
    "frap": Algorithm(
        "tfrl.agents.metalight.agent:Frap",
        metalight.FrapSettings,
        metalight.FRAP_PRESETS,
        _TRAFFIC,
        family="junction",
        suit=metalight.suit_frap,
    ),
    "metalight": Algorithm(
        "tfrl.agents.metalight.agent:MetaLight",
        metalight.MetaLightSettings,
        metalight.PRESETS,
        _TRAFFIC,
        family="junction",
    ),
}


def find(name: str) -> Algorithm:
    if name not in ALGORITHMS:
        raise unknown("algorithm", name, ALGORITHMS)
    return ALGORITHMS[name]
