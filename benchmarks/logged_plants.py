"""Plants that run under their PID, with the log that a historian would keep, and the file that describes them.

Each is one fixed plant, whose loads change in steps that the log does not show. The PIDs were tuned by search.
"""

import csv
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from benchmarks.plants import NeutralizerPID, OvenPID, TanksPID
from examples import heater, reactor
from tfrl.config import yamlfile


class Process:
    file: ClassVar[dict[str, Any]]  # the plant file, but for `model`
    pid: Callable[[], Any]
    hold: int  # the steps for which a set point stands in the logs
    noise: Sequence[float]
    load_ranges: Sequence[tuple[float, float]]
    outputs: list[float]

    def advance(self, inputs: Sequence[float], loads: Sequence[float]) -> None:
        raise NotImplementedError


class Reactor(Process):
    """That of examples/reactor.py, with a gain of 1.2 and a step of delay. The loads are in its feed."""

    file: ClassVar = {
        "step_seconds": 13,
        "inputs": {"coolant": [290, 310]},
        "outputs": {"concentration": [0, 1.1], "kelvin": [280, 400]},
        "set_points": {"concentration": [0.84, 0.91]},
        "safe_action": {"coolant": 290},
        "limits": {"kelvin": [None, 330]},
        "limit_rate": 0.02,
        "units": {"coolant": "K", "concentration": "mol/L", "kelvin": "K"},
    }
    pid, hold, noise, load_ranges = reactor.RobustCascade, 138, (0.001, 0.1), ((0.98, 1.02), (345, 355))

    def __init__(self) -> None:
        self.tank, self.waiting = reactor.Reactor(), 299.5
        self.tank.reset(seed=0)
        self.outputs = [self.tank.concentration, self.tank.kelvin]

    def advance(self, inputs: Sequence[float], loads: Sequence[float]) -> None:
        for _ in range(2):
            if self.tank.kelvin <= reactor.TRIP:
                self.tank.advance(reactor.MINUTES / 2, *loads, 300 + 1.2 * (self.waiting - 300))
        self.outputs, self.waiting = [self.tank.concentration, self.tank.kelvin], inputs[0]


class Heater(Process):
    """That of examples/heater.py, with 8 s of dead time and no flow meter. The load is the flow."""

    file: ClassVar = {
        "step_seconds": 2,
        "inputs": {"watts": [0, 12_000]},
        "outputs": {"outlet": [273, 400]},
        "set_points": {"outlet": [310, 328]},
    }
    hold, noise, load_ranges = 150, (0.1,), ((0.035, 0.045),)

    class pid(heater.PID):
        def act(self, observation: np.ndarray) -> np.ndarray:
            return super().act(np.array([*observation, 4e-5, 0]))

    def __init__(self) -> None:
        self.outputs, self.element, self.waiting = [319.0], 5600.0, [5600.0] * 4

    def advance(self, inputs: Sequence[float], loads: Sequence[float]) -> None:
        arriving, *self.waiting = *self.waiting, inputs[0]
        self.element += 2 / 7 * (arriving - self.element)
        warming = 0.9 * self.element - loads[0] * heater.HEAT_CAPACITY * (self.outputs[0] - 289)
        self.outputs = [self.outputs[0] + 2 * warming / (3.5 * heater.HEAT_CAPACITY)]


class Oven(Process):
    """That of `benchmarks.plants`. The load is its leak."""

    file: ClassVar = {
        "step_seconds": 10,
        "inputs": {"power": [0, 1]},
        "outputs": {"celsius": [0, 900]},
        "set_points": {"celsius": [150, 210]},
    }
    hold, noise, load_ranges = 180, (0.5,), ((0.012, 0.018),)

    def pid(self) -> OvenPID:
        return OvenPID(0.068, 0.0021, 0.34, 0.27, 640 / 1240)

    def __init__(self) -> None:
        self.outputs, self.element = [180.0], 0.3

    def advance(self, inputs: Sequence[float], loads: Sequence[float]) -> None:
        self.element += 0.15 * (inputs[0] - self.element)
        self.outputs = [self.outputs[0] + 8 * self.element - loads[0] * (self.outputs[0] - 20)]


class Neutralizer(Process):
    """That of benchmarks/plants.py, whose gain varies tenfold. The load is the acid."""

    file: ClassVar = {
        "step_seconds": 5,
        "inputs": {"valve": [0, 100]},
        "outputs": {"ph": [0, 14]},
        "set_points": {"ph": [5, 9]},
    }
    pid, hold, noise, load_ranges = NeutralizerPID, 150, (0.01,), ((0.4, 0.5),)

    def __init__(self) -> None:
        self.outputs, self.excess, self.waiting = [7.0], 0.0, [7.0] * 4

    def advance(self, inputs: Sequence[float], loads: Sequence[float]) -> None:
        self.excess += (inputs[0] / 100 - loads[0] - self.excess) / 22
        self.outputs[0], *self.waiting = *self.waiting, 7 + math.asinh(self.excess / 0.015)


class FourTanks(Process):
    """Those of benchmarks/plants.py: two pumps, and two levels. The loads are the lower tanks' outlets."""

    file: ClassVar = {
        "step_seconds": 3,
        "inputs": {"first_pump": [0, 10], "second_pump": [0, 10]},
        "outputs": {"first_level": [0, 25], "second_level": [0, 25]},
        "set_points": {"first_level": [11, 14], "second_level": [11, 14]},
    }
    pid, hold, noise, load_ranges = TanksPID, 200, (0.03, 0.03), ((0.95, 1.1), (0.95, 1.1))

    def __init__(self) -> None:
        self.levels = [12.5, 12.5, 1.7, 1.5]
        self.outputs = self.levels[:2]

    def advance(self, inputs: Sequence[float], loads: Sequence[float]) -> None:
        sizes = 0.071, 0.057, 0.071, 0.057
        out = [size * math.sqrt(2 * 981 * level) for size, level in zip(sizes, self.levels, strict=True)]
        pumped, shares = [3.3 * volts for volts in inputs], (0.7, 0.6)
        flows = [shares[tank] * pumped[tank] + out[tank + 2] - loads[tank] * out[tank] for tank in (0, 1)]
        flows += [(1 - shares[1 - tank]) * pumped[1 - tank] - out[tank + 2] for tank in (0, 1)]
        risen = zip(self.levels, flows, (28, 32, 28, 32), strict=True)
        self.levels = [min(max(level + 3 * flow / area, 0), 24) for level, flow, area in risen]
        self.outputs = self.levels[:2]


PLANTS = {"reactor": Reactor, "heater": Heater, "oven": Oven, "neutralizer": Neutralizer, "tanks": FourTanks}


def run(plant: Process, controller: Any, steps: int, seed: int, hold: int | None = None) -> Iterator[tuple[list, ...]]:
    """For each step: the readings, the set points and the inputs, and then the true outputs that followed.

    The loads change about a third as often as the set points do in the logs, and start in the middle of their ranges.
    """
    rng, loads = np.random.default_rng(seed), np.mean(plant.load_ranges, 1).tolist()
    bounds = np.transpose(list(plant.file["inputs"].values()))
    for step in range(steps):
        if step % (hold or plant.hold) == 0:
            targets = [rng.uniform(*ends) for ends in plant.file["set_points"].values()]
        if rng.random() < 1 / (3 * min(hold or plant.hold, plant.hold)):
            loads = [rng.uniform(*ends) for ends in plant.load_ranges]
        readings = rng.normal(plant.outputs, plant.noise).tolist()
        inputs = np.clip(controller.act(np.float32(readings + targets)), *bounds).tolist()
        plant.advance(inputs, loads)
        yield readings, targets, inputs, plant.outputs


def write_day(kind: type[Process], folder: Path, seed: int, steps: int | None = None, hold: int | None = None) -> None:
    """Writes `logs.csv` and `plant.yaml`."""
    plant, seconds = kind(), kind.file["step_seconds"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plant.yaml").write_text(yamlfile.dump({"model": "model", **kind.file}))
    with (folder / "logs.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["time (s)", *kind.file["outputs"], *kind.file["inputs"]])
        for step, (readings, _, inputs, _) in enumerate(
            run(plant, plant.pid(), steps or 86_400 // seconds, seed, hold)
        ):
            table.writerow([step * seconds, *(f"{value:.6g}" for value in readings + inputs)])
