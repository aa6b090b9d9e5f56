"""The built-in junction from above, with north up. Lanes are drawn wider than they are."""

import numpy as np
from matplotlib.axes import Axes

from tfrl.simulators.traffic.interface import WAITING_SPEED
from tfrl.simulators.traffic.phases import HEADING, IS_LEFT, MOVEMENTS
from tfrl.simulators.traffic.simulator import CROSSING, ENTRY
from tfrl.support.pictures import square_picture

_REACH, _LANE = 120, 6


def draw(green: np.ndarray, occupied: np.ndarray, place: np.ndarray, speed: np.ndarray, second: int) -> np.ndarray:
    def junction(axes: Axes) -> None:
        axes.axhspan(-2 * _LANE, 2 * _LANE, color="0.85")
        axes.axvspan(-2 * _LANE, 2 * _LANE, color="0.85")
        for index, name in enumerate(MOVEMENTS):
            # Points are complex numbers, so that a quarter turn is a product.
            inwards, outwards, side = 1j ** (index // 2), 1j ** HEADING[index], -1j * _LANE * (1.5 - IS_LEFT[index])
            path = np.array([inwards * (side - 2 * _LANE - ENTRY), inwards * (side - 2 * _LANE)])
            path = np.append(path, [outwards * (side + 2 * _LANE), outwards * (side + 2 * _LANE + ENTRY)])
            along = np.cumsum([0, ENTRY, CROSSING[index, 0], ENTRY])
            cars = np.interp(place[index][occupied[index]] - 4, along, path)
            colors = np.where(speed[index][occupied[index]] < WAITING_SPEED, "0.15", "tab:blue")
            axes.scatter(cars.real, cars.imag, s=22, c=colors.tolist(), marker="s", zorder=3)
            line = path[1] + 1j * inwards * _LANE * np.array([-0.3, 0.3])
            axes.plot(line.real, line.imag, color="limegreen" if green[index] else "red", linewidth=3, zorder=4)
            label = inwards * (-0.85 * _REACH - 1j * _LANE * (3.6 if name[1] == "T" else -3.6))
            coming = np.count_nonzero(occupied[index] & (place[index] <= ENTRY))
            axes.text(label.real, label.imag, f"{name} {coming}", ha="center", va="center", fontsize=7)
        axes.text(-0.95 * _REACH, 0.88 * _REACH, f"{second // 60}:{second % 60:02}")
        axes.set(xlim=(-_REACH, _REACH), ylim=(-_REACH, _REACH))

    return square_picture(junction)
