"""Where each option starts and ends. Every slot exists from the first step, so filling one changes no graph."""

import numpy as np
import tensorflow as tf

from tfrl.agents.options.covering import FAR, Rule
from tfrl.agents.options.spectral import Function, SpectralModel
from tfrl.agents.options.views import Views
from tfrl.networks.base import Layer

# An option descends f = (model - centre) * scale, ends at f <= end, and starts where start_above < f <= start_up_to.
# An empty slot starts nowhere. A scale of zero would make LiteRT's converter lose the batch's size.
_EMPTY = {
    **{"centre": 0.0, "scale": 1.0, "end": FAR, "start_above": FAR, "start_up_to": FAR, "max_duration": 0.0},
    **{"discovery": 0.0, "reversed": 0.0},
}


class Slots(Layer):
    """The options beside the primitive slot. Tensors are [B, size]."""

    def __init__(self, model: SpectralModel, capacity: int) -> None:
        super().__init__("slots")
        self.model, self.capacity = model, capacity
        self.size = max(capacity, 1)  # exported graphs cannot have an empty axis
        self.rules = {name: self.add_state(name, np.full(self.size, value)) for name, value in _EMPTY.items()}
        self.functions = [
            self.add_state(f"function_{index}", np.zeros([self.size, *shape]))
            for index, shape in enumerate(model.shapes)
        ]
        self.frozen = self.add_state("frozen", np.zeros(self.size), "bool")
        self.output_shape = (None, self.size)

    @property
    def filled(self) -> tf.Tensor:
        return self.rules["discovery"] > 0

    @property
    def count(self) -> int:
        return int(np.sum(self.filled))

    @property
    def names(self) -> list[str]:
        """Of the primitive slot and the filled ones, so that `state`'s option is an index here."""
        flipped = self.rules["reversed"].numpy()[: self.count]
        return ["primitive", *(f"option {k + 1}" + f", reverse of {k}" * int(one) for k, one in enumerate(flipped))]

    def f(self, views: Views) -> tf.Tensor:
        features = self.model.basis(views.place)
        raw = [self.model([weight[slot] for weight in self.functions], features) for slot in range(self.size)]
        return (tf.stack(raw, -1) - self.rules["centre"]) * self.rules["scale"]

    def ends(self, f: tf.Tensor) -> tf.Tensor:
        return f <= self.rules["end"]

    def starts(self, f: tf.Tensor) -> tf.Tensor:
        return (f > self.rules["start_above"]) & (f <= self.rules["start_up_to"])

    def available(self, f: tf.Tensor) -> tf.Tensor:
        """What the high level may choose, as [B, 1 + size]."""
        starts = tf.cast(self.starts(f), tf.float32)
        return tf.pad(starts, [[0, 0], [1, 0]]) + np.eye(1, 1 + self.size, dtype=np.float32) > 0

    def goes_on(self, f: tf.Tensor, option: tf.Tensor, age: tf.Tensor) -> tf.Tensor:
        """Whether the option that has taken `age` steps takes another. Float [B, 1] for both -> bool [B, 1]."""
        is_running = tf.equal(option, np.arange(1, 1 + self.size, dtype=np.float32))
        going = is_running & (f > self.rules["end"]) & (age < self.rules["max_duration"])
        return tf.reduce_max(tf.cast(going, tf.float32), -1, keepdims=True) > 0

    def fill(self, slot: int, rule: Rule, function: Function) -> None:
        for name, value in rule.items():
            self.rules[name][slot].assign(value)
        for stored, weight in zip(self.functions, function, strict=False):  # f_func=rand brings none
            stored[slot].assign(weight)
