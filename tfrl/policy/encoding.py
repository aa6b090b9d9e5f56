"""From raw observations to the features that networks read."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.config.groups import Networks
from tfrl.config.settings import Settings
from tfrl.learning.moments import RunningMoments, RunningRange
from tfrl.networks.base import Layer
from tfrl.networks.features import RAW, FeatureLayout, Image, Reading
from tfrl.networks.rows import count_rows
from tfrl.networks.vision import image_shape
from tfrl.policy.actions import UNBOUNDED
from tfrl.specs.env import ALIVE, EnvSpec, flat_size
from tfrl.specs.spaces import Leaf
from tfrl.tensors.rollout import Tensors

# Without normalisation, features are still capped, so that no finite observation can overflow a network.
_RAW_LIMIT = 1e9
_LARGEST_CODE = 2**24  # that float32 carries exactly


class Encoder(Layer):
    """Joins an observation's leaves into one vector for each agent: images, normalised Boxes and one-hot codes.

    `layout` tells networks where each lies. Without `convolutions`, an image is a Box like any other. With
    `track_images`, 0 to 1 spans the values that training has seen in an image, and not its bounds. With `rows`, the
    observation is a table of so many, which share their statistics. With `pooled`, so do a team's members.
    The observations that `raw` names follow once more, as they are.
    """

    def __init__(
        self,
        spec: EnvSpec,
        normalize: bool,
        convolutions: tuple[int, ...] = (),
        clip: float = 10.0,
        track_images: bool = False,
        rows: int = 0,
        pooled: bool = False,
        raw: Sequence[str] = (),
    ) -> None:
        super().__init__("encoder")
        self._spec, self._convolutions, self._clip, self._rows = spec, convolutions, clip, rows
        self._pooled = pooled and bool(spec.members)
        leaves = {name: leaf for name, (_, leaf) in spec.observation_leaves.items()}
        self._discretes = {name: leaf for name, leaf in leaves.items() if leaf.discrete}
        self._images: dict[str, Image] = {}
        self._boxes: dict[str, Leaf] = {}
        pixels = 0
        for name, leaf in leaves.items():
            if shape := self._image_shape(leaf, leaf.shape[len(spec.team_shape) :]):
                self._images[name] = Image(pixels, shape)
                pixels = self._images[name].stop
            elif not leaf.discrete:
                self._boxes[name] = leaf
        # Those of the whole team, which a member that is cut from it must keep.
        self._ranges = {name: (leaves[name].low.min(), leaves[name].high.max()) for name in self._images}
        self.image_range = None
        if track_images and self._images:
            low, high = (
                np.full((*spec.team_shape, len(ends)), ends).tolist()
                for ends in zip(*self._ranges.values(), strict=True)
            )
            self.image_range = RunningRange(low, high, "image_range")
        box_size = sum(flat_size(spec, leaf) for leaf in self._boxes.values())
        measured = (*spec.team_shape, 1, box_size // rows) if rows else (*spec.team_shape, box_size)
        self.moments = RunningMoments(measured, "normalizer", self._pooled) if normalize and box_size else None
        shapes = {name: self._encoded_shape(leaves[name]) for name in (*self._images, *self._boxes, *self._discretes)}
        self.raw, readings = tuple(raw), {name: self._reading(name, leaf) for name, leaf in leaves.items()}
        shapes |= {RAW + name: readings[name].low.shape for name in self.raw}
        self.layout = FeatureLayout(shapes, tuple(self._images.values()), tuple(convolutions), readings=readings)
        self.output_shape = (None, *spec.team_shape, self.layout.size)
        if rows:
            of_a_row = {name: one._replace(low=one.low.min(0), high=one.high.max(0)) for name, one in readings.items()}
            self.layout = FeatureLayout(
                {name: shape[1:] for name, shape in shapes.items()}, rows=rows, readings=of_a_row
            )

    @staticmethod
    def of(spec: EnvSpec, settings: Settings, per_row: bool = False, raw: Sequence[str] = ()) -> "Encoder":
        networks, pooled = settings.group(Networks), settings.has_one_policy_for_all
        normalize, track_images = networks.normalize_observations, networks.image_range == "seen"
        if per_row:
            return Encoder(spec, normalize, rows=count_rows(spec), pooled=pooled, raw=raw)
        return Encoder(spec, normalize, networks.convolutions, track_images=track_images, pooled=pooled, raw=raw)

    def call(self, inputs: Tensors) -> tf.Tensor:
        """[..., *leaf shape] for each leaf -> [..., (agents,) size]."""
        parts = [self._pixels(inputs, name) for name in self._images]
        parts += [self._normalized(self.box_values(inputs))] if self._boxes else []
        parts += [self.one_hot(leaf, self.flat(inputs, name)) for name, leaf in self._discretes.items()]
        return tf.concat(parts + [self._raw_values(inputs, name) for name in self.raw], -1)

    def one_hot(self, leaf: Leaf, values: tf.Tensor) -> tf.Tensor:
        """The codes of a discrete leaf's elements, end to end."""
        counts = self._spec.counts(leaf)
        element = np.repeat(np.arange(len(counts)), counts)
        codes = self._spec.per_agent(leaf.low)[..., element] + np.concatenate([np.arange(n) for n in counts])
        repeated = tf.gather(values, element.astype(np.int32), axis=-1) if len(counts) > 1 else values
        return tf.cast(tf.equal(repeated, codes.astype(np.int64)), tf.float32)

    def update(self, inputs: Tensors) -> None:
        """Adds observations to the running statistics. Only `learn` calls this, so evaluation never moves them."""
        self.update_from(self.measurements(inputs))

    def measurements(self, inputs: Tensors) -> Tensors:
        """All that the statistics need of some observations, with their leading axes. Replicas pool these."""
        measured = {}
        if self.moments:
            measured = {"boxes": self.box_values(inputs)} | ({ALIVE: inputs[ALIVE]} if ALIVE in inputs else {})
        for end, reduce in {"lowest": tf.reduce_min, "highest": tf.reduce_max}.items() if self.image_range else ():
            ends = [tf.cast(reduce(self.flat(inputs, name), -1), tf.float32) for name in self._images]
            measured[end] = tf.stack(ends, -1)
        return measured

    def update_from(self, measured: Tensors) -> None:
        if self.moments:
            values, weight = measured["boxes"], measured[ALIVE][..., None] if ALIVE in measured else None
            if self._rows:  # each is a sample of its own
                values = tf.stack(tf.split(values, self._rows, -1))[..., None, :]
                weight = None if weight is None else weight[..., None]
            self.moments.update(values, weight)
        if self.image_range:
            ends = tf.stack([measured["lowest"], measured["highest"]])
            self.image_range.update(
                tf.repeat(ends[..., None, :], len(self._spec.members), -2) if self._pooled else ends
            )

    def ignore_constants(self) -> None:
        """For a policy that learns no further."""
        if self.moments:
            self.moments.ignore_constants()

    def validity_checks(self, inputs: Tensors) -> list[tf.Tensor]:
        """Bool tensors [..., (agents,) n] that are false for a non-finite number or a code outside its space."""
        floats = [name for name in (*self._images, *self._boxes) if inputs[name].dtype == tf.float32]
        checks = [is_finite(self.flat(inputs, name)) for name in floats]
        for name, leaf in self._discretes.items():
            low, high = (self._spec.per_agent(bound).astype(np.int64) for bound in (leaf.low, leaf.high))
            values = self.flat(inputs, name)
            checks.append((values >= low) & (values <= high))
        # With only uint8 inputs nothing can be wrong, but the answer still needs their shape.
        return checks or [
            tf.cast(self.flat(inputs, next(iter(self._spec.observation_leaves)))[..., :1], tf.float32) >= 0
        ]

    def member(self, spec: EnvSpec, index: int) -> "Encoder":
        """A copy for the team of one `spec`, holding only the statistics of agent `index`."""
        encoder = self.with_arguments(spec=spec)
        encoder._ranges = self._ranges
        encoder.set_weights([weight[index : index + 1] for weight in self.get_weights()])
        return encoder

    def flat(self, inputs: Tensors, name: str) -> tf.Tensor:
        """One leaf, with its own axes joined into one."""
        leaf, values = self._spec.observation_leaves[name][1], inputs[name]
        own_rank = len(leaf.shape) - len(self._spec.team_shape)
        if own_rank == 1:
            return values
        leading = values.shape[: values.shape.rank - own_rank]
        return tf.reshape(values, [-1 if size is None else size for size in leading] + [flat_size(self._spec, leaf)])

    def _encoded_shape(self, leaf: Leaf) -> tuple[int, ...]:
        """One agent's. Codes get an axis of their own where all have one length."""
        own = leaf.shape[len(self._spec.team_shape) :]
        if not leaf.discrete:
            return own or (1,)
        counts = self._spec.counts(leaf)
        return (*own, counts[0]) if len(set(counts)) == 1 else (sum(counts),)

    def _reading(self, name: str, leaf: Leaf) -> Reading:
        own = leaf.shape[len(self._spec.team_shape) :] or (1,)
        low, high = leaf.low.reshape(-1, *own).min(0), leaf.high.reshape(-1, *own).max(0)
        is_whole = leaf.dtype.kind in "biu" and max(-low.min(), high.max()) <= _LARGEST_CODE
        dtype = "int32" if is_whole and name not in self._images else "float32"
        if name not in self._boxes:
            return Reading(low, high, dtype, is_whole, "one-hot" if leaf.discrete else "image")
        return Reading(low, high, dtype, is_whole, "standardised" if self.moments or leaf.dtype == np.uint8 else None)

    def _raw_values(self, inputs: Tensors, name: str) -> tf.Tensor:
        values = tf.cast(self.flat(inputs, name), tf.float32)
        if inputs[name].dtype == tf.uint8 and name in self._images:
            return values
        if not self.layout.readings[name].is_whole:
            return tf.clip_by_value(values, -_RAW_LIMIT, _RAW_LIMIT)
        # A wrong code makes its row invalid, and must not stop an Embedding for all the others.
        leaf = self._spec.observation_leaves[name][1]
        low, high = (self._spec.per_agent(bound).astype(np.float32) for bound in (leaf.low, leaf.high))
        return tf.maximum(tf.minimum(tf.where(is_finite(values), values, 0.0), high), low)

    def _image_shape(self, leaf: Leaf, shape: tuple[int, ...]) -> tuple[int, int, int, int] | None:
        bounded = bool(leaf.low.min() > -UNBOUNDED and leaf.high.max() < UNBOUNDED)
        if not self._convolutions or leaf.discrete:
            return None
        # Stacking must not make an image of a vector or a table, so one frame decides.
        image = image_shape(shape[self._spec.frames > 1 :], leaf.dtype, bounded)
        return image and (self._spec.frames * image[0], *image[1:])

    def _pixels(self, inputs: Tensors, name: str) -> tf.Tensor:
        """One scale for a whole image: statistics for each pixel would make one thing look different in each place."""
        values, (low, high) = self.flat(inputs, name), map(float, self._ranges[name])
        if seen := self.image_range:
            at = list(self._images).index(name)
            scaled = (tf.cast(values, tf.float32) - seen.low[..., at, None]) * seen.inverse_span[..., at, None]
            return tf.clip_by_value(scaled, -self._clip, self._clip)
        scaled = (tf.cast(values, tf.float32) - low) * (1 / (high - low or 1))
        return scaled if values.dtype == tf.uint8 else tf.clip_by_value(scaled, -self._clip, self._clip)

    def box_values(self, inputs: Tensors) -> tf.Tensor:
        values = [self.flat(inputs, name) for name in self._boxes]
        return tf.concat([tf.cast(part, tf.float32) / 255 if part.dtype == tf.uint8 else part for part in values], -1)

    def _normalized(self, values: tf.Tensor) -> tf.Tensor:
        if self.moments is None:
            return tf.clip_by_value(values, -_RAW_LIMIT, _RAW_LIMIT)
        if not self._rows:
            return self.moments(values, clip=self._clip)
        leading = [-1 if size is None else size for size in values.shape[:-1]]
        table = tf.reshape(values, [*leading, self._rows, values.shape[-1] // self._rows])
        return tf.reshape(self.moments(table, clip=self._clip), [*leading, values.shape[-1]])


def is_finite(values: tf.Tensor) -> tf.Tensor:
    """`tf.math.is_finite`, in operations that every export format has."""
    return tf.abs(values) < np.inf
