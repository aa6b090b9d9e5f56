"""Matplotlib figures as arrays and files, with no window and no global state."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from tfrl.support.errors import InputError
from tfrl.support.files import atomic_file

_FORMATS = (".png", ".svg", ".pdf")


def check_picture_path(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS or path.is_dir():
        raise InputError(f"Cannot draw into {path}. Name a file that ends in {', '.join(_FORMATS)}.")


def to_rgb(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def save(figure: Figure, path: Path) -> None:
    with atomic_file(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())


def map_with_marker(draw_map: Callable[[Axes], None], place: np.ndarray, radius: float) -> np.ndarray:
    def draw(axes: Axes) -> None:
        draw_map(axes)
        axes.add_patch(Circle((place[0], place[1]), radius, color="tab:blue", zorder=6))

    return square_picture(draw)


def square_picture(draw: Callable[[Axes], None]) -> np.ndarray:
    figure = Figure(figsize=(4, 4), dpi=100)
    axes = figure.add_axes((0.02, 0.02, 0.96, 0.96))
    draw(axes)
    axes.set(xticks=[], yticks=[], xlabel="", ylabel="")
    return to_rgb(figure)
