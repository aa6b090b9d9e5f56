"""Matplotlib figures as arrays and files, with no window and no global state."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from tfrl.support.errors import InputError
from tfrl.support.files import atomic_file

_FORMATS = (".png", ".svg", ".pdf")
STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "tfrl"}  # a "$" in a name stays text


def time_unit(step_seconds: float | None, steps: int) -> tuple[float, str]:
    """The length of a step, in a unit that suits so many of them."""
    if not step_seconds:
        return 1, "steps"
    for size, unit in ((3600, "h"), (60, "min")):
        if steps * step_seconds > 10 * size:
            return step_seconds / size, unit
    return step_seconds, "s"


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
