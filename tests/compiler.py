"""How hard XLA optimises the programs of a test.

Most tests run a program for a fraction of a second, so they compile it without optimisation, which halves the time of
a small fit. Such a program runs about three times slower. The marks `optimized` and `slow` give a test the compiler
that users get.
"""

import ctypes
import os
from contextlib import contextmanager
from pathlib import Path

import pytest
import tensorflow as tf

USUAL_FLAGS = os.environ.get("XLA_FLAGS", "")
QUICK_FLAGS = (
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
)
_XLA = ctypes.CDLL(str(next(Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework.*"))))


@contextmanager
def compiling(optimized):
    """Holds for this process, and for those that it starts."""
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("XLA_FLAGS", raising=False)
            if flags := USUAL_FLAGS if optimized else QUICK_FLAGS:
                patch.setenv("XLA_FLAGS", flags)
            _read_flags_again()
            yield
    finally:
        _read_flags_again()


def _read_flags_again():
    """XLA reads `XLA_FLAGS` once in a process, and only its C++ interface can make it read them again."""
    _XLA._ZN3xla15ResetFlagValuesEv()  # xla::ResetFlagValues()
    _XLA._ZN3xla28ParseDebugOptionFlagsFromEnvEb(True)  # xla::ParseDebugOptionFlagsFromEnv(reset_envvar)
