"""Draws the cell, with each pair's block and power."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from tfrl.simulators.power.network import Network
from tfrl.specs.spaces import Arrays
from tfrl.support.pictures import to_rgb


def draw(network: Network, state: Arrays) -> np.ndarray:
    """An RGB picture of one environment's state. The key is beside the map, since pairs often stand close."""
    figure = Figure(figsize=(9.6, 6.4), dpi=100)
    axes = figure.add_axes((0.08, 0.09, 0.56, 0.84), aspect="equal", xlabel="km", ylabel="km")
    senders, listeners = state["senders"], state["listeners"]
    axes.add_patch(Circle((0, 0), network.user_radii[1], color="0.96", zorder=0))
    axes.plot(0, 0, "k^", markersize=11, label="base station")
    axes.plot(*senders[network.pairs : -1].T, "s", color="0.45", label="cellular users")
    for user, place in enumerate(senders[network.pairs : -1]):
        blocks = f"RB {user % network.blocks}, {(network.users + user) % network.blocks}"
        axes.annotate(blocks, place, (0, -12), textcoords="offset points", ha="center", color="0.35", fontsize=7)
    for pair, powers in enumerate(state["powers"][: network.pairs]):
        block, is_on = int(powers.argmax()), powers.any()
        color = colormaps["tab10"](block % 10) if is_on else "0.7"
        use = f"RB {block}, {10 * np.log10(powers.max()):.1f} dBm" if is_on else "off"
        line = np.stack([senders[pair], listeners[pair]]).T
        axes.plot(*line, "o-", color=color, markevery=[0], linewidth=2, label=f"pair {pair}: {use}")
        axes.annotate(str(pair), senders[pair], (4, 5), textcoords="offset points", fontsize=9)
    axes.set_title(f"Slot {state['slot']:.0f}: mean rate {state['latest'][0]:.2f} bit/s/Hz")
    columns = 1 + network.pairs // 28
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False, ncols=columns, fontsize=10 / columns**0.7)
    return to_rgb(figure)
