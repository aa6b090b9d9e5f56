"""`network` and `critic_network`: training, resuming, every format, and what is refused before training."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from keras import layers

import tfrl
from tests import networks
from tests.agents.test_contract import PPO, REPLAY, TEAM
from tests.python_envs import Anything
from tests.support import ALL_FORMATS, ROOT, SMALL, WITH_C, interrupted, run_python
from tfrl import InputError
from tfrl.export.formats.table import open_format
from tfrl.learning.optimizers import StackedAdam
from tfrl.networks.builder import NetworkBuilder
from tfrl.networks.features import FeatureLayout
from tfrl.networks.user import run_model
from tfrl.testing.contract import differing, final_arrays

BRIEF = SMALL | {"steps": 128, "eval_episodes": 1, "network_formats": ["onnx"]}
LAYOUT = FeatureLayout({"observation": (3,)})
ROWS = {"observation": np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)}
CASES = {
    "ppo": (PPO, 6000, {}),
    "dqn": (REPLAY | {"target_period": 10}, 2000, {"agents": 2}),
    "ddpg": (REPLAY | {"learning_rate": 0.003}, 2000, {"continuous": True}),
    "td3": (REPLAY | {"critic_network": networks.with_gain}, 2000, {"continuous": True}),
    "qmix": (TEAM, 2048, {"agents": 2}),
}


@pytest.mark.parametrize(
    "algo", [pytest.param(algo, marks=pytest.mark.xdist_group(f"{algo}-network")) for algo in CASES]
)
def test_every_kind_of_layer_learns_resumes_exactly_and_exports(algo):
    settings, steps, env_args = CASES[algo]

    def fit(out):
        given = {"env_args": env_args, "steps": steps, "network": networks.every_kind, "out": out, "seed": 3}
        return tfrl.fit(algo, "tfrl.testing.probes:Match", **given, **settings)

    run = fit("whole")
    assert run.mean_return / env_args.get("agents", 1) > 0.9
    arrays = final_arrays("whole")
    for word in ("moving_mean", "seed_generator_state"):  # so the layers ran in training mode
        assert any(values.flat[-1] for name, values in arrays.items() if name.endswith(word) and "target" not in name)
    interrupted(lambda: fit("broken"), at_step=steps // 2)
    assert differing(final_arrays(tfrl.load_run("broken").resume().path), arrays) == []

    version = run.export("model", formats=WITH_C)
    run.model.save("policy.keras")
    files = [keras.saving.load_model("policy.keras", {"Gain": networks.Gain})]
    with np.load(version / "test_vectors.npz") as vectors:
        inputs = {name: vectors[name] for name in run.policy.contract.inputs}
    for file in files + [open_format(version, name) for name in ALL_FORMATS]:
        for name, values in run.policy(inputs).items():
            np.testing.assert_allclose(file(inputs)[name], values, rtol=1e-4, atol=1e-4)
    if algo == "dqn":
        run.export("member", formats=["onnx"], agent="agent_1")


def test_the_function_gets_each_observation_in_its_own_shape():
    seen = spaces.Dict(
        table=spaces.Box(0, 1, (5, 3)), code=spaces.Discrete(4), picture=spaces.Box(0, 255, (6, 6, 1), np.uint8)
    )
    shapes = []

    def trunk(inputs):
        shapes.append({name: tensor.shape[1:] for name, tensor in inputs.items()})
        return layers.Dense(2)(inputs["table"])  # also by the Dict's own key, and with more than one axis left

    given = {"steps": 32, "buffer_size": 200, "frame_stack": 2, "eval_episodes": 1, "network_formats": ["onnx"]}
    tfrl.fit("ddpg", lambda: Anything(seen, spaces.Box(-1, 1, (7,))), network=trunk, hidden=[8], batch_size=8, **given)
    expected = {"observation_table": (2, 5, 3), "observation_code": (2, 4), "observation_picture": (2, 6, 6, 1)}
    assert shapes == [expected, expected | {"action": (7,)}]


@pytest.mark.parametrize(
    ("definition", "dense_layers"),
    [
        (networks.small, 1),
        (lambda inputs: layers.Dense(8)(inputs["observation"]), 2),
        (keras.Sequential([layers.Dense(8, "tanh")]), 1),
        (keras.Sequential([keras.Input([3]), layers.Dense(8, "tanh")]), 2),
    ],
)
def test_a_q_critic_depends_on_the_action_whether_or_not_the_users_layers_read_it(definition, dense_layers):
    builder = NetworkBuilder(0, {"network": definition})
    critic = builder.critic(LAYOUT, [16], "relu", action_size=1).initialize_uniformly(builder.rng)
    assert len(critic.dense) == dense_layers
    assert np.ptp(critic(np.float32([[1, 2, 3, -1], [1, 2, 3, 1]]))) > 1e-3


def test_a_model_is_cloned_with_its_weights_and_its_frozen_layers_stay():
    model = keras.Sequential([keras.Input([4]), layers.Dense(8, trainable=False), layers.Dense(8, "tanh")])
    before = model.get_weights()
    trained = tfrl.fit(network=model, out="run", **BRIEF).model.head.actor.trunk.get_weights()
    np.testing.assert_equal(model.get_weights(), before)
    np.testing.assert_equal(trained[:2], before[:2])
    assert 0 < np.abs(trained[2] - before[2]).max() < 0.02


def test_keras_normalization_keeps_its_statistics_adapted_or_given():
    adapted = layers.Normalization()
    adapted.adapt(3 + 2 * ROWS["observation"])
    model = keras.Sequential([keras.Input([4]), adapted, layers.Normalization(mean=1.0, variance=4.0)])
    run = tfrl.fit(network=model, **BRIEF)  # which opens the run afresh, from its checkpoint
    (trained,) = run.model.head.actor.trunk.models
    np.testing.assert_allclose(
        run_model(trained, {"raw_observation": ROWS["observation"]}), model(ROWS["observation"]), 1e-6
    )
    run.model.save("policy.keras")
    for file in (keras.saving.load_model("policy.keras"), open_format(run.export("model"), "onnx")):
        np.testing.assert_allclose(file(ROWS)["scores"], run.policy(ROWS)["scores"], atol=1e-6)


def test_a_gru_reads_stacked_frames(capfd):
    given = BRIEF | {"frame_stack": 3, "network_formats": ["onnx", "savedmodel"]}
    run = tfrl.fit(network=lambda inputs: layers.GRU(4)(inputs["observation"]), **given)
    assert "exported to litert: it loops, unless you give it unroll=True" in capfd.readouterr().err
    assert (run.export("model") / "model.onnx").exists()


def test_a_regulariser_takes_part_in_the_loss():
    def size_under(strength):
        def trunk(inputs):
            return layers.Dense(8, kernel_regularizer=keras.regularizers.L2(strength))(inputs["observation"])

        model = tfrl.fit(network=trunk, **BRIEF | {"learning_rate": 0.05, "steps": 512}).model
        return np.linalg.norm(model.head.actor.trunk.get_weights()[0])

    assert size_under(10) < 0.3 * size_under(0)


def test_each_members_gradient_is_clipped_on_its_own():
    def step_of_first(others_gradient):
        network = NetworkBuilder(0, {"network": networks.small}).network(LAYOUT, (), 2, "relu", team_shape=(2,))
        optimizer, theirs = StackedAdam(network, 1.0, network.unstacked_weights()), network.unstacked_weights()[1]
        scales = [others_gradient if any(one is other for other in theirs) else 1.0 for one in optimizer.optimized]
        optimizer.step([tf.fill(one.shape, x) for one, x in zip(optimizer.optimized, scales, strict=True)], 0.1, 1.0)
        return network.dense[0].kernel.numpy()

    usual, huge = step_of_first(1.0), step_of_first(1e6)
    np.testing.assert_array_equal(usual[0], huge[0])
    assert np.abs(huge[1]).max() < 1e-3 * np.abs(usual[1]).max()


def test_a_global_mixed_precision_policy_changes_nothing():
    plain = tfrl.fit(network=networks.with_gain, out="plain", **BRIEF)
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        mixed = tfrl.fit(network=networks.with_gain, out="mixed", **BRIEF)
        np.testing.assert_equal(mixed.policy(ROWS), plain.policy(ROWS))
        assert keras.config.dtype_policy().name == "mixed_bfloat16"
    finally:
        keras.config.set_dtype_policy("float32")
    assert differing(final_arrays("plain"), final_arrays("mixed")) == []


class Forgetful(networks.Gain):
    def call(self, values):
        return values * self.start

    def get_config(self):
        return {"name": self.name}


def softer(values):
    return values / 2


class Rigid(keras.Layer):
    def __init__(self):
        super().__init__()

    def call(self, values):
        return values

    def get_config(self):
        return super().get_config()


class Unsaveable(keras.Layer):
    def __init__(self, table):
        super().__init__(name="culprit")

    def call(self, values):
        return values


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (networks.applying("python"), "'culprit' .* cannot be trained under XLA"),
        (networks.applying("no_onnx"), r"'culprit' .* cannot be exported to onnx.*network_formats=\[\]"),
        (networks.applying("random"), "'culprit' .* cannot be exported"),
        (networks.applying("mixes_rows"), "'culprit' .* each row alone"),
        (keras.Sequential([layers.Dense(3), networks.Applying("no_onnx", name="culprit")]), "'culprit' .* to onnx"),
        (lambda x: layers.Lambda(lambda y: 2 * y, name="culprit")(x["observation"]), "'culprit' .*keras.ops"),
        (lambda x: Unsaveable(object())(x["observation"]), "'culprit' .*get_config"),
        (lambda x: Forgetful(3.0)(x["observation"]), r"get_config\(\) of Forgetful"),
        (lambda x: x["observations"], "Did you mean 'observation'"),
        (lambda x: keras.Sequential(), "returned a Sequential"),
        (lambda x: layers.Dense(2)(keras.Input([4])), "no other Input"),
        (keras.Sequential([keras.Input([5]), layers.Dense(2)]), r"takes 5 values.*Input\(\(4,\)\)"),
        (layers.Dense, "Give an instance"),
        (lambda: keras.Sequential(), "with one argument"),
        (lambda x: x["action"], "Only the critic_network"),
        (lambda x: layers.Embedding(4, 2)(x["observation"]), "needs codes, but observation is a Box of floats"),
        (lambda x: layers.Dense(2, softer)(x["observation"]), "softer.*Use a named function"),
        (lambda x: Rigid()(x["observation"]), r"\*\*kwargs"),
        (keras.Sequential([layers.LSTM(2)]), "start it with a keras.Input"),
        ("tests.networks:smal", "Did you mean 'small'"),
        ("small", "Name a file and the function"),
    ],
)
def test_what_cannot_work_is_named_before_training(network, message):
    with pytest.raises(InputError, match=message):
        tfrl.fit(network=network, out="run", **BRIEF)
    assert not Path("run").exists()


def test_a_format_can_be_done_without_and_a_critic_needs_none(capfd):
    given = BRIEF | {"network_formats": ["savedmodel"], "critic_network": networks.applying("mixes_rows")}
    run = tfrl.fit(network=networks.applying("no_onnx"), **given)
    assert "warning: In network, the layer 'culprit' (Applying) cannot be exported to onnx" in capfd.readouterr().err
    assert (run.export("model") / "saved_model.pb").exists()


def test_a_run_opens_in_a_new_process_without_the_function_that_made_its_network():
    def unnamed(inputs):
        return networks.small(inputs)

    plain = tfrl.fit(network=unnamed, out="plain", **BRIEF)
    shutil.copy(ROOT / "tests/networks.py", "mine.py")
    custom = tfrl.fit(network="mine.py:with_gain", out="custom", **BRIEF)
    shutil.copytree("custom", "nameless")
    config = Path("nameless/config.yaml")
    config.write_text(config.read_text().replace(f"{Path('mine.py').resolve()}:with_gain", "<python network>"))
    Path("mine.py").write_text(Path("mine.py").read_text().replace('8, "tanh"', '8, "relu"'))  # too late to matter
    code = f"""
import json, numpy as np, tfrl
try:
    tfrl.load_run("nameless").model
except tfrl.InputError as error:
    assert "custom layer Gain" in str(error)
    print(json.dumps([tfrl.load_run(run).policy({{"observation": {ROWS["observation"].tolist()}}})["scores"].tolist()
                      for run in ("plain", "custom", "nameless")]))
"""
    scores = json.loads(run_python("-c", code)[0])
    np.testing.assert_allclose(scores, [run.policy(ROWS)["scores"] for run in (plain, custom, custom)], atol=1e-7)
    tuned = tfrl.fit(init=plain, **BRIEF | {"learning_rate": 0})
    assert not [
        name for name in differing(final_arrays("plain"), final_arrays(tuned.path)) if name.startswith("actor/")
    ]


def test_only_a_flag_or_a_named_run_chooses_a_networks_code(cli):
    network = "def small(inputs): return keras.layers.Dense(4)(inputs['observation'])"
    Path("mine.py").write_text(f"import keras\n{network}\nopen('imported', 'w').close()\n")
    Path("c.yaml").write_text(json.dumps({"steps": 128, "settings": SMALL | {"network": "mine.py:small"}}))
    refused = cli("train", "--config", "c.yaml")
    assert refused.status == 2 and not Path("imported").exists()
    advice = refused.err.rpartition("too: ")[2].split()
    assert cli("train", "--config", "c.yaml", *advice, "--seeds", "0", "--out", "group").status == 0
    assert Path("imported").exists()
    config = tfrl.load_run("group/seed-0").config
    assert config.settings.network == f"{Path('mine.py').resolve()}:small"
    assert cli("train", "--config", "group/seed-0/config.yaml", "--set", "network_formats=[]").status == 0


@pytest.mark.xdist_group("replicas")
def test_replicas_share_batch_normalisations_statistics():
    sets = [f"--set={name}={value}" for name, value in (SMALL | {"network": "tests.networks:every_kind"}).items()]
    _, said = run_python("-m", "tfrl.train", "--device=cpu:0,cpu:1", "--steps=512", "--set=keep_best=true", *sets)
    assert "ends with the same weights as all others" in said
