"""What lies where in the flat vector that networks read."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

RAW = "raw_"  # before an observation's name, its values as they are


class Image(NamedTuple):
    """Where an image lies in a flat feature vector. Axes before and after its plane both count as channels."""

    start: int
    shape: tuple[int, int, int, int]  # frames, height, width, colours

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)


class Reading(NamedTuple):
    """One observation of one agent, as a user's network may ask for it raw."""

    low: np.ndarray
    high: np.ndarray
    dtype: str  # of the network's input
    is_whole: bool
    encoding: Literal["image", "standardised", "one-hot"] | None  # what the usual input has in its place


class FeatureLayout(NamedTuple):
    shapes: Mapping[str, tuple[int, ...]]  # of each observation, in the order in which they are joined
    images: tuple[Image, ...] = ()  # in the order of their places
    convolutions: tuple[int, ...] = ()  # the channels of each layer that reads an image
    rows: int = 0  # with `per_row`, how many the observation has; its shape here is then one row's
    readings: Mapping[str, Reading] = {}  # those that are in `shapes` raw too have the name RAW + name there

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def followed_by(self, other: "FeatureLayout") -> "FeatureLayout":
        images = (*self.images, *(image._replace(start=self.size + image.start) for image in other.images))
        return self._replace(
            shapes={**self.shapes, **other.shapes}, images=images, convolutions=self.convolutions or other.convolutions
        )

    def without_raw(self, features: Any) -> Any:
        """Zeros in place of raw values, for layers that need small ones. More may follow the layout's own."""
        if not any(is_raw := [name.startswith(RAW) for name in self.shapes]):
            return features
        kept = np.repeat(
            np.logical_not(is_raw), [math.prod(shape) * (self.rows or 1) for shape in self.shapes.values()]
        )
        return features * np.pad(kept, (0, features.shape[-1] - len(kept)), constant_values=True).astype(np.float32)
