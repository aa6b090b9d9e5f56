"""From a Modelica model to a controller and back into an FMU. It needs OpenModelica's `omc` on the PATH.

The rival is the reactor's cascade of PIDs, tuned by search on the varied plants that the policy trains on.
"""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import fmpy
import numpy as np
from scipy import optimize

import tfrl
from benchmarks.scoreboard import TRAINING
from benchmarks.scoreboard.cells import Ratios, Row, listed, markdown, over_rival, pick
from examples.reactor import RobustCascade
from tfrl.envs.conditions.source import Conditioned
from tfrl.envs.stepping.local import LocalBatch
from tfrl.experiments.comparing import rival
from tfrl.experiments.planning import Request, make_plan
from tfrl.plants.fmu.instance import Instance

PLANT = """\
model: Reactor.fmu
step_seconds: 13
inputs: {coolant: [290, 310]}
outputs: {concentration: [0, 1.1], kelvin: [280, 400]}
set_points: {concentration: [0.84, 0.91]}
safe_action: {coolant: 290}
disturbances: {feed_kelvin: [345, 355]}
parameters: {ua: [0.9, 1.1]}
"""
SEARCH_SEED, FRESH_SEED, EPISODES = 3, 7, 200
CASES = [{"player": "cascade"}, *({"player": "ppo", "seed": seed} for seed in (7, 8, 9))]
CODE = (*TRAINING, "tfrl/plants", "tfrl/agents/ppo", "tfrl/envs", "export/fmu", "examples/Reactor.mo")


def compile_reactor(folder: Path) -> Path:
    """Returns its plant file."""
    shutil.copy(Path(__file__).parents[1] / "examples" / "Reactor.mo", folder)
    (folder / "build.mos").write_text('loadFile("Reactor.mo"); buildModelFMU(Reactor, fmuType="cs"); getErrorString();')
    said = subprocess.run(["omc", "build.mos"], cwd=folder, capture_output=True, text=True, check=True).stdout
    assert (folder / "Reactor.fmu").is_file(), said
    (folder / "plant.yaml").write_text(PLANT)
    return folder / "plant.yaml"


def cascade_with(factors: np.ndarray) -> type:
    gains = np.array([*RobustCascade.outer, *RobustCascade.inner, RobustCascade.margin]) * np.exp(factors)
    return type(
        "Tuned", (RobustCascade,), {"outer": gains[:3].tolist(), "inner": gains[3:7].tolist(), "margin": gains[7]}
    )


def played(player: Any, source: Conditioned, seed: int, episodes: int) -> Any:
    return rival(player, source.plain, seed).play(source.make, episodes)


def tuned_cascade(source: Conditioned) -> type:
    def cost(factors: np.ndarray) -> float:
        return -played(cascade_with(factors), source, SEARCH_SEED, 40).returns.mean()

    simplex = np.vstack([np.zeros(8), 0.5 * np.eye(8)])
    found = optimize.minimize(
        cost, simplex[0], method="Nelder-Mead", options={"initial_simplex": simplex, "maxfev": 200}
    )
    return cascade_with(found.x)


def scores(player: Any, source: Conditioned) -> dict[str, float]:
    varied, nominal = (played(player, one, FRESH_SEED, EPISODES) for one in (source, source.nominal))
    returns = {"varied": round(float(varied.returns.mean()), 3), "nominal": round(float(nominal.returns.mean()), 3)}
    return returns | {"failures": int(varied.terminated)}


def timed(function: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        began = time.perf_counter()
        try:
            return function(*arguments, **named)
        finally:
            seconds[0] += time.perf_counter() - began

    return call


def train(plant: Path, seed: int, out: Path) -> tuple[tfrl.Run, float]:
    """With the share of the stepping time that is spent outside the calls into FMPy, in one process."""
    in_all, in_fmpy = [0.0], [0.0]

    def step(batch: LocalBatch, cut: bool, plain: Callable[..., Any] = LocalBatch.step) -> Any:
        before = everywhere[0]
        ended = timed(plain, in_all)(batch, cut)
        in_fmpy[0] += everywhere[0] - before
        return ended

    everywhere = [0.0]
    with ExitStack() as stack:
        for method in ("step", "start"):
            stack.enter_context(mock.patch.object(Instance, method, timed(getattr(Instance, method), everywhere)))
        stack.enter_context(mock.patch.object(LocalBatch, "step", step))
        run = tfrl.fit(env=str(plant), seed=seed, out=out)
    return run, 1 - in_fmpy[0] / in_all[0]


def started(path: Path, scratch: Path) -> tuple[Any, Callable[..., list[int]]]:
    """In FMPy alone, with a function from names to references."""
    description = fmpy.read_model_description(folder := fmpy.extract(path, tempfile.mkdtemp(dir=scratch)))
    fmu = fmpy.instantiate_fmu(str(folder), description, "CoSimulation")
    fmu.setupExperiment()
    fmu.enterInitializationMode()
    fmu.exitInitializationMode()
    references = {one.name: one.valueReference for one in description.modelVariables}
    return fmu, lambda *names: [references[name] for name in names]


def closed_loop_difference(plant_fmu: Path, version: Path, steps: int = 400) -> tuple[float, float]:
    """Between the actions of the controller's FMU and of its ONNX file, each in its own loop; and the last error."""
    policy, loops = tfrl.load_policy(version), []
    controller, own = started(version / "model.fmu", plant_fmu.parent)

    def by_fmu(step: int, readings: list[float]) -> list[float]:
        controller.setReal(own("concentration", "kelvin", "concentration_set_point"), readings)
        controller.doStep(13.0 * step, 13.0)
        return controller.getReal(own("coolant"))

    for act in (by_fmu, lambda _, readings: policy.act(readings).tolist()):
        (plant, theirs), actions = started(plant_fmu, plant_fmu.parent), []
        for step in range(steps):
            readings = [*plant.getReal(theirs("concentration", "kelvin")), (0.9, 0.85, 0.88)[step // 50 % 3]]
            actions.append(act(step, readings))
            plant.setReal(theirs("coolant"), actions[-1])
            for part in range(16):
                plant.doStep(13 * (step + part / 16), 13 / 16)
        loops.append(actions)
    return float(np.abs(np.subtract(*loops)).max()), abs(readings[0] - readings[2])


def measure(folder: Path, player: str, seed: int = 0) -> dict[str, float]:
    plant = compile_reactor(folder)
    source = make_plan(Request(env=str(plant))).source
    if player == "cascade":
        return scores(tuned_cascade(source), source)
    run, ours = train(plant, seed, folder / "run")
    version = run.export(folder / "saved", formats=["fmu"])
    difference, _ = closed_loop_difference(plant.with_name("Reactor.fmu"), version)
    return scores(str(version), source) | {"ours": round(ours, 3), "difference": difference}


def ratios(rows: list[Row]) -> Ratios:
    return {"Reactor, from an FMU": over_rival(rows, "varied")}


def table(rows: list[Row]) -> str:
    figures = {"varied": ".2f", "nominal": ".2f", "failures": "d"}
    labels = {"ppo": "PPO, from the plant file alone", "cascade": "The cascade, tuned by search"}
    lines = [
        [label, *(listed(rows, figure, style, player=player) for figure, style in figures.items())]
        for player, label in labels.items()
    ]
    worst = max(row["difference"] for row in pick(rows, player="ppo"))
    return (
        f"{markdown(['Controller', 'Return on varied plants', 'On the model', 'Failed episodes'], lines)}\n\n"
        f"Of training's stepping time, {listed(rows, 'ours', '.0%')} is spent outside the calls into the FMU. In "
        f"closed loop, the exported FMU's actions differ from the ONNX file's by at most {worst:.4f} K."
    )
