"""An observation as each part of the hierarchy reads it.

The scale is fixed once the warm-up ends: an option's thresholds would lose their meaning if it moved.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.agents.options.settings import OptionsSettings
from tfrl.learning.moments import RunningMoments
from tfrl.networks.features import FeatureLayout, Image
from tfrl.policy.actions import UNBOUNDED
from tfrl.policy.encoding import Encoder, is_finite
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Leaf
from tfrl.support.errors import InputError, unknown
from tfrl.tensors.kernels import cos_pi, weighted_sums
from tfrl.tensors.rollout import Tensors

MOST_FOURIER_TERMS = 4096
MOST_CELLS = 1_000_000
_STANDARD_DEVIATIONS = 4  # an element without bounds is taken to span this many on each side of its mean
_ATARI_FRAME = (210, 160, 3)
_ATARI_INPUTS = {"nnf": ("ram", (128,)), "nnc": ("rgb", _ATARI_FRAME), "agent": ("rgb", _ATARI_FRAME)}


class FourierBasis:
    """cos(pi c.z) for every c in {0..order}^d (Konidaris et al. 2011), the constant first."""

    def __init__(self, dimensions: int, order: int, hint: str) -> None:
        if not self.fits(dimensions, order):
            raise InputError(
                f"A Fourier basis of order {order} over {dimensions:,} values has {order + 1}^{dimensions} terms, and "
                f"the limit is {MOST_FOURIER_TERMS:,}. {hint}"
            )
        self._waves = np.array(list(itertools.product(range(order + 1), repeat=dimensions)), np.float32)
        self.size = len(self._waves)
        self.step_scale = 1 / np.maximum(np.linalg.norm(self._waves, axis=1), 1)

    @staticmethod
    def fits(dimensions: int, order: int, limit: int = MOST_FOURIER_TERMS) -> bool:
        return dimensions * math.log(order + 1) <= math.log(limit + 0.5)

    def __call__(self, coordinates: tf.Tensor) -> tf.Tensor:
        """[B, d] -> [B, size]."""
        inside = tf.clip_by_value(coordinates, 0.0, 1.0)
        return cos_pi(weighted_sums(inside, self._waves))


class Views(NamedTuple):
    coordinates: tf.Tensor  # [B, d]: 0 to 1 spans each element's range
    features: tf.Tensor  # [B, n], for networks: -1 to 1 spans a Box, and discrete values are one-hot
    cell: tf.Tensor | None  # int64 [B], where the states can be counted
    place: tf.Tensor  # what the spectral function reads


class ViewEncoder(Encoder):
    def __init__(self, spec: EnvSpec, settings: OptionsSettings) -> None:
        super().__init__(spec, normalize=False)
        self._settings, self._convolutions = settings, settings.convolutions
        self._leaves = {name: leaf for name, (_, leaf) in spec.observation_leaves.items()}
        lows = [self._thinned(leaf, leaf.low).ravel() for leaf in self._leaves.values()]
        highs = [self._thinned(leaf, leaf.high).ravel() for leaf in self._leaves.values()]
        edges = np.cumsum([0, *map(len, lows)])
        self._slices = dict(zip(self._leaves, map(slice, edges[:-1], edges[1:]), strict=True))
        self._own_low, self._own_high = np.concatenate(lows), np.concatenate(highs)
        self.dimensions = len(self._own_low)
        shapes = {name: (int(self._feature_count(name)),) for name in self._leaves}
        self.cells, self.layout = self._count_cells(), FeatureLayout(shapes, self._find_images(), self._convolutions)
        self.output_shape = (None, self.layout.size)

        low = self._overridden(self._own_low, settings.observation_low, "observation_low")
        high = self._overridden(self._own_high, settings.observation_high, "observation_high")
        if (low > high).any():
            raise InputError("observation_low is above observation_high, or the space's own upper bound. Correct it.")
        self.bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
        low, high = np.where(self.bounded, low, -1), np.where(self.bounded, high, 1)
        self.low, self.span = self.add_state("low", low), self.add_state("span", np.where(high > low, high - low, 1))
        self.frozen = self.add_state("settled", False, "bool")  # its name in checkpoints
        self._seen = RunningMoments((self.dimensions,), "seen")
        self._place_leaves = self._leaves_under(settings.f_key)
        self._place_indices = np.concatenate([np.arange(self.dimensions)[self._slices[n]] for n in self._place_leaves])
        self.f_func: str = settings.f_func
        if self.f_func == "auto":
            self.f_func = "fourier" if FourierBasis.fits(len(self._place_indices), settings.f_order, 1024) else "nn"
        self._check_place()
        if self.f_func == "nns":
            self._place_indices = self._place_indices[list(settings.f_indices)]

    def call(self, inputs: Tensors) -> Views:
        views = self.of_raw(self.joined(inputs))
        if self.f_func not in _ATARI_INPUTS:
            return views
        values = tf.cast(inputs[self._place_leaves[0]], tf.float32)
        if self.f_func == "nnc":
            return views._replace(place=values[:, ::2, ::2] / 255)
        pixels = montezuma_position(values) if self.f_func == "nnf" else find_color(values, self._settings.f_color)
        return views._replace(place=pixels / 80 - 1)

    def of_raw(self, raw: tf.Tensor) -> Views:
        """All but the place that an Atari function reads."""
        coordinates = tf.clip_by_value((raw - self.low) / self.span, -5.0, 6.0)
        features = {name: self._features(name, raw, coordinates) for name in self._leaves}
        if self.f_func == "nn":
            place = tf.concat([features[name] for name in self._place_leaves], -1)
        elif self.f_func == "nns":
            place = 2 * tf.gather(coordinates, self._place_indices.astype(np.int32), axis=1) - 1
        else:
            place = tf.concat([coordinates[:, self._slices[name]] for name in self._place_leaves], -1)
        return Views(coordinates, tf.concat(list(features.values()), -1), self._cell(raw), place)

    def joined(self, inputs: Tensors) -> tf.Tensor:
        """[B, dimensions], in the observation's own units."""
        parts = [self._thinned(leaf, tf.cast(inputs[name], tf.float32)) for name, leaf in self._leaves.items()]
        widths = [part.stop - part.start for part in self._slices.values()]
        return tf.concat([tf.reshape(part, [-1, width]) for part, width in zip(parts, widths, strict=True)], -1)

    def update_range(self, inputs: Tensors, then_freeze: tf.Tensor) -> None:
        """Sets the range of unbounded elements from a batch, unless it is frozen."""
        if not self.bounded.all():
            self._seen.update(self.joined(inputs), tf.cast(~self.frozen, tf.float32))
            reach = _STANDARD_DEVIATIONS / self._seen.inverse_std
            keep = self.frozen | self.bounded
            self.low.assign(tf.where(keep, self.low, self._seen.mean - reach))
            self.span.assign(tf.where(keep, self.span, 2 * reach))
        self.frozen.assign(self.frozen | then_freeze)

    @property
    def plane(self) -> list[int] | None:
        """The first two elements of `raw` that the spectral function reads, where it reads them as they are."""
        is_plain = self.f_func not in _ATARI_INPUTS and len(self._place_indices) > 1 and self.dimensions <= 1000
        return self._place_indices[:2].tolist() if is_plain else None

    def _thinned(self, leaf: Leaf, values: tf.Tensor) -> tf.Tensor:
        stride = self._settings.frame_stride
        is_frame = leaf.dtype == np.uint8 and len(leaf.shape) == 3 and min(leaf.shape[:2]) >= 64
        return values[..., ::stride, ::stride, :] if is_frame else values

    def _find_images(self) -> tuple[Image, ...]:
        images, start = [], 0
        for name, leaf in self._leaves.items():
            if shape := self._image_shape(leaf, self._thinned(leaf, leaf.low).shape):
                images.append(Image(start, shape))
            start += int(self._feature_count(name))
        return tuple(images)

    def _overridden(self, own: np.ndarray, given: tuple[float, ...] | None, name: str) -> np.ndarray:
        if given is not None and (len(given) != len(own) or np.isnan(given).any()):
            raise InputError(f"{name} needs {len(own)} numbers, one for each element of the observation.")
        return own if given is None else np.array(given)

    def _feature_count(self, name: str) -> int:
        leaf, part = self._leaves[name], self._slices[name]
        return sum(self._spec.counts(leaf)) if leaf.discrete else part.stop - part.start

    def _features(self, name: str, raw: tf.Tensor, coordinates: tf.Tensor) -> tf.Tensor:
        leaf, part = self._leaves[name], self._slices[name]
        return self.one_hot(leaf, tf.cast(raw[:, part], tf.int64)) if leaf.discrete else 2 * coordinates[:, part] - 1

    def _count_cells(self) -> int | None:
        if any(leaf.dtype.kind == "f" for leaf in self._leaves.values()):
            return None
        sizes = self._own_high - self._own_low + 1
        return int(sizes.prod()) if np.log(sizes).sum() <= math.log(MOST_CELLS + 0.5) else None

    def _cell(self, raw: tf.Tensor) -> tf.Tensor | None:
        if self.cells is None:
            return None
        top = (self._own_high - self._own_low).astype(np.float32)
        offset = tf.where(is_finite(raw), raw - self._own_low.astype(np.float32), 0.0)
        digits = tf.floor(tf.minimum(tf.maximum(offset, 0.0), top) + 0.5)
        return tf.cast(tf.reduce_sum(digits * np.cumprod([1, *(top + 1)[:-1]], dtype=np.float32), -1), tf.int64)

    def _leaves_under(self, key: str | None) -> list[str]:
        if key is None:
            return list(self._leaves)
        entries = {name: str(path[0]) for name, (path, _) in self._spec.observation_leaves.items() if path}
        if not entries:
            raise InputError(f"f_key is {key!r}, but the observation is not a Dict. Leave f_key out.")
        if key not in entries.values():
            raise unknown("f_key", key, set(entries.values()))
        return [name for name, entry in entries.items() if entry == key]

    def _check_place(self) -> None:
        shapes = [self._leaves[name].shape for name in self._place_leaves]
        if self.f_func in _ATARI_INPUTS and shapes != [_ATARI_INPUTS[self.f_func][1]]:
            kind, shape = _ATARI_INPUTS[self.f_func]
            found = ", ".join(map(str, shapes))
            raise InputError(
                f"f_func={self.f_func} reads Atari's {kind} observation, of shape {shape}, not {found}. "
                f"For an Atari game, use --env-arg obs_type={kind}. Otherwise leave f_func out."
            )
        if self.f_func == "nns" and max(self._settings.f_indices) >= len(self._place_indices):
            raise InputError(f"f_indices must be below {len(self._place_indices)}, the number of elements observed.")


def montezuma_position(ram: tf.Tensor) -> tf.Tensor:
    """The player's x and y, each from 0 to 160. [B, 128] -> [B, 2]."""
    return (ram[:, 42:44] - np.array([1, 134], np.float32)) * np.array([160 / 151, 160 / 121], np.float32)


def find_color(frame: tf.Tensor, color: tuple[int, int, int]) -> tf.Tensor:
    """(column + 2, 210 - row) of the first pixel of this colour, or (0, 0). [B, 210, 160, 3] -> [B, 2].

    The pixel below must match too, since Freeway's centre lines, one pixel high, have its chicken's colour.
    """
    rows, columns, _ = _ATARI_FRAME
    gap = tf.reshape(tf.reduce_max(tf.abs(frame - np.array(color, np.float32)), -1), [-1, rows * columns])
    gap = tf.maximum(gap[:, :-columns], gap[:, columns:])
    nowhere = float((rows - 1) * columns)
    first = tf.reduce_min(tf.where(gap < 0.5, np.arange(nowhere, dtype=np.float32), nowhere), -1, keepdims=True)
    row = tf.floor((first + 0.5) / columns)
    return tf.where(first < nowhere, tf.concat([first - row * columns + 2, rows - row], -1), 0.0)
