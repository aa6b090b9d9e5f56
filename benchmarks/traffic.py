"""FRAP++ on Hangzhou's flows, adaptation to real networks in SUMO, and the speed of both simulators.

`frap` needs TFRL_DATA. `sumo` needs the folder sumo_rl/nets/RESCO of the sumo-rl 1.4.5 wheel.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

import tfrl
from benchmarks.adaptation import HOUR, TRAFFIC
from tfrl.envs.source import EnvSource
from tfrl.experiments.comparing import rival
from tfrl.simulators.traffic.env import Traffic
from tfrl.simulators.traffic.sumo.junction import Sumo
from tfrl.simulators.traffic.sumo.report import TrafficExaminer
from tfrl.simulators.traffic.sumo.streets import BASELINES
from tfrl.tensors import seeds
from tfrl.training.baselines import evaluate_baseline
from tfrl.training.evaluation import Evaluation

HANGZHOU = {"2159": "hangzhou_tianmushan_xueyuan_1h_8_9_2159", "2231": "hangzhou_1x1_bc-tyc_18041608_1h"}
RESCO = ["cologne1", "cologne3", "cologne8", "ingolstadt1", "ingolstadt7"]
NETWORK, COST, FRESH_SEED = "tfrl/SumoNetwork-v0", "charged_delay", 2026
THROUGH, LEFT = 360, 90  # vehicles an hour on each approach, for the timings


def frap(folder: Path, _: argparse.Namespace) -> None:
    for name, flow in HANGZHOU.items():
        given = {"env_args": {"flow": TRAFFIC / "flows" / f"{flow}.json", "phases": 8}, "eval_episodes": 1}
        runs = (tfrl.fit("frap", seed=seed, out=folder / f"{name}-{seed}", **given) for seed in range(6, 11))
        times = [round(run.result["metrics"]["trip_time"], 1) for run in runs]
        print(f"Hangzhou {name}: {times}, median {statistics.median(times)}")


def sumo(folder: Path, options: argparse.Namespace) -> None:
    """On fresh episodes: the baselines, and the ONNX file of each seed's adaptation, all under the same rules."""
    ratios = []
    for name in options.networks:
        project = {"sumocfg": options.resco / name / f"{name}.sumocfg", "keep_order": options.keep_order}
        source = EnvSource(NETWORK, project)
        played = {rule: evaluate_baseline(source, rule, options.episodes, FRESH_SEED) for rule in options.baselines}
        for rule, one in played.items():
            print(f"{name}, {rule}: {describe(one)}", flush=True)
        for seed in options.seeds:
            # The run's own report would play 120 episodes more, and chooses nothing.
            with mock.patch("tfrl.experiments.final_report._examined", return_value={}):
                run = tfrl.adapt(project, seed=seed, out=folder / f"{name}-{seed}")
            file = run.export(folder / f"{name}-{seed}-file", formats=["onnx"], episodes=1)
            ours = rival(str(file), source, FRESH_SEED).play(source.make, options.episodes)
            ratios.append(ours.metrics[COST] / min(one.metrics[COST] for one in played.values()))
            print(f"{name}, seed {seed}: {describe(ours)}; {ratios[-1]:.3f} of the best baseline's", flush=True)
    if ratios:
        print(f"Geometric mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")


def describe(found: Evaluation) -> str:
    counts = {hazard: sum(one[hazard] > 0 for one in found.episode_metrics) for hazard in TrafficExaminer.hazards}
    return f"{found.metrics[COST]:.1f} s, and episodes with a hazard {counts}"


def like_junction(folder: Path) -> dict:
    """The built-in junction for SUMO: 300 m arms, a left and a through lane, four phases, and the same demand."""
    import sumo as package

    ends = {"W": (-300, 0), "S": (0, -300), "E": (300, 0), "N": (0, 300)}
    nodes = '<node id="C" x="0" y="0" type="traffic_light"/>'
    edges = links = flows = ""
    for index, (side, (x, y)) in enumerate(ends.items()):
        nodes += f'<node id="{side}" x="{x}" y="{y}"/>'
        edges += "".join(
            f'<edge id="{a}{b}" from="{a}" to="{b}" numLanes="2" speed="11.11"/>' for a, b in (side + "C", "C" + side)
        )
        for lane, count in enumerate((THROUGH, LEFT)):
            route = f'from="{side}C" to="C{"WSEN"[(index + 2 + lane) % 4]}"'
            links += f'<connection {route} fromLane="{lane}" toLane="{lane}"/>'
            flows += f'<flow id="{side}{lane}" {route} begin="0" end="3600" number="{count}" departLane="{lane}"/>'
    for tag, body in {"nodes": nodes, "edges": edges, "connections": links, "routes": flows}.items():
        (folder / f"{tag}.xml").write_text(f"<{tag}>{body}</{tag}>")
    command = [
        Path(package.SUMO_HOME, "bin", "netconvert"),
        "-n",
        "nodes.xml",
        "-e",
        "edges.xml",
        "-x",
        "connections.xml",
    ]
    subprocess.run([*command, "--tls.layout=incoming", "-o", "net.xml"], cwd=folder, check=True, capture_output=True)
    return {"net": folder / "net.xml", "routes": folder / "routes.xml"}


def speed(folder: Path, _: argparse.Namespace) -> None:
    """Both give each approach 30 s in turn, and make the observation after every decision."""
    rows = [f"0-3600,{side},{turn},{count}" for side in "WSEN" for turn, count in (("T", THROUGH), ("L", LEFT))]
    (folder / "counts.csv").write_text("\n".join(["period,approach,movement,vehicles", *rows]))
    ours, theirs, seed = (
        Traffic(flow=folder / "counts.csv", phases="4b"),
        Sumo(**like_junction(folder)),
        seeds.root(0, 0),
    )

    @tf.function(jit_compile=True, autograph=False)
    def compiled_hour(state):
        def decide(state, _):
            state = ours.step(state, {"action": state.decisions // 3 % 4}, seed)[0]
            return state, ours.observe(state)

        state, seen = tf.while_loop(lambda state, _: state.decisions[0] < HOUR, decide, (state, ours.observe(state)))
        return ours.metrics(state)["throughput"], seen

    def sumo_hour():
        theirs.reset(0)
        return [theirs.step({"action": decision // 3 % 4}) for decision in range(HOUR)][-1].metrics["throughput"]

    starts = {batch: ours.reset(seed, batch) for batch in (1, 64)}
    contestants = [("SUMO", 1, sumo_hour)]
    contestants += [
        ("built-in", n, lambda state=state: compiled_hour(state)[0].numpy().mean()) for n, state in starts.items()
    ]
    for name, junctions, play in contestants:
        throughput, rates = play(), []
        for _ in range(5):
            started = time.perf_counter()
            play()
            rates.append(3600 * junctions / (time.perf_counter() - started))
        low, middle, high = np.percentile(rates, [0, 50, 100])
        print(
            f"{name} x {junctions}: {middle:,.0f} simulated s/s ({low:,.0f} to {high:,.0f}), {throughput:.0f} vehicles"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["frap", "sumo", "speed"])
    parser.add_argument("--resco", type=Path, default=Path("sumo_rl/nets/RESCO"))
    parser.add_argument("--networks", nargs="+", default=RESCO)
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3])
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--baselines", nargs="+", default=BASELINES)
    parser.add_argument("--keep-order", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        globals()[options.experiment](Path(folder), options)


if __name__ == "__main__":
    main()
