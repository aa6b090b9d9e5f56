"""The share of the gap from FP to Greedy that independent DDPG closes, beside an untrained actor.

The preset was tuned on layouts from 100 up. Rates are over 100 episodes of held-out fading.
"""

import argparse
import statistics
import tempfile

import tfrl
from tfrl.agents.building import build_agent
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.tracing import TracedPolicy
from tfrl.support.text import table
from tfrl.training.evaluation import FINAL_SEED, evaluate


def measure(layout: int | None, preset: str | None) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        seed = layout or 0
        run = tfrl.fit("ddpg", "tfrl/Power-v0", env_args={"layout_seed": layout}, seed=seed, preset=preset, out=folder)
        untrained = TracedPolicy(build_agent("ddpg", run.spec, run.config.settings, NetworkBuilder(seed)).policy)
        before = evaluate(untrained, untrained.contract, run.env_source.make, 100, FINAL_SEED).metrics["rate"]
        after = run.result["metrics"]["rate"]
        fp, greedy = (run.result["baselines"][name]["metrics"]["rate"] for name in ("fp", "greedy"))
    return [fp, greedy, before, after, (before - fp) / (greedy - fp), (after - fp) / (greedy - fp)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layouts", type=int, nargs="+", default=[11, 12, 13, 14, 15, 16])
    parser.add_argument("--preset")
    options = parser.parse_args()
    rows = {str(layout): measure(layout, options.preset) for layout in options.layouts}
    rows["mean"] = [statistics.mean(column) for column in zip(*rows.values(), strict=True)]
    rows["fresh each episode"] = measure(None, options.preset)
    header = ["layout", "FP", "Greedy", "untrained", "DDPG", "untrained's share", "DDPG's share"]
    print(table(header, [[name, *(f"{value:.2f}" for value in row)] for name, row in rows.items()]))


if __name__ == "__main__":
    main()
