"""A network of your own: two residual blocks, written as a custom layer.

tfrl train --env Pendulum-v1 --set network=examples/custom_network.py:trunk --export saved_models/pendulum
"""

import keras


@keras.saving.register_keras_serializable("examples")  # so that a saved `.keras` policy finds it
class ResidualBlock(keras.Layer):
    def __init__(self, width: int, **keywords: object) -> None:
        super().__init__(**keywords)
        self.width = width

    def build(self, shape: tuple[int | None, ...]) -> None:
        self.normalize = keras.layers.LayerNormalization()
        self.expand = keras.layers.Dense(self.width, "relu")
        self.project = keras.layers.Dense(shape[-1])
        self.normalize.build(shape)
        self.expand.build(shape)
        self.project.build((*shape[:-1], self.width))

    def call(self, values: keras.KerasTensor) -> keras.KerasTensor:
        return values + self.project(self.expand(self.normalize(values)))


def trunk(inputs: dict[str, keras.KerasTensor]) -> keras.KerasTensor:
    """`inputs` holds the normalised observations, and for the critic of DDPG or TD3 the action too."""
    values = keras.layers.Concatenate()([keras.layers.Flatten()(one) for one in inputs.values()])
    values = keras.layers.Dense(32)(values)
    for _ in range(2):
        values = ResidualBlock(64)(values)
    return keras.layers.LayerNormalization()(values)
