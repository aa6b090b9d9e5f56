"""What earlier releases stored must open and go on. The fixtures are never rebuilt: a new format adds new ones."""

import shutil
from importlib.util import find_spec

import keras
import numpy as np
import pytest

import tfrl.layers
from tests.fixtures.layers import SmoothedError
from tests.fixtures.runs.record import FILES, last_row, resumed_steps
from tests.networks import Gain
from tests.support import ALL_FORMATS, ROOT, run_python
from tfrl.agents.options import storage
from tfrl.simulators.power.env import Power
from tfrl.tensors import seeds

FIXTURES = ROOT / "tests" / "fixtures"
STORED_RUNS = sorted(path.parent.name for path in FIXTURES.glob("runs/*/run.json"))
USERS_LAYERS = {"Gain": Gain, "SmoothedError": SmoothedError}


def recorded(name, group):
    with np.load(FIXTURES / "runs" / name / "expected.npz") as arrays:
        return {key.partition("/")[2]: arrays[key] for key in arrays if key.startswith(f"{group}/")}


def assert_close(actual, expected, tolerance):
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=tolerance, atol=tolerance, err_msg=name)


def test_every_released_algorithm_has_a_stored_run():
    stored = {tfrl.load_run(FIXTURES / "runs" / name).config.algo for name in STORED_RUNS}
    assert stored >= {"ppo", "dqn", "ddpg", "td3", "sac", "options", "qmix", "vdn", "frap", "metalight"}


@pytest.mark.parametrize("name", STORED_RUNS)
def test_a_stored_run_gives_the_same_outputs_and_resumes_as_its_release_did(name):
    """The resumed weights and losses depend on every stored array: targets, optimisers, replay and counters."""
    shutil.copytree(FILES, FILES.name)
    run, inputs = tfrl.load_run(shutil.copytree(FIXTURES / "runs" / name, "run")), recorded(name, "inputs")
    assert_close(run.policy(inputs), recorded(name, "outputs"), 1e-5)
    if name.startswith("sumo") and not find_spec("sumo"):
        pytest.skip("resuming it needs the sumo extra")
    if name.endswith("imitation"):  # extending a run switched its anchor back on, so this one is not extended
        run.config._replace(steps=resumed_steps(name)).save(run.path / "config.yaml")
    resumed = tfrl.load_run("run").resume(resumed_steps(name))
    assert_close(resumed.policy(inputs), recorded(name, "resumed"), 5e-4)
    assert_close(last_row(resumed.path), recorded(name, "log"), 5e-4)


LOAD_KERAS_FILES = """
import sys, keras, numpy as np, tfrl.layers
from tests.fixtures.layers import SmoothedError
from tests.networks import Gain
keras.config.set_dtype_policy("mixed_float16")  # which must change nothing
for name in sys.argv[1:]:
    policy = keras.saving.load_model(f"{name}.keras", {"Gain": Gain, "SmoothedError": SmoothedError})
    np.savez(f"{name}-outputs.npz", **policy(dict(np.load(f"{name}-inputs.npz"))))
"""


def test_every_algorithms_model_loads_from_a_keras_file_in_a_new_process():
    for name in STORED_RUNS:
        tfrl.load_run(FIXTURES / "runs" / name).model.save(f"{name}.keras")
        np.savez(f"{name}-inputs.npz", **recorded(name, "inputs"))
    run_python("-c", LOAD_KERAS_FILES, *STORED_RUNS)
    for name in STORED_RUNS:
        with np.load(f"{name}-outputs.npz") as outputs:
            assert_close(outputs, recorded(name, "outputs"), 1e-5)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("keras/*.keras")), ids=lambda path: path.stem)
def test_a_stored_keras_file_gives_its_runs_outputs_also_when_it_is_saved_again(path):
    stored = keras.saving.load_model(path, USERS_LAYERS)
    stored.save("again.keras")
    for policy in (stored, keras.saving.load_model("again.keras", USERS_LAYERS)):
        assert_close(policy(recorded(path.stem, "inputs")), recorded(path.stem, "outputs"), 1e-5)


@pytest.mark.parametrize("name", ["ppo-track-limit", "dqn"])
def test_a_stored_run_gains_the_safe_defaults_when_it_is_exported_again(name):
    run, inputs = tfrl.load_run(shutil.copytree(FIXTURES / "runs" / name, "run")), recorded(name, "inputs")
    policy = tfrl.load_policy(run.export("model", formats=["onnx"], episodes=2), on_invalid="ignore")
    usable = {key: values[:12] for key, values in inputs.items()}
    assert_close(policy.function(usable), {key: values[:12] for key, values in recorded(name, "outputs").items()}, 1e-5)
    policy.act(inputs["observation"][0])
    actions = [policy.act(np.full_like(inputs["observation"][0], 999)) for _ in range(4)]
    assert not policy.valid and actions[-1] == 0 and (actions[2] != 0) == (name == "ppo-track-limit")
    assert_close(run.policy(inputs), recorded(name, "outputs"), 1e-5)


def test_a_stored_run_scores_as_it_did_and_trains_on():
    run = tfrl.load_run(shutil.copytree(FIXTURES / "run", "run"))
    assert run.evaluate(episodes=4)["mean_return"] == pytest.approx(453, abs=5)
    assert run.config.settings.convolutions == ()  # its format flattened images
    with np.load(FIXTURES / "version" / "test_vectors.npz") as vectors:
        np.testing.assert_allclose(run.policy(dict(vectors))["scores"], vectors["scores"], atol=1e-5)
    longer = run.resume(steps=2 * 20_480)
    assert longer.result["env_steps"] == 40_960 and longer.mean_return > 200


def test_a_stored_version_verifies_and_plays(cli):
    findings = cli("verify", FIXTURES / "version", "--json").json["formats"]
    assert {name: finding["status"] for name, finding in findings.items()} == dict.fromkeys(ALL_FORMATS, "ok")
    played = cli("evaluate", FIXTURES / "version", "--episodes", 4, "--json").json
    assert played["mean_return"] == pytest.approx(453, abs=5)


def test_stored_options_join_a_new_run_unchanged():
    path = FIXTURES / "options.npz"
    run = tfrl.fit("options", steps=320, load_options=path, freeze_options=True, pictures=False)
    assert run.result["options"][1]["runs"] > 0
    np.testing.assert_equal(storage.read(run.path).arrays, storage.read(path).arrays)


def test_a_layout_seed_names_the_same_radio_network():
    layout = Power(layout_seed=11).reset(seeds.root(0, 0), 1)
    np.testing.assert_allclose(layout["senders"][0, 0], [-0.411515, -0.2206145], rtol=1e-5)
    np.testing.assert_allclose(layout["path_gain"][0, 0, 0], 25189.82, rtol=1e-4)
