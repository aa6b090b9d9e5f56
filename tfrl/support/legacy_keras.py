"""TF-Agents imports only where `tf.keras` is Keras 2. tfrl's own `import keras` is Keras 3 either way."""

import os
from importlib.util import find_spec
from types import ModuleType

from tfrl.support.errors import import_extra


def prepare_for_tf_agents() -> None:
    if find_spec("tf_agents") and find_spec("tf_keras"):
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")


def import_tf_agents(what: str) -> ModuleType:
    prepare_for_tf_agents()
    return import_extra("tf_agents", what, "tf-agents")
