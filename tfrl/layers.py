"""tfrl's Keras layers. Importing this registers them all, so that `keras.saving.load_model` can read a saved policy."""

# Each agent's module defines, and so registers, its own head.
import tfrl.agents.ddpg.agent
import tfrl.agents.dqn.agent
import tfrl.agents.metalight.lanes
import tfrl.agents.metalight.movements
import tfrl.agents.options.hierarchy
import tfrl.agents.ppo.agent
import tfrl.agents.qmix.agent
import tfrl.agents.sac.agent
import tfrl.migrations.keras_policy  # noqa: F401
from tfrl.networks.base import Layer
from tfrl.networks.dense import Network
from tfrl.policy.encoding import Encoder
from tfrl.policy.model import Decision, Head, Policy

__all__ = ["Decision", "Encoder", "Head", "Layer", "Network", "Policy"]
