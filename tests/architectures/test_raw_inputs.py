"""A user's layers get what they were made for: raw values, integer codes, or tfrl's own scaling."""

import keras
import numpy as np
import pytest
from gymnasium import spaces
from keras import layers

import tfrl
from tests.python_envs import Anything
from tests.support import SMALL, WITH_C, run_python
from tfrl import InputError
from tfrl.networks.base import all_layers

BRIEF = SMALL | {"steps": 128, "eval_episodes": 1, "network_formats": ["onnx"]}
KELVIN = spaces.Box(280, 400, (2,))
READINGS = np.float32([[300, 390], [350, 281]])


def fit(seen, network, algo="ppo", **settings):
    return tfrl.fit(algo, lambda: Anything(seen, spaces.Box(-1, 1, (1,))), network=network, **BRIEF | settings)


def frozen_encoder():
    scaling = layers.Normalization(mean=340.0, variance=900.0)
    return keras.Sequential([keras.Input([2]), scaling, layers.Dense(3, "tanh")])


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_frozen_model_with_its_own_scaling_gives_the_features_that_it_was_trained_to(wrapped):
    encoder = frozen_encoder()
    encoder.trainable = False
    run = fit(KELVIN, (lambda inputs: encoder(inputs["raw_observation"])) if wrapped else encoder)
    last = run.model.head.actor.dense[-1]
    expected = np.clip(encoder(READINGS) @ last.kernel + last.bias, -1, 1)
    policy = tfrl.load_policy(run.export("model", episodes=1))
    assert np.ptp(expected) > 1e-4
    np.testing.assert_allclose([policy.act(row) for row in READINGS], expected, atol=1e-6)


def test_own_scaling_on_the_normalised_input_is_refused_with_the_raw_ones_name():
    with pytest.raises(InputError, match=r'arrives standardised. Give it inputs\["raw_observation"\]'):
        fit(KELVIN, lambda inputs: frozen_encoder()(inputs["observation"]))


def test_codes_reach_an_embedding_whole_in_every_format():
    seen = spaces.Dict(product=spaces.Discrete(50), level=KELVIN)

    def trunk(inputs):
        assert inputs["raw_product"].dtype == "int32"
        return layers.Concatenate()([layers.Flatten()(layers.Embedding(50, 3)(inputs["raw_product"])), inputs["level"]])

    version = fit(seen, trunk).export("model", formats=WITH_C, episodes=1)
    policy = tfrl.load_policy(version)
    assert len({policy.act({"product": code, "level": READINGS[0]}).item() for code in range(50)}) == 50


def test_an_embedding_with_too_few_rows_is_refused():
    with pytest.raises(InputError, match=r"rows 0 to 3, but .* allows the code 49"):
        fit(spaces.Discrete(50), lambda inputs: layers.Embedding(4, 2)(inputs["raw_observation"]))


def test_a_recurrent_layer_never_takes_the_gpus_own_operation():
    run = fit(KELVIN, lambda inputs: layers.GRU(2)(inputs["observation"]), frame_stack=2)
    assert [layer.use_cudnn for layer in all_layers(run.model) if isinstance(layer, layers.GRU)] == [False]


def test_another_keras_backend_is_named_as_the_cause():
    code = "import os; os.environ['KERAS_BACKEND'] = 'jax'\n"
    code += "import tfrl\ntry: tfrl.fit(steps=64)\nexcept tfrl.InputError as error: print(error)"
    assert "KERAS_BACKEND" in run_python("-c", code)[0]
