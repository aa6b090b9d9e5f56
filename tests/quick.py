"""The plugin behind `make check`. It skips a test once it would train, compile with XLA or start another Python.

So no list of quick tests has to be kept: `python -m pytest -p tests.quick`.
"""

import subprocess
import sys

import pytest


def pytest_runtest_setup(item):
    if item.name.startswith("test_examples_run"):
        pytest.skip("each page of the manual builds on what an earlier one trained")


@pytest.fixture(scope="session", autouse=True)
def _skip_long_work():
    # Imported late, so that tfrl has set TensorFlow's environment variables.
    from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function

    from tfrl.training.loop import RunLoop

    trace, start = Function._initialize, subprocess.Popen.__init__

    def skip_training(*_, **__):
        pytest.skip("it trains")

    def trace_unless_for_xla(function, *arguments, **keywords):
        if function._jit_compile:
            pytest.skip("it compiles with XLA")
        return trace(function, *arguments, **keywords)

    def start_unless_python(process, args, *arguments, **keywords):
        if isinstance(args, list | tuple) and str(args[0]) == sys.executable:
            pytest.skip("it starts another Python")
        start(process, args, *arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunLoop, "train", skip_training)
        patch.setattr(Function, "_initialize", trace_unless_for_xla)
        patch.setattr(subprocess.Popen, "__init__", start_unless_python)
        yield
