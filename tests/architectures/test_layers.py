"""The manual's tables of Keras's layers are true, and leave none out."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.architectures.layer_catalog import SEEN, USES, features, network_of
from tests.python_envs import Anything
from tests.support import ROOT, SMALL
from tfrl import InputError, VerificationError

COLUMNS = ("onnx", "savedmodel", "litert", "c", "micro")
ABSTRACT = {"Layer", "InputLayer", "Wrapper"}
CLASSES = {
    kind.__name__ if hasattr(keras.layers, kind.__name__) and kind.__name__ in USES else name: kind
    for name, kind in vars(keras.layers).items()
    if isinstance(kind, type) and issubclass(kind, keras.Layer) and name not in ABSTRACT
}
NAMES = [name for name, kind in CLASSES.items() if name in USES or kind not in map(CLASSES.get, USES)]


def table_rows():
    section = (ROOT / "docs/networks.md").read_text().split("\n## Layers\n")[1].split("\n## ")[0]
    for first, *cells in (line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `")):
        patterns = re.findall("`(.+?)`", first)
        yield [name for pattern in patterns for name in NAMES if fnmatchcase(name, pattern)], cells


ROWS = list(table_rows())
SUPPORTED = [(names, dict(zip(COLUMNS, cells, strict=True))) for names, cells in ROWS if len(cells) > 1]
BEYOND_XLA = next(names for names, cells in ROWS if cells == ["XLA cannot compile them"])


def fit(network, **settings):
    def critic(inputs):
        return keras.layers.Dense(4)(inputs["vector"])

    given = SMALL | {"steps": 128, "eval_episodes": 1, "critic_network": critic} | settings
    return tfrl.fit("ppo", lambda: Anything(SEEN, spaces.Box(-1, 1, (1,))), network=network, out="run", **given)


def test_every_class_is_listed_once():
    assert sorted(name for names, _ in ROWS for name in names) == sorted(NAMES)


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize(("names", "cells"), SUPPORTED, ids=[names[0] for names, _ in SUPPORTED])
def test_a_row_trains_and_ships_in_its_formats_alone(names, cells, monkeypatch):
    # The exports below try the same formats, on the whole policy.
    monkeypatch.setattr("tfrl.experiments.network_checks.RUNTIMES", {})
    run = fit(network_of(names), network_formats=[])
    assert all(np.isfinite(weights).all() for weights in run.model.get_weights())
    usual = [name for name in COLUMNS[:-1] if cells[name] == "Yes"]
    assert set(tfrl.load_policy(run.export("usual", formats=usual, episodes=1)).manifest["verification"]) >= set(usual)
    if cells["micro"] == "Yes":
        run.export("micro", formats=["litert"], target="micro", episodes=1)
    for name in [name for name in COLUMNS if cells[name] == "No"]:
        asked = {"formats": ["litert"], "target": "micro"} if name == "micro" else {"formats": [name]}
        with pytest.raises(VerificationError, match=r"no counterpart|no C for|lacks|random numbers|allocate"):
            run.export(name, episodes=1, **asked)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in ("AugMix", "RandAugment"))) for name in BEYOND_XLA]
)
def test_what_xla_cannot_compile_is_refused_by_name(name):
    with pytest.raises(InputError, match=rf"\({name}\) cannot be trained under XLA: XLA (lacks|has) the operation"):
        fit(network_of([name]))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (network_of(["Equalization"]), "Keras cannot make a model of network: .*equalization"),
        (network_of(["RandomCrop"]), r"RandomCrop.* declares the shape \(2, 2, 3\), but .* gives \(4, 4, 3\)"),
        (
            lambda x: keras.layers.RandomHue(0.1, (0, 1))(features(x, (2, 2, 3))),
            "gradient of .*RandomHue.*before every",
        ),
        (lambda x: keras.layers.CategoryEncoding(5)(x["raw_code"]), "CategoryEncoding.*DenseBincount only for const"),
        (lambda x: keras.layers.MelSpectrogram(8, 4, num_mel_bins=2)(features(x, (32,))), "Mel.*mixes the rows"),
    ],
)
def test_other_refusals_name_the_true_cause(network, cause):
    with pytest.raises(InputError, match=cause):
        fit(network, network_formats=["savedmodel"])


def test_a_layer_that_would_load_a_saved_model_is_refused():
    keras.Sequential([keras.Input([4]), keras.layers.Dense(2)]).export("encoder", verbose=False)
    with pytest.raises(InputError, match=r"TFSMLayer.*names code outside Keras"):
        fit(lambda inputs: keras.layers.TFSMLayer("encoder")(inputs["vector"]))
