"""The contract's probes as a junction, which is all that FRAP++ and MetaLight can observe."""

import tensorflow as tf

from tfrl.simulators.traffic.interface import Padding
from tfrl.testing import probes


class Junction(probes.Probe):
    """A lane for each action, with the cue as a queue and the stage as the green."""

    def shown_space(self):
        return Padding(max_lanes=3, max_phases=3).spec_for(3, 3).observation

    def show(self, cue, stage):
        queues = 4 * tf.nn.relu(cue[:, None] * [-1, 0, 1]) + [0, 1, 2]  # FRAP++ cannot tell like lanes apart
        return {
            "observation_count": queues,
            "observation_green": tf.repeat(tf.cast(stage, tf.float32)[:, None], 3, 1),
            "observation_right_turn": tf.zeros_like(queues),
            "observation_phase_lanes": tf.eye(3, batch_shape=cue.shape),
        }


class Match(Junction, probes.Match):
    pass


class Constant(Junction, probes.Constant):
    pass


class Patience(Junction, probes.Patience):
    pass
