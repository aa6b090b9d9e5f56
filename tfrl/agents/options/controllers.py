"""What acts at the high level, in the primitive slot and in the options. Each is a stack of one for every slot."""

import numpy as np
import tensorflow as tf

from tfrl.agents.ddpg.learner import make_actor, squashed
from tfrl.agents.ddpg.settings import DDPGSettings
from tfrl.agents.options.settings import OptionsSettings
from tfrl.agents.options.views import MOST_CELLS, FourierBasis, ViewEncoder, Views
from tfrl.networks.base import Layer
from tfrl.networks.builder import NetworkBuilder
from tfrl.support.errors import InputError
from tfrl.support.limits import check_memory


class Controller(Layer):
    """The slots come first in every weight, and after the batch in every output."""

    def __init__(
        self,
        name: str,
        encoder: ViewEncoder,
        slots: int,
        outputs: int,
        settings: OptionsSettings,
        builder: NetworkBuilder,
    ) -> None:
        super().__init__(name)
        self.slots, self.outputs, self.output_shape = slots, outputs, (None, slots, outputs)
        self._add_weights(encoder, settings, builder)

    def _add_weights(self, encoder: ViewEncoder, settings: OptionsSettings, builder: NetworkBuilder) -> None: ...

    def read(self, views: Views) -> tf.Tensor:
        """The features for `call`."""
        raise NotImplementedError

    def call(self, features: tf.Tensor) -> tf.Tensor:
        """Q-values, or actions from -1 to 1, as [B, slots, outputs]."""
        raise NotImplementedError


class Indifferent(Controller):
    """Values that all tie, which exploration breaks at random."""

    def read(self, views: Views) -> tf.Tensor:
        return views.coordinates[:, :1, None]

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return tf.tile(tf.zeros_like(features), [1, self.slots, self.outputs])


class LinearValues(Controller):
    def _add_weights(self, encoder: ViewEncoder, settings: OptionsSettings, builder: NetworkBuilder) -> None:
        self.basis = FourierBasis(
            encoder.dimensions, settings.order, "Leave low_method and high_method out, or for a few values lower order."
        )
        self.values = self.add_state("values", np.zeros([self.slots, self.outputs, self.basis.size], np.float32))

    def read(self, views: Views) -> tf.Tensor:
        return self.basis(views.coordinates)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(self.values, [-1, self.basis.size])
        return tf.reshape(tf.matmul(features, flat, transpose_b=True), [-1, self.slots, self.outputs])


class TableValues(Controller):
    def _add_weights(self, encoder: ViewEncoder, settings: OptionsSettings, builder: NetworkBuilder) -> None:
        if encoder.cells is None:
            raise InputError(
                f"low_method=tabular needs whole-number observations with at most {MOST_CELLS:,} states. "
                "Leave low_method out. If load_options set it, those options are for another environment."
            )
        check_memory(4 * self.slots * encoder.cells * self.outputs, "The table", "Use low_method=dqn.")
        self.values = self.add_state("values", np.zeros([self.slots, encoder.cells, self.outputs], np.float32))

    def read(self, views: Views) -> tf.Tensor:
        return views.cell

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.gather(tf.convert_to_tensor(self.values), features, axis=1), [1, 0, 2])


class DeepValues(Controller):
    def _add_weights(self, encoder: ViewEncoder, settings: OptionsSettings, builder: NetworkBuilder) -> None:
        network = builder.network(encoder.layout, settings.hidden, self.outputs, settings.activation, (self.slots,))
        self.network = network.initialize_uniformly(builder.rng)

    def read(self, views: Views) -> tf.Tensor:
        return tf.tile(views.features[:, None], [1, self.slots, 1])

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return self.network(features)


class DeepActions(DeepValues):
    def _add_weights(self, encoder: ViewEncoder, settings: OptionsSettings, builder: NetworkBuilder) -> None:
        shape = DDPGSettings(hidden=settings.hidden, activation=settings.activation)
        self.network = make_actor(builder, encoder.layout, self.outputs, shape, (self.slots,))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return squashed(self.network(features), "tanh")


CONTROLLERS: dict[str, type[Controller]] = {
    "linear": LinearValues,
    "sarsa": LinearValues,
    "tabular": TableValues,
    "dqn": DeepValues,
    "ddpg": DeepActions,
    "rand": Indifferent,
}
