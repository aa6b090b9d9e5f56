"""Each `upgrade` on what the fixtures do not show. tests/test_compatibility.py opens whole stored files."""

import math

import keras
import pytest

import tfrl
import tfrl.layers
from tests.support import ROOT
from tfrl.experiments.origin import env_args_of
from tfrl.migrations import config, manifest


def test_a_manifest_of_format_1_gives_its_arguments_back_exactly():
    arguments = {"far": "Infinity", "low": ["-Infinity", 1e-05], "NaN": "é: 1", "word": "yes"}
    found = env_args_of(manifest.upgrade({"format_version": 1, "env_args": arguments}))
    assert found == {"far": math.inf, "low": [-math.inf, 1e-05], "NaN": "é: 1", "word": "yes"}


def test_old_values_go_only_to_files_that_tfrl_wrote_and_never_over_a_stored_one():
    written = {"algo": "options", "backend": "host", "env_args": {}, "settings": {"n_step": 2}}
    of_3 = {"n_step": 2, "keep_best": False, "vary": None}
    assert config.upgrade(written, 2)["settings"] == of_3 | {"mode": "hierarchy", "option_updates_per_step": None}
    assert config.upgrade(written, 3)["settings"] == of_3 and config.upgrade(written, 4) == written
    assert config.upgrade({"algo": "options", "env_args": {}, "settings": {}}, 2)["settings"] == {}


def test_a_keras_policy_of_a_newer_format_is_refused():
    stored = keras.saving.load_model(ROOT / "tests" / "fixtures" / "keras" / "qmix.keras").get_config()
    with pytest.raises(tfrl.InputError, match="Upgrade tfrl"):
        tfrl.layers.Policy.from_config(stored | {"format_version": 99})
