"""The package and its exports, away from this checkout and this virtual environment."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.project.test_docs import BLOCK
from tests.support import ALL_FORMATS, ROOT
from tfrl.config import registry
from tfrl.traffic.adaptation import PRETRAINED

PLAY = """
import importlib.util, sys, gymnasium, tfrl
assert importlib.util.find_spec("tensorflow") is None
policy, env, total = tfrl.load_policy(sys.argv[1]), gymnasium.make("CartPole-v1"), 0
for seed in range(100):
    (observation, _), over = env.reset(seed=seed), False
    policy.reset()
    while not over:
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
        total, over = total + reward, terminated or truncated
print(total / 100)
"""


def run(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_environment(*installs):
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    python = Path("venv/bin/python").absolute()
    for arguments in installs:
        run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *arguments)
    return python


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in ("tfrl", "export", "setup.cfg", "pyproject.toml", "README.md"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    run(sys.executable, "-m", "build", cwd=source)  # through a source distribution, which must be whole too
    return next(source.glob("dist/*.whl"))


def test_the_wheel_holds_every_module(wheel):
    shutil.unpack_archive(wheel, "unpacked", "zip")
    packed = {str(path.relative_to("unpacked/tfrl")) for path in Path("unpacked/tfrl").rglob("*") if path.is_file()}
    ours = {str(path.relative_to(ROOT / "tfrl")) for path in (ROOT / "tfrl").rglob("*.py")}
    assert packed >= ours | {str(path.relative_to(ROOT)) for path in (ROOT / "export").rglob("*.py")} | {
        "py.typed",
        "export/formats/serving_ops.txt",
        *(str(path.relative_to(ROOT / "tfrl")) for path in PRETRAINED.rglob("*.*")),
    }


@pytest.mark.parametrize(
    ("package", "name"), [("onnxruntime", "onnx"), pytest.param("ai-edge-litert", "litert", marks=pytest.mark.slow)]
)
def test_a_device_without_tensorflow_verifies_and_plays(package, name, wheel, cartpole_version):
    python = new_environment(["--no-deps", wheel], ["numpy", package])
    findings = json.loads(run(python.with_name("tfrl"), "verify", cartpole_version, "--json"))["formats"]
    assert [key for key, finding in findings.items() if finding["status"] == "ok"] == [name]
    assert "CartPole-v1" in run(python.with_name("tfrl"), "inspect", cartpole_version)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", "gymnasium")
    assert float(run(python, "-c", PLAY, cartpole_version)) >= 475


@pytest.mark.skipif(not (shutil.which("node") and shutil.which("npm")), reason="needs Node")
def test_javascript_takes_the_same_actions(cartpole_version, pendulum):
    example = shutil.copytree(ROOT / "examples/node", "example", ignore=shutil.ignore_patterns("node_modules"))
    run("npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", cwd=example)
    for version, width in ((cartpole_version, 4), (pendulum.export(formats=["onnx"]).absolute(), 3)):
        rows = np.random.default_rng(0).normal(0, 0.3, (100, width))
        answer = json.loads(run("node", "act.mjs", version / "model.onnx", json.dumps(rows.tolist()), cwd=example))
        np.testing.assert_allclose(answer["action"], tfrl.load_policy(version).act(rows).ravel(), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_full_install_runs_the_readmes_job_and_trains_and_exports_from_anywhere(origin, wheel, tmp_path):
    python = new_environment([wheel if origin == "wheel" else f"git+{ROOT.as_uri()}"])
    job = dict(BLOCK.findall((ROOT / "README.md").read_text()))
    run(python, "-c", job["python"])
    assert "On the nominal plant, policy is better than PID" in Path("plate.html").read_text("utf-8")
    Path("main.c").write_text(job["c"])
    assert 500 < float(run("sh", "-c", job["bash"]).split()[0]) <= 1000
    for number, cwd in enumerate([tmp_path, ROOT], 1):
        places = ["--out", tmp_path / f"run{number}", "--export", tmp_path / "model"]
        result = json.loads(run(python, "-m", "tfrl.train", "--steps", 4096, *places, "--json", cwd=cwd))
        assert Path(result["version"]).name == str(number)
        assert "usage" in run(python, "-m", "tfrl.export", "--help", cwd=cwd)


@pytest.mark.slow
def test_tensorflow_2_20_runs_the_savedmodel(team, pendulum):
    """The newest TF Serving image is built on it."""
    python = new_environment(["tensorflow-cpu==2.20.0"])
    code = """
import sys, numpy as np, tensorflow as tf
with tf.Graph().as_default(), tf.compat.v1.Session() as session, np.load(f"{sys.argv[1]}/test_vectors.npz") as vectors:
    signature = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def["serving_default"]
    feed = {tensor.name: vectors[name] for name, tensor in signature.inputs.items()}
    for name, tensor in signature.outputs.items():
        np.testing.assert_allclose(session.run(tensor.name, feed), vectors[name], atol=1e-5)
print(tf.__version__)
"""
    for trained in (team, pendulum):
        assert run(python, "-c", code, trained.export(formats=ALL_FORMATS)).strip() == "2.20.0"
    listing = subprocess.check_output([python, ROOT / "export/formats/list_serving_ops.py"], text=True)
    assert listing == (ROOT / "export/formats/serving_ops.txt").read_text()


@pytest.mark.slow
def test_every_algorithm_goes_from_training_to_all_formats_to_evaluation_from_the_wheel(wheel):
    python = new_environment(["--no-deps", wheel])
    # The dependencies are this environment's. Its own .pth files, which lead to the checkout, are not followed.
    next(Path("venv").glob("lib/*/site-packages")).joinpath("shared.pth").write_text(sysconfig.get_path("purelib"))
    assert Path(run(python, "-c", "import tfrl; print(tfrl.__file__)").strip()).is_relative_to(Path.cwd())
    for algo in (name for name in registry.ALGORITHMS if name != "latch"):
        command, few = python.with_name("tfrl"), ["--set", "eval_episodes=1"]
        run(command, "train", "--algo", algo, "--steps", 2000, *few, "--out", algo)
        run(command, "export", algo, "--format", *ALL_FORMATS)
        played = json.loads(run(command, "evaluate", f"saved_models/{algo}", "--episodes", 1, "--json"))
        trained = json.loads(Path(algo, "result.json").read_text())
        assert played["mean_return"] == pytest.approx(trained["mean_return"], rel=0.02), algo
