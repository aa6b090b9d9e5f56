"""What tfrl uses of Keras that has no public name. Run this on a new Keras before raising the bound in `setup.cfg`."""

import configparser

import keras
from packaging.requirements import Requirement

from tests.support import ROOT


def test_keras_is_bounded_above_and_the_installed_one_is_within_the_bound():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    requirements = [Requirement(line) for line in setup["options"]["install_requires"].split()]
    (versions,) = [one.specifier for one in requirements if one.name == "keras"]
    assert any(bound.operator == "<" for bound in versions) and keras.__version__ in versions


def test_layers_list_their_sublayers():
    inner = keras.Sequential([dense := keras.layers.Dense(1)])
    outer = keras.Sequential([inner])
    assert list(outer._flatten_layers()) == [outer, inner, dense]
    assert list(outer._flatten_layers(include_self=False, recursive=False)) == [inner]


def test_a_symbolic_tensor_leads_back_to_its_inputs():
    given, dense = keras.Input([2]), keras.layers.Dense(1)
    operation, call, _ = dense(given)._keras_history
    assert operation is dense and operation._inbound_nodes[call].input_tensors[0] is given
