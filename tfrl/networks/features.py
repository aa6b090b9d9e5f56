"""What lies where in the flat vector that networks read."""

import math
from collections.abc import Mapping
from typing import NamedTuple


class Image(NamedTuple):
    """Where an image lies in a flat feature vector. Axes before and after its plane both count as channels."""

    start: int
    shape: tuple[int, int, int, int]  # frames, height, width, colours

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)


class FeatureLayout(NamedTuple):
    shapes: Mapping[str, tuple[int, ...]]  # of each observation, in the order in which they are joined
    images: tuple[Image, ...] = ()  # in the order of their places
    convolutions: tuple[int, ...] = ()  # the channels of each layer that reads an image
    rows: int = 0  # with `per_row`, how many the observation has; its shape here is then one row's

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def followed_by(self, other: "FeatureLayout") -> "FeatureLayout":
        images = (*self.images, *(image._replace(start=self.size + image.start) for image in other.images))
        return FeatureLayout(
            {**self.shapes, **other.shapes}, images, self.convolutions or other.convolutions, self.rows
        )
