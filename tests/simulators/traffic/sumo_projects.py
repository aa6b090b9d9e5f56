"""Small SUMO projects, made by SUMO's own generator."""

import re
import subprocess
from pathlib import Path

import pytest

from tfrl.envs.source import EnvSource
from tfrl.training.baselines import evaluate_baseline

sumo = pytest.importorskip("sumo")
NETWORK = "tfrl/SumoNetwork-v0"
CROSSING = [("left0A0", "A0right0"), ("top0A0", "A0bottom0")]


def run_sumo_tool(name, *arguments):
    subprocess.run([Path(sumo.SUMO_HOME, "bin", name), *arguments], check=True, capture_output=True)


def grid(folder, *options, columns=1):
    lights = ",".join(f"{letter}0" for letter in "AB"[:columns])
    shape = [f"--grid.x-number={columns}", "--grid.y-number=1", "--grid.attach-length=200", f"--tls.set={lights}"]
    turning = [] if any("turnarounds" in one for one in options) else ["--no-turnarounds"]
    run_sumo_tool("netgenerate", "--grid", *shape, *turning, *options, "-o", net := folder / "j.net.xml")
    return net


def flows(path, ways, count, seconds=400, more=""):
    lines = [f'<flow id="{a}{b}" from="{a}" to="{b}" begin="0" end="{seconds}" number="{count}"/>' for a, b in ways]
    path.write_text(f"<routes>{''.join(lines)}{more}</routes>")
    return path


def with_program(net, phases):
    program = "".join(f'<phase duration="{seconds}" state="{state}"/>' for state, seconds in phases)
    net.write_text(re.sub(r"(<tlLogic [^>]*>).*?(</tlLogic>)", rf"\1{program}\2", net.read_text(), flags=re.S))
    return net


def played(name, **arguments):
    return evaluate_baseline(EnvSource(NETWORK, arguments), name, 1, 0).metrics


def configured(folder, options="", end=300):
    """With j.net.xml and j.rou.xml."""
    files = '<net-file value="j.net.xml"/><route-files value="j.rou.xml"/>'
    (folder / "j.sumocfg").write_text(f'<configuration>{files}<end value="{end}"/>{options}</configuration>')
    return folder / "j.sumocfg"
